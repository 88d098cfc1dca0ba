package quorlock;

import java.lang.System.Logger.Level;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.function.Function;

/** One call of the engine, and the ways to wait for it. It is used once. */
final class Call<T> {
  private static final System.Logger LOG = System.getLogger("quorlock");

  static {
    forwardLog();
  }

  private final long id;
  private final String name;
  private final Object[] args;
  private final Function<Object, T> decode;

  /** A client or a guard that it makes is known by its {@code id}. */
  Call(long id, String name, Function<Object, T> decode, Object... args) {
    this.id = id;
    this.name = name;
    this.args = args;
    this.decode = decode;
  }

  static <T> Call<T> of(String name, Function<Object, T> decode, Object... args) {
    return new Call<>(Native.newId(), name, decode, args);
  }

  static Call<Void> ofVoid(String name, Object... args) {
    return of(name, result -> null, args);
  }

  static Object ask(String name, Object... args) {
    return QuorlockException.resultOf(Native.ask(name, args));
  }

  T await() throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
    Semaphore finished = new Semaphore(0);
    Object[] outcome = start(finished);
    if (outcome == null) {
      try {
        finished.acquire();
      } catch (InterruptedException interrupted) {
        Dispatch.forget(id);
        Native.cancel(id);
        throw interrupted;
      }
    }
    return result(outcome);
  }

  T awaitUninterruptibly() {
    Semaphore finished = new Semaphore(0);
    Object[] outcome = start(finished);
    if (outcome == null) {
      finished.acquireUninterruptibly();
    }
    return result(outcome);
  }

  /**
   * The outcome of a quick call, or else null. A long wait is in Java, since native code cannot be
   * interrupted. So is every wait of a virtual thread, which native code would pin.
   */
  private Object[] start(Semaphore finished) {
    Dispatch.listen(id, finished::release);
    if (Thread.currentThread().getClass().getName().equals("java.lang.VirtualThread")) {
      Native.start(id, name, args);
      return null;
    }
    Object[] outcome = Native.startAndWaitBriefly(id, name, args);
    if (outcome != null) {
      Dispatch.forget(id);
    }
    return outcome;
  }

  private T result(Object[] taken) {
    return decode.apply(QuorlockException.resultOf(taken == null ? Native.take(id) : taken));
  }

  /** Whoever else completes the future, as by a timeout, gives the call up. */
  CompletableFuture<T> async() {
    CompletableFuture<T> future = new CompletableFuture<>();
    Dispatch.listen(id, () -> settle(future));
    Native.start(id, name, args);
    future.whenComplete(
        (result, failure) -> {
          if (Dispatch.forget(id)) {
            Native.cancel(id);
          }
        });
    return future;
  }

  private void settle(CompletableFuture<T> future) {
    try {
      if (!future.complete(result(null))) {
        Native.cancel(id);
      }
    } catch (RuntimeException failure) {
      future.completeExceptionally(failure);
    }
  }

  private static void forwardLog() {
    of("next_log_line", Object[].class::cast)
        .async()
        .thenAcceptAsync(
            line -> LOG.log(level((String) line[0]), (String) line[1]), Dispatch.THREADS)
        .whenComplete((result, failure) -> forwardLog());
  }

  /** Java prints INFO by default, and a library that works should be quiet. */
  private static Level level(String word) {
    return switch (word) {
      case "warn" -> Level.WARNING;
      case "info" -> Level.DEBUG;
      default -> Level.TRACE;
    };
  }
}
