import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;

/**
 * Holds a mutex and writes under it, until standard input has a line. It prints each state of its
 * connection, and fails if a write fails or takes effect twice. The arguments are HOSTS NAME.
 */
final class CuratorHolder {
    private static final int SESSION_TIMEOUT_MS = 15_000;

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        var builder = CuratorFrameworkFactory.builder()
            .connectString(args[0])
            .sessionTimeoutMs(SESSION_TIMEOUT_MS)
            .retryPolicy(new RetryNTimes(0, 0));
        try (var client = builder.build()) {
            client.getConnectionStateListenable()
                .addListener((ignored, state) -> System.out.println("state " + state));
            client.start();
            var mutex = new InterProcessMutex(client, "/locks/" + args[1]);
            mutex.acquire();
            String register = client.create().forPath("/" + args[1]);
            System.out.println("holding");
            for (int version = 0; !input.ready(); version++) {
                client.setData().withVersion(version).forPath(register);
                Thread.sleep(5);
            }
            mutex.release();
        }
    }
}
