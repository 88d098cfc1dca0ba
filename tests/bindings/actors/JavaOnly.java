import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import quorlock.Client;
import quorlock.FencedLock;
import quorlock.FencedReadWriteLock;
import quorlock.Guard;
import quorlock.LockRequest;
import quorlock.Loss;
import quorlock.NewNode;
import quorlock.QuorlockException;
import quorlock.Transaction;

/** What only Java has. It needs -ea, and a cluster in QUORLOCK_ENDPOINTS. */
final class JavaOnly {
  private interface Action {
    void run() throws Exception;
  }

  private JavaOnly() {}

  public static void main(String[] args) throws Exception {
    fails(AssertionError.class, JavaOnly::assertionsAreOn);
    try (Client client = Client.connect()) {
      threadsOwnTheirLocks(client);
      onlyTheInterruptibleFormsHeedAnInterrupt(client);
      aLostLockCannotBeTakenAgain(client);
      aFutureThatTimesOutLeavesTheQueue(client);
      badArgumentsThrowTheUsualExceptions(client);
    }
  }

  private static void assertionsAreOn() {
    assert false;
  }

  private static <T extends Throwable> T fails(Class<T> kind, Action action) {
    try {
      action.run();
    } catch (Throwable thrown) {
      return kind.cast(thrown instanceof ExecutionException ? thrown.getCause() : thrown);
    }
    throw new IllegalStateException("no " + kind);
  }

  private static <T> T elsewhere(Callable<T> work) throws Exception {
    FutureTask<T> task = new FutureTask<>(work);
    new Thread(task).start();
    return task.get();
  }

  private static boolean isFreeFor(FencedLock lock) throws Exception {
    return elsewhere(
        () -> {
          boolean isFree = lock.tryLock();
          if (isFree) {
            lock.unlock();
          }
          return isFree;
        });
  }

  private static void untilQueue(Client client, String name, int length) throws Exception {
    while (client.exists(name).map(stat -> stat.children()).orElse(0L) != length) {
      Thread.sleep(5);
    }
  }

  private static void threadsOwnTheirLocks(Client client) throws Exception {
    FencedReadWriteLock both = client.readWriteLock("java/both");
    both.writeLock().lock();
    assert client.reentrantLock("/java/both").tryLock() && both.writeLock().holdCount() == 2;
    fails(IllegalMonitorStateException.class, () -> elsewhere(both.writeLock()::guard));
    fails(IllegalMonitorStateException.class, both.readLock()::unlock);
    assert !elsewhere(() -> both.writeLock().tryLock(20, TimeUnit.MILLISECONDS));
    both.readLock().lock();
    both.writeLock().unlock();
    assert !isFreeFor(both.readLock());
    both.writeLock().unlock();
    assert isFreeFor(both.readLock()) && !isFreeFor(both.writeLock());
    assert !both.writeLock().tryLock() && both.readLock().isHeldByCurrentThread();
    fails(IllegalStateException.class, both.writeLock()::lock);
    both.readLock().unlock();
    assert isFreeFor(both.writeLock());
  }

  private static void onlyTheInterruptibleFormsHeedAnInterrupt(Client client) throws Exception {
    FencedLock lock = client.reentrantLock("java/interrupt");
    lock.lock();
    List<FutureTask<Boolean>> waiters = new ArrayList<>();
    for (Action take : List.<Action>of(lock::lock, lock::lockInterruptibly)) {
      FutureTask<Boolean> waiter =
          new FutureTask<>(
              () -> {
                take.run();
                lock.unlock();
                return Thread.interrupted();
              });
      Thread thread = new Thread(waiter);
      thread.start();
      waiters.add(waiter);
      untilQueue(client, "java/interrupt", 1 + waiters.size());
      thread.interrupt();
    }
    fails(InterruptedException.class, waiters.get(1)::get);
    untilQueue(client, "java/interrupt", 2);
    lock.unlock();
    assert waiters.get(0).get();
  }

  private static void aLostLockCannotBeTakenAgain(Client client) throws Exception {
    FencedLock lock = client.reentrantLock("java/lost");
    lock.lock();
    client.evictAsync("java/lost", lock.guard().token(), "").get();
    assert lock.guard().lost().get() == Loss.EVICTED && !lock.isHeldByCurrentThread();
    fails(QuorlockException.LockLost.class, lock::lock);
    assert fails(QuorlockException.LockLost.class, lock::unlock).reason() == Loss.EVICTED;
    lock.lock();
    lock.unlock();
  }

  private static void aFutureThatTimesOutLeavesTheQueue(Client client) throws Exception {
    Guard guard = client.lock("java/future");
    CompletableFuture<Loss> lost = guard.lost();
    CompletableFuture<Guard> late = client.lockAsync("java/future");
    untilQueue(client, "java/future", 2);
    fails(TimeoutException.class, late.orTimeout(1, TimeUnit.MILLISECONDS)::get);
    untilQueue(client, "java/future", 1);
    // A callback that waits for another future must not hold that one up.
    CompletableFuture<Guard> next =
        client
            .lockAsync("java/future")
            .thenApply(it -> it.closeAsync().thenApply(done -> it).join());
    guard.close();
    assert next.get().token() > guard.token() && lost.get() == Loss.RELEASED;
  }

  private static void badArgumentsThrowTheUsualExceptions(Client client) {
    fails(NullPointerException.class, () -> client.lock(null));
    fails(NullPointerException.class, () -> client.set("x", null, 0));
    fails(IllegalArgumentException.class, () -> client.lock("\ud800"));
    fails(IllegalArgumentException.class, () -> client.lockAsync("a//b").get());
    fails(IllegalArgumentException.class, () -> client.acquire(LockRequest.permits("x", -1, 2)));
    fails(IllegalArgumentException.class, () -> client.delete("x", -2));
    LockRequest endless = LockRequest.exclusive("x").atMost(Duration.ofSeconds(Long.MAX_VALUE));
    fails(IllegalArgumentException.class, () -> client.acquire(endless));
    Transaction many = new Transaction();
    for (int step = 0; step < 2000; step++) {
      many.create(NewNode.at("java/many/" + step % 1999).withParents());
    }
    var refused = fails(QuorlockException.Refused.class, () -> client.commit(many));
    assert refused.code().equals("node_exists") && refused.step().getAsInt() == 1999;
  }
}
