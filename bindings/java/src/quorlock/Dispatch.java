package quorlock;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * The threads that hear of finished calls, and run their listeners. A listener may run a caller's
 * code, which may block, so a thread first makes sure that another is left to listen.
 */
final class Dispatch {
  static final Executor THREADS = Executors.newCachedThreadPool(Dispatch::daemon);

  private static final int MOST_WAITING = 3;
  private static final AtomicInteger WAITING = new AtomicInteger();
  private static final Map<Long, Runnable> LISTENERS = new ConcurrentHashMap<>();

  static {
    addThread();
  }

  private Dispatch() {}

  static void listen(long call, Runnable listener) {
    LISTENERS.put(call, listener);
  }

  /** False if the listener has been run, or is about to be. */
  static boolean forget(long call) {
    return LISTENERS.remove(call) != null;
  }

  private static void addThread() {
    WAITING.incrementAndGet();
    THREADS.execute(Dispatch::serve);
  }

  private static void serve() {
    do {
      Runnable listener = LISTENERS.remove(Native.nextFinished());
      if (WAITING.decrementAndGet() == 0) {
        addThread();
      }
      if (listener != null) {
        listener.run();
      }
      // An interrupt that one caller's code has left must not reach the next.
      Thread.interrupted();
    } while (WAITING.getAndUpdate(count -> Math.min(count + 1, MOST_WAITING)) < MOST_WAITING);
  }

  private static Thread daemon(Runnable work) {
    Thread thread = new Thread(work, "quorlock");
    thread.setDaemon(true);
    return thread;
  }
}
