import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.io.IOException;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Watcher.Event.EventType;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.Stat;

/**
 * The two classic locks on the plain client. The argument is the hosts.
 *
 * <p>A waiter wakes only for an event on its node, so a watch lost in the failover hangs the run.
 */
final class HandWrittenLocks {
    private static final int WORKERS = 15;
    private static final String SINGLE = "/single";
    private static final String QUEUE = "/lock";

    private final ZooKeeper client;

    private HandWrittenLocks(Failover run) throws IOException {
        client = new ZooKeeper(run.hosts, Failover.SESSION_TIMEOUT_MS, event -> {
            if (event.getState() == KeeperState.Disconnected) {
                run.recordMost("disconnected", 1);
            }
        });
    }

    public static void main(String[] args) throws Exception {
        var run = new Failover(args[0]);
        new HandWrittenLocks(run).client.create(QUEUE, null, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
        var single = new Resource(run, "single node");
        var queue = new Resource(run, "queue");
        var lastTurn = new AtomicInteger(-1);
        for (int i = 0; i < WORKERS; i++) {
            var racer = new HandWrittenLocks(run);
            run.addWorker(() -> {
                racer.takeSingleNode();
                single.use();
                racer.release(SINGLE);
            });
            var queuer = new HandWrittenLocks(run);
            run.addWorker(() -> {
                String name = queuer.joinQueue();
                queuer.awaitTurn(name);
                int turn = Integer.parseInt(name);
                run.recordMost("queue out of order", lastTurn.getAndSet(turn) < turn ? 0 : 1);
                queue.use();
                queuer.release(QUEUE + "/" + name);
            });
        }
        run.run();
        run.reportAndExit();
    }

    private void takeSingleNode() throws Exception {
        while (true) {
            try {
                retrying(() -> client.create(SINGLE, null, OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL));
                return;
            } catch (KeeperException.NodeExistsException taken) {
                if (owns(SINGLE)) {
                    return;
                }
                awaitChange(SINGLE);
            }
        }
    }

    private String joinQueue() throws Exception {
        while (true) {
            try {
                return client.create(QUEUE + "/", null, OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL_SEQUENTIAL)
                    .substring(QUEUE.length() + 1);
            } catch (KeeperException.ConnectionLossException unknownOutcome) {
                for (String name : queue()) {
                    if (owns(QUEUE + "/" + name)) {
                        return name;
                    }
                }
            }
        }
    }

    private void awaitTurn(String name) throws Exception {
        for (List<String> names = queue(); !names.get(0).equals(name); names = queue()) {
            awaitChange(QUEUE + "/" + names.get(names.indexOf(name) - 1));
        }
    }

    private List<String> queue() throws Exception {
        return retrying(() -> client.getChildren(QUEUE, false)).stream().sorted().toList();
    }

    private void awaitChange(String path) throws Exception {
        var changed = new CountDownLatch(1);
        Stat stat = retrying(() -> client.exists(path, event -> {
            if (event.getType() != EventType.None) {
                changed.countDown();
            }
        }));
        if (stat != null) {
            changed.await();
        }
    }

    private void release(String path) throws Exception {
        do {
            try {
                client.delete(path, -1);
                return;
            } catch (KeeperException.ConnectionLossException unknownOutcome) {
                // If the delete was applied, the path may by now be another worker's.
            }
        } while (owns(path));
    }

    private boolean owns(String path) throws Exception {
        Stat stat = retrying(() -> client.exists(path, false));
        return stat != null && stat.getEphemeralOwner() == client.getSessionId();
    }

    private static <T> T retrying(Callable<T> request) throws Exception {
        while (true) {
            try {
                return request.call();
            } catch (KeeperException.ConnectionLossException lost) {
                // The client holds the next attempt until it has tried another node.
            }
        }
    }
}
