package quorlock;

import java.lang.System.Logger.Level;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.function.Function;

/** One call of the engine, and the ways to wait for it. It is used once. */
final class Call<T> {
  private static final System.Logger LOG = System.getLogger("quorlock");

  private static final Map<Long, Runnable> LISTENERS = new ConcurrentHashMap<>();

  /** Callers' code runs here, so that one that blocks holds up no other. */
  private static final ExecutorService CALLBACKS = Executors.newCachedThreadPool(Call::daemon);

  static {
    daemon(Call::dispatch).start();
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
    try {
      start().acquire();
    } catch (InterruptedException interrupted) {
      LISTENERS.remove(id);
      Native.cancel(id);
      throw interrupted;
    }
    return result();
  }

  T awaitUninterruptibly() {
    start().acquireUninterruptibly();
    return result();
  }

  /** The wait is in Java, since native code could not be interrupted and pins a virtual thread. */
  private Semaphore start() {
    Semaphore finished = new Semaphore(0);
    LISTENERS.put(id, finished::release);
    Native.start(id, name, args);
    return finished;
  }

  private T result() {
    return decode.apply(QuorlockException.resultOf(Native.take(id)));
  }

  /** Whoever else completes the future, as by a timeout, gives the call up. */
  CompletableFuture<T> async() {
    CompletableFuture<T> future = new CompletableFuture<>();
    LISTENERS.put(id, () -> CALLBACKS.execute(() -> settle(future)));
    Native.start(id, name, args);
    future.whenComplete(
        (result, failure) -> {
          if (LISTENERS.remove(id) != null) {
            Native.cancel(id);
          }
        });
    return future;
  }

  private void settle(CompletableFuture<T> future) {
    try {
      if (!future.complete(result())) {
        Native.cancel(id);
      }
    } catch (RuntimeException failure) {
      future.completeExceptionally(failure);
    }
  }

  private static void dispatch() {
    while (true) {
      Runnable listener = LISTENERS.remove(Native.nextFinished());
      if (listener != null) {
        listener.run();
      }
    }
  }

  private static void forwardLog() {
    of("next_log_line", Object[].class::cast)
        .async()
        .thenAcceptAsync(line -> LOG.log(level((String) line[0]), (String) line[1]), CALLBACKS)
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

  private static Thread daemon(Runnable work) {
    Thread thread = new Thread(work, "quorlock");
    thread.setDaemon(true);
    return thread;
  }
}
