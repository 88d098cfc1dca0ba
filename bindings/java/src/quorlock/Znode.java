package quorlock;

/** A node's value and metadata, as of one moment. */
public record Znode(byte[] value, Stat stat) {
  static Znode of(Object fields) {
    Object[] it = (Object[]) fields;
    return new Znode((byte[]) it[0], Stat.of(it[1]));
  }
}
