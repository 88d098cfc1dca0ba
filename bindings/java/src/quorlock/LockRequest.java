package quorlock;

import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.stream.Stream;

/**
 * What to acquire, and how. Each method returns a changed copy.
 *
 * <pre>{@code
 * client.acquire(LockRequest.exclusive("jobs/nightly").noWait().atLeast(Duration.ofMinutes(5)))
 * }</pre>
 */
public final class LockRequest {
  /** In the order in which the engine reads them. */
  final Object[] fields;

  private LockRequest(Object[] fields) {
    this.fields = fields;
  }

  private LockRequest with(int index, Object value) {
    return new LockRequest(Values.with(fields, index, value));
  }

  /** A mutex, which is also the write side of a read/write lock. */
  public static LockRequest exclusive(String name) {
    return all(List.of(name), List.of());
  }

  /** The read side. It waits for any writer that came earlier. */
  public static LockRequest shared(String name) {
    return all(List.of(), List.of(name));
  }

  /** Takes {@code take} permits of a semaphore. Every user must give the same {@code size}. */
  public static LockRequest permits(String name, int take, int size) {
    return exclusive(name).with(2, new Object[] {(long) take, (long) size});
  }

  /** All of the locks or none. Multi-locks cannot deadlock with one another. */
  public static LockRequest all(Collection<String> exclusive, Collection<String> shared) {
    return new LockRequest(new Object[8]).with(0, texts(exclusive)).with(1, texts(shared));
  }

  /** A place in an election. Its guard leads, and observers see {@code value}. */
  public static LockRequest candidate(String election, byte[] value) {
    return exclusive(election).with(3, value.clone());
  }

  private static Object[] texts(Collection<String> names) {
    return names.stream().map(name -> Values.text("a lock's name", name)).toArray();
  }

  List<String> names() {
    return Stream.of(fields[0], fields[1])
        .flatMap(names -> Values.list(names, String.class::cast).stream())
        .toList();
  }

  /** Fails with {@link QuorlockException.Busy} in place of joining a queue. */
  public LockRequest noWait() {
    return waitUpTo(Duration.ZERO);
  }

  /** Fails with {@link QuorlockException.TimedOut} after this long. */
  public LockRequest waitUpTo(Duration value) {
    return with(4, Values.millis("the wait", value));
  }

  /** Says to others what the lock is held for. */
  public LockRequest label(String value) {
    return with(5, Values.text("the label", value));
  }

  /** Keeps others out this long from the grant, even after the release. */
  public LockRequest atLeast(Duration value) {
    return with(6, Values.millis("the minimum hold", value));
  }

  /** Loses the guard this long after the grant. */
  public LockRequest atMost(Duration value) {
    return with(7, Values.millis("the maximum hold", value));
  }
}
