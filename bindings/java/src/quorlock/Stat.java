package quorlock;

import java.time.Instant;

/** A znode's metadata. The {@code version} counts how often its value has been set. */
public record Stat(
    long version, Instant created, Instant modified, long children, boolean isEphemeral) {

  static Stat of(Object fields) {
    Object[] it = (Object[]) fields;
    Instant created = Instant.ofEpochMilli((Long) it[1]);
    Instant modified = Instant.ofEpochMilli((Long) it[2]);
    return new Stat((Long) it[0], created, modified, (Long) it[3], (Boolean) it[4]);
  }
}
