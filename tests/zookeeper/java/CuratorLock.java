import java.util.List;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;

/** Runs a command under an InterProcessMutex. The arguments are HOSTS PATH TIMES COMMAND... */
final class CuratorLock {
    public static void main(String[] args) throws Exception {
        var command = new ProcessBuilder(List.of(args).subList(3, args.length)).inheritIO();
        try (var client = CuratorFrameworkFactory.newClient(args[0], new RetryForever(50))) {
            client.start();
            InterProcessLock mutex = new InterProcessMutex(client, args[1]);
            for (int left = Integer.parseInt(args[2]); left > 0; left--) {
                mutex.acquire();
                int status = command.start().waitFor();
                mutex.release();
                if (status != 0) {
                    throw new IllegalStateException("the command exited with " + status);
                }
            }
        }
    }
}
