import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.CountDownLatch;

/**
 * Runs workers through a kill of the leader, and prints what they counted.
 *
 * <p>All workers enter their second third together. Once they are busy in it, the program prints
 * "kill the leader". Their last third waits for a line on standard input.
 */
final class Failover {
    interface Task {
        void run() throws Exception;
    }

    static final int ROUNDS = 30;
    static final int SESSION_TIMEOUT_MS = 30_000;

    final String hosts;
    private final List<Task> workers = new ArrayList<>();
    private final Map<String, Integer> counts = new ConcurrentSkipListMap<>();

    Failover(String hosts) {
        this.hosts = hosts;
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
    }

    void addWorker(Task round) {
        workers.add(round);
    }

    void count(String name) {
        counts.merge(name, 1, Integer::sum);
    }

    void recordMost(String name, int value) {
        counts.merge(name, value, Math::max);
    }

    int counted(String name) {
        return counts.getOrDefault(name, 0);
    }

    void run() throws Exception {
        var warm = new CountDownLatch(workers.size());
        var busy = new CountDownLatch(workers.size());
        var killed = new CountDownLatch(1);
        var done = new CountDownLatch(workers.size());
        for (Task worker : workers) {
            start(() -> {
                for (int round = 0; round < ROUNDS; round++) {
                    if (round == ROUNDS / 3) {
                        warm.countDown();
                        warm.await();
                    } else if (round == 2 * ROUNDS / 3) {
                        killed.await();
                    }
                    worker.run();
                    if (round >= ROUNDS / 3) {
                        busy.countDown();
                    }
                }
                done.countDown();
            });
        }
        busy.await();
        System.out.println("kill the leader");
        new BufferedReader(new InputStreamReader(System.in)).readLine();
        killed.countDown();
        done.await();
    }

    /** Leaves the sessions open, so that a node that a recipe leaked is still there to be seen. */
    void reportAndExit() {
        counts.forEach((name, count) -> System.out.println("count " + name + " = " + count));
        System.exit(0);
    }

    private static void start(Task task) {
        new Thread(() -> {
            try {
                task.run();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }).start();
    }
}
