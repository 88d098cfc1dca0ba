package quorlock;

import java.util.List;

/** The node that one step of a transaction worked on. A sequential one has its number. */
public record Applied(String path, Stat stat) {
  static List<Applied> all(Object steps) {
    return Values.list(
        steps, step -> new Applied((String) ((Object[]) step)[0], Stat.of(((Object[]) step)[1])));
  }
}
