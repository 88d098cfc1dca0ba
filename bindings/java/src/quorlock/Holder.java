package quorlock;

import java.time.Instant;

/** Who has a lock. The {@code value} is what it campaigned with, in an election. */
public record Holder(
    String path, String host, long pid, String label, long token, Instant since, byte[] value) {

  static Holder of(Object fields) {
    Object[] it = (Object[]) fields;
    Instant since = Instant.ofEpochMilli((Long) it[5]);
    return new Holder(
        (String) it[0],
        (String) it[1],
        (Long) it[2],
        (String) it[3],
        (Long) it[4],
        since,
        (byte[]) it[6]);
  }
}
