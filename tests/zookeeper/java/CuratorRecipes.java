import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMultiLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.state.SessionConnectionStateErrorPolicy;
import org.apache.curator.retry.RetryForever;

/** Curator's recipes, all at once, each worker with its own session. The argument is the hosts. */
final class CuratorRecipes {
    private static final int WORKERS = 5;
    private static final int PERMITS = 3;

    private final Failover run;

    private CuratorRecipes(Failover run) {
        this.run = run;
    }

    public static void main(String[] args) throws Exception {
        var run = new Failover(args[0]);
        var recipes = new CuratorRecipes(run);
        recipes.mutex();
        recipes.readWriteLock();
        recipes.semaphore();
        recipes.multiLock();
        recipes.leaderLatch();
        Failover.Task finishCache = recipes.cache();
        run.run();
        finishCache.run();
        run.reportAndExit();
    }

    private void mutex() throws Exception {
        var resource = new Resource(run, "mutex");
        for (int i = 0; i < WORKERS; i++) {
            var mutex = new InterProcessMutex(connect(), "/mutex");
            run.addWorker(() -> holding(mutex, resource::use));
        }
    }

    private void readWriteLock() throws Exception {
        var read = new Resource(run, "read lock");
        var write = new Resource(run, "write lock");
        var allReading = new CountDownLatch(WORKERS);
        for (int i = 0; i < WORKERS; i++) {
            var reader = new InterProcessReadWriteLock(connect(), "/read-write").readLock();
            run.addWorker(() -> holding(reader, () -> read.use(() -> {
                meet(allReading);
                countOverlap(write);
            })));
            var writer = new InterProcessReadWriteLock(connect(), "/read-write").writeLock();
            run.addWorker(() -> {
                // A writer queued between the first readers would keep them from meeting.
                allReading.await();
                holding(writer, () -> write.use(() -> countOverlap(read)));
            });
        }
    }

    private void countOverlap(Resource other) {
        run.recordMost("readers with writers", other.inUse() ? 1 : 0);
    }

    private void semaphore() throws Exception {
        var resource = new Resource(run, "semaphore");
        var full = new CountDownLatch(PERMITS);
        for (int i = 0; i < WORKERS; i++) {
            var semaphore = new InterProcessSemaphoreV2(connect(), "/semaphore", PERMITS);
            run.addWorker(() -> {
                var lease = semaphore.acquire();
                resource.use(() -> meet(full));
                lease.close();
            });
        }
    }

    /** Any two of these pairs share a lock, though no lock is in all three. */
    private void multiLock() throws Exception {
        var resource = new Resource(run, "multi-lock");
        var pairs = List.of(List.of("/a", "/b"), List.of("/b", "/c"), List.of("/a", "/c"));
        for (int i = 0; i < WORKERS; i++) {
            var both = new InterProcessMultiLock(connect(), pairs.get(i % pairs.size()));
            run.addWorker(() -> holding(both, resource::use));
        }
    }

    private void leaderLatch() throws Exception {
        var resource = new Resource(run, "leader latch");
        for (int i = 0; i < WORKERS; i++) {
            var client = connect();
            run.addWorker(() -> {
                try (var latch = new LeaderLatch(client, "/latch")) {
                    latch.start();
                    latch.await();
                    resource.use();
                }
            });
        }
    }

    /**
     * Workers only add nodes, since a cache can miss other changes while it is disconnected. The
     * returned task then changes and deletes them all.
     */
    private Failover.Task cache() throws Exception {
        var owner = connect();
        owner.create().forPath("/cache");
        var nodes = new AtomicInteger();
        var caches = new ArrayList<CuratorCache>();
        for (int i = 0; i < WORKERS; i++) {
            var client = connect();
            var cache = CuratorCache.build(client, "/cache");
            cache.listenable().addListener((type, before, after) -> {
                if (!(after == null ? before : after).getPath().equals("/cache")) {
                    run.count("cache " + type);
                }
            });
            cache.start();
            caches.add(cache);
            run.addWorker(() -> client.create().idempotent().forPath("/cache/" + nodes.getAndIncrement()));
        }
        return () -> {
            int events = nodes.get() * caches.size();
            awaitCount("cache NODE_CREATED", events);
            for (int node = 0; node < nodes.get(); node++) {
                owner.setData().forPath("/cache/" + node, new byte[] {1});
            }
            awaitCount("cache NODE_CHANGED", events);
            for (int node = 0; node < nodes.get(); node++) {
                owner.delete().forPath("/cache/" + node);
            }
            awaitCount("cache NODE_DELETED", events);
        };
    }

    private void awaitCount(String name, int count) throws InterruptedException {
        System.out.println("waiting for " + name);
        while (run.counted(name) < count) {
            Thread.sleep(10);
        }
    }

    private CuratorFramework connect() throws InterruptedException {
        var client = CuratorFrameworkFactory.builder()
            .connectString(run.hosts)
            .sessionTimeoutMs(Failover.SESSION_TIMEOUT_MS)
            .retryPolicy(new RetryForever(50))
            // By default a latch gives way on any disconnection, with its worker still inside.
            .connectionStateErrorPolicy(new SessionConnectionStateErrorPolicy())
            .build();
        client.getConnectionStateListenable().addListener((ignored, state) -> {
            switch (state) {
                case SUSPENDED -> run.recordMost("disconnected", 1);
                case LOST -> run.count("sessions lost");
                default -> {}
            }
        });
        client.start();
        client.blockUntilConnected();
        return client;
    }

    private static void holding(InterProcessLock lock, Failover.Task task) throws Exception {
        lock.acquire();
        task.run();
        lock.release();
    }

    /** Holds the first arrivals until all are inside, which shows that the lock admits so many. */
    private static void meet(CountDownLatch arrivals) throws InterruptedException {
        arrivals.countDown();
        arrivals.await();
    }
}
