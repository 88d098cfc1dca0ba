package quorlock;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;

/** Arguments as the engine takes them, and its lists. */
final class Values {
  private static final Duration LONGEST = Duration.ofMillis(1L << 60);

  private Values() {}

  /** The engine would mend a broken text, and so change a name. */
  static String text(String what, String value) {
    if (!StandardCharsets.UTF_8.newEncoder().canEncode(Objects.requireNonNull(value, what))) {
      throw new IllegalArgumentException(what + " has half of a surrogate pair");
    }
    return value;
  }

  static long notNegative(String what, long value) {
    if (value < 0) {
      throw new IllegalArgumentException(what + " must not be negative, but is " + value);
    }
    return value;
  }

  /** Rounded up, so that a short time is not taken for none. */
  static long millis(String what, Duration time) {
    if (Objects.requireNonNull(time, what).isNegative()) {
      throw new IllegalArgumentException(what + " must not be negative, but is " + time);
    }
    return (time.compareTo(LONGEST) < 0 ? time : LONGEST).plusNanos(999_999).toMillis();
  }

  /** A copy of {@code fields} with one changed. */
  static Object[] with(Object[] fields, int index, Object value) {
    Object[] copy = fields.clone();
    copy[index] = value;
    return copy;
  }

  static <T> List<T> list(Object items, Function<Object, T> decode) {
    return Arrays.stream((Object[]) items).map(decode).toList();
  }
}
