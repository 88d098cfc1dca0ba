package quorlock;

import java.time.Duration;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;

/**
 * A lock that belongs to a thread, which may take it again. The cluster sees one acquire and one
 * release. Objects for the same name on one client are the same lock.
 *
 * <pre>{@code
 * lock.lock();
 * try {
 *   settle(order, lock.guard().token());
 * } finally {
 *   lock.unlock();
 * }
 * }</pre>
 *
 * <p>Once the lock is lost, taking it again and the last unlock throw {@link
 * QuorlockException.LockLost}.
 */
public final class FencedLock implements Lock {
  /** One thread's hold on one name. */
  static final class Entries {
    private Guard guard;
    private long reads;
    private long writes;
  }

  private final Client client;
  private final ThreadLocal<Map<String, Entries>> held;
  private final String path;
  private final boolean isShared;
  private final LockRequest request;

  FencedLock(Client client, ThreadLocal<Map<String, Entries>> held, String name, boolean isShared) {
    this.client = client;
    this.held = held;
    this.path = name.startsWith("/") ? name : "/" + name;
    this.isShared = isShared;
    this.request = isShared ? LockRequest.shared(name) : LockRequest.exclusive(name);
  }

  @Override
  public void lock() {
    if (!reenter()) {
      enter(client.acquiring(request).awaitUninterruptibly());
    }
  }

  @Override
  public void lockInterruptibly() throws InterruptedException {
    take(request);
  }

  @Override
  public boolean tryLock() {
    try {
      return !isUpgrade()
          && (reenter() || enter(client.acquiring(request.noWait()).awaitUninterruptibly()));
    } catch (QuorlockException.Busy taken) {
      return false;
    }
  }

  @Override
  public boolean tryLock(long time, TimeUnit unit) throws InterruptedException {
    Duration wait = Duration.ofNanos(Math.max(0, unit.toNanos(time)));
    try {
      return !isUpgrade() && take(request.waitUpTo(wait));
    } catch (QuorlockException.Busy taken) {
      return false;
    }
  }

  private boolean take(LockRequest how) throws InterruptedException {
    if (Thread.interrupted()) {
      throw new InterruptedException();
    }
    return reenter() || enter(client.acquire(how));
  }

  private boolean isUpgrade() {
    Entries own = held.get().get(path);
    return !isShared && own != null && own.writes == 0;
  }

  private boolean reenter() {
    if (isUpgrade()) {
      throw new IllegalStateException("this thread reads " + path + ", and would wait for itself");
    }
    Entries own = held.get().get(path);
    if (own == null) {
      return false;
    }
    own.guard.check();
    count(own, 1);
    return true;
  }

  private boolean enter(Guard guard) {
    Entries own = new Entries();
    own.guard = guard;
    count(own, 1);
    held.get().put(path, own);
    return true;
  }

  private void count(Entries own, int change) {
    if (isShared) {
      own.reads += change;
    } else {
      own.writes += change;
    }
  }

  private Entries own() {
    if (holdCount() == 0) {
      throw new IllegalMonitorStateException("this thread does not hold " + path);
    }
    return held.get().get(path);
  }

  @Override
  public void unlock() {
    Entries own = own();
    count(own, -1);
    if (own.reads + own.writes == 0) {
      held.get().remove(path);
      own.guard.close();
    } else if (!isShared && own.writes == 0) {
      own.guard.downgradeUninterruptibly();
    }
  }

  /** How often this thread has locked it and not unlocked it, even if it has been lost since. */
  public long holdCount() {
    Entries own = held.get().get(path);
    return own == null ? 0 : isShared ? own.reads : own.writes;
  }

  /** Whether this thread has it, and has not lost it. */
  public boolean isHeldByCurrentThread() {
    return holdCount() > 0 && guard().isHeld();
  }

  /** This thread's guard, for the token and the loss. Leave its closing to {@link #unlock}. */
  public Guard guard() {
    return own().guard;
  }

  /** Conditions are not supported. */
  @Override
  public Condition newCondition() {
    throw new UnsupportedOperationException("a quorlock lock has no conditions");
  }
}
