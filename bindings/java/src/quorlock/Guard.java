package quorlock;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * A held lock. It stays held until it is closed, its client is closed or the JVM exits. Any thread
 * may use it.
 */
public final class Guard implements AutoCloseable {
  private final long id;
  private final List<String> names;
  private final long token;
  private final List<Integer> slots;
  private final AtomicBoolean isReleased = new AtomicBoolean();

  Guard(long id, List<String> names, Object[] grant) {
    this.id = id;
    this.names = names;
    this.token = (Long) grant[0];
    this.slots = Values.list(grant[1], slot -> ((Long) slot).intValue());
  }

  /** The fencing token. Have the resource refuse a lower one than it has seen. */
  public long token() {
    return token;
  }

  /** Which of a semaphore's permits it holds, counted from 0. */
  public List<Integer> slots() {
    return slots;
  }

  /** For a multi-lock, the first. */
  public String name() {
    return names.get(0);
  }

  public List<String> names() {
    return names;
  }

  private Object[] state() {
    return isReleased.get()
        ? new Object[] {"released", 0L, null}
        : (Object[]) Call.ask("state", id);
  }

  /** Why the lock is no longer held, if so. It reads a clock and makes no network call. */
  public Optional<Loss> loss() {
    return Optional.ofNullable(state()[0]).map(Loss::of);
  }

  public boolean isHeld() {
    return loss().isEmpty();
  }

  /** Throws {@link QuorlockException.LockLost} unless the lock is held at this moment. */
  public void check() {
    Call.ask("check", unreleased());
  }

  private long unreleased() {
    if (isReleased.get()) {
      throw QuorlockException.released();
    }
    return id;
  }

  /** For how long nobody else can get the lock, even if the cluster falls silent. */
  public Duration reservedFor() {
    return Duration.ofMillis((Long) state()[1]);
  }

  /** The time that is left of the maximum hold, if there is one. */
  public Optional<Duration> holdLeft() {
    return Optional.ofNullable((Long) state()[2]).map(Duration::ofMillis);
  }

  /** Completes when the lock is lost, or with {@link Loss#RELEASED} when it is released. */
  public CompletableFuture<Loss> lost() {
    return Call.of("lost", word -> isReleased.get() ? Loss.RELEASED : Loss.of(word), id).async();
  }

  /** Moves the end of the maximum hold to this long from now. It never shortens the hold. */
  public void extend(Duration length) throws InterruptedException {
    Call.ofVoid("extend", unreleased(), Values.millis("the time", length)).await();
  }

  public CompletableFuture<Void> extendAsync(Duration length) {
    return Call.ofVoid("extend", unreleased(), Values.millis("the time", length)).async();
  }

  /** Turns a write lock into a read lock, in place. Whatever comes of it, write no more. */
  public void downgrade() throws InterruptedException {
    Call.ofVoid("downgrade", unreleased()).await();
  }

  public CompletableFuture<Void> downgradeAsync() {
    return Call.ofVoid("downgrade", unreleased()).async();
  }

  /** Commits only if the cluster still has this lock granted. */
  public List<Applied> commit(Transaction transaction) throws InterruptedException {
    return Call.of("commit_guarded", Applied::all, unreleased(), transaction.steps()).await();
  }

  public CompletableFuture<List<Applied>> commitAsync(Transaction transaction) {
    return Call.of("commit_guarded", Applied::all, unreleased(), transaction.steps()).async();
  }

  void downgradeUninterruptibly() {
    Call.ofVoid("downgrade", unreleased()).awaitUninterruptibly();
  }

  /**
   * Releases the lock. It throws {@link QuorlockException.LockLost} if the lock was lost before. A
   * second call does nothing.
   */
  @Override
  public void close() {
    if (!isReleased.getAndSet(true)) {
      Call.ofVoid("release", id).awaitUninterruptibly();
    }
  }

  public CompletableFuture<Void> closeAsync() {
    return isReleased.getAndSet(true)
        ? CompletableFuture.completedFuture(null)
        : Call.ofVoid("release", id).async();
  }

  @Override
  public String toString() {
    return "Guard[" + name() + ", token " + token + "]";
  }
}
