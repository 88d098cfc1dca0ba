import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;
import org.apache.zookeeper.KeeperException;

/** Takes a lock, as the user in the JAAS file, and says how that went. The arguments are HOSTS PATH. */
final class CuratorLogin {
    public static void main(String[] args) throws Exception {
        try (var client = CuratorFrameworkFactory.newClient(args[0], new RetryNTimes(0, 0))) {
            client.start();
            var mutex = new InterProcessMutex(client, args[1]);
            mutex.acquire();
            mutex.release();
            System.out.println("outcome OK");
        } catch (KeeperException refusal) {
            System.out.println("outcome " + refusal.code());
        }
    }
}
