import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.locks.LockSupport;
import java.util.logging.Logger;
import java.util.stream.Collectors;
import quorlock.Client;
import quorlock.FencedLock;
import quorlock.Guard;
import quorlock.Holder;
import quorlock.LockRequest;
import quorlock.NewNode;
import quorlock.QuorlockException;
import quorlock.Settings;
import quorlock.Transaction;
import quorlock.Znode;

/** With the argument "futures", it takes and releases locks through the asynchronous forms. */
final class Actor {
  private static final PrintStream OUT =
      new PrintStream(new FileOutputStream(FileDescriptor.out), true, UTF_8);
  private static final Logger LOG = Logger.getLogger("quorlock");

  private final Map<String, Guard> guards = new HashMap<>();
  private final Map<String, FencedLock> entered = new HashMap<>();
  private final Map<String, String> options = new HashMap<>();
  private final boolean usesFutures;
  private Client client;

  private Actor(boolean usesFutures) {
    this.usesFutures = usesFutures;
  }

  public static void main(String[] args) throws Exception {
    LOG.setFilter(
        line -> {
          OUT.println("log " + lower(line.getLevel()) + " " + line.getMessage());
          return false;
        });
    Actor actor = new Actor(args[0].equals("futures"));
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); !line.equals("exit"); line = input.readLine()) {
      String[] words = line.split(" ");
      actor.options.clear();
      Arrays.stream(words)
          .filter(word -> word.contains("="))
          .forEach(word -> actor.options.put(word.split("=")[0], word.split("=")[1]));
      try {
        OUT.println("= ok " + actor.obey(words));
      } catch (ExecutionException failed) {
        OUT.println("= error " + failure(failed.getCause()));
      } catch (InterruptedException | RuntimeException failed) {
        OUT.println("= error " + failure(failed));
      }
    }
  }

  private static String lower(Object word) {
    return word.toString().toLowerCase(Locale.ROOT);
  }

  private static String failure(Throwable error) {
    if (error instanceof QuorlockException ours) {
      String start = ours.getClass().getSimpleName() + " " + ours.isRetryable() + " ";
      if (ours instanceof QuorlockException.Busy busy) {
        return start + busy.holder().map(Holder::label).orElse("");
      } else if (ours instanceof QuorlockException.LockLost lost) {
        return start + lower(lost.reason());
      }
      return start + (ours instanceof QuorlockException.Refused refused ? refused.code() : "");
    } else if (error instanceof InterruptedException || error instanceof CancellationException) {
      return "Cancelled";
    } else if (error instanceof UncheckedIOException) {
      return "File";
    }
    return error instanceof IllegalArgumentException ? "Argument" : error.toString();
  }

  private Optional<String> option(String key) {
    return Optional.ofNullable(options.get(key));
  }

  private Optional<Duration> time(String key) {
    return option(key).map(ms -> Duration.ofNanos((long) (Double.parseDouble(ms) * 1e6)));
  }

  private Client connect(String endpoints) throws Exception {
    Settings it = endpoints.equals("-") ? new Settings() : new Settings().endpoints(endpoints);
    it = time("timeout").map(it::sessionTimeout).orElse(it);
    it = option("discovery").isPresent() ? it.discovery(false) : it;
    it = option("host").map(it::hostName).orElse(it);
    it = option("secret").map(it::secret).orElse(it);
    it = option("ca").map(Path::of).map(it::ca).orElse(it);
    it = option("cert").map(Path::of).map(it::cert).orElse(it);
    return usesFutures ? Client.connectAsync(it).get() : Client.connect(it);
  }

  private LockRequest request(String kind, String name) {
    LockRequest it = LockRequest.exclusive(name);
    if (kind.equals("shared")) {
      it = LockRequest.shared(name);
    } else if (kind.equals("permits")) {
      int take = Integer.parseInt(options.get("take"));
      it = LockRequest.permits(name, take, Integer.parseInt(options.get("of")));
    } else if (kind.equals("multi")) {
      it = LockRequest.all(List.of(name.split(",")), List.of(options.get("shared")));
    } else if (kind.equals("candidate")) {
      it = LockRequest.candidate(name, options.get("value").getBytes(UTF_8));
    }
    it = time("wait").map(it::waitUpTo).orElse(it);
    it = time("least").map(it::atLeast).orElse(it);
    it = time("most").map(it::atMost).orElse(it);
    return option("label").map(it::label).orElse(it);
  }

  private Guard acquire(LockRequest request) throws Exception {
    CompletableFuture<Guard> future = usesFutures ? client.acquireAsync(request) : null;
    Runnable cancel = usesFutures ? () -> future.cancel(true) : Thread.currentThread()::interrupt;
    Optional<CompletableFuture<Void>> cancelled =
        time("cancel")
            .map(time -> CompletableFuture.runAsync(() -> LockSupport.parkNanos(time.toNanos())))
            .map(waited -> waited.thenRun(cancel));
    try {
      return usesFutures ? future.get() : client.acquire(request);
    } finally {
      cancelled.ifPresent(CompletableFuture::join);
      Thread.interrupted();
    }
  }

  private void release(Guard guard) throws Exception {
    if (usesFutures) {
      guard.closeAsync().get();
    } else {
      guard.close();
    }
  }

  private String take(String handle, String kind, String name) throws Exception {
    if (kind.equals("reentrant")) {
      entered.put(handle, client.reentrantLock(name));
      entered.get(handle).lock();
    }
    Guard guard =
        kind.equals("reentrant") ? entered.get(handle).guard() : acquire(request(kind, name));
    guards.put(handle, guard);
    String slots = guard.slots().stream().map(String::valueOf).collect(Collectors.joining(","));
    return guard.token() + " " + (slots.isEmpty() ? "-" : slots) + " " + guard.name();
  }

  private void buy(String name, Path folder) throws Exception {
    Guard guard = acquire(LockRequest.exclusive(name));
    long left = Long.parseLong(Files.readString(folder.resolve("stock")).trim());
    Thread.sleep(2);
    guard.check();
    Files.writeString(folder.resolve("stock"), String.valueOf(left - 1));
    Files.writeString(
        folder.resolve("sales"), guard.token() + " java\n", StandardOpenOption.APPEND);
    release(guard);
  }

  private long solo(String name, int count) throws Exception {
    long[] times = new long[count];
    for (int at = 0; at < count; at++) {
      long started = System.nanoTime();
      release(acquire(LockRequest.exclusive(name)));
      times[at] = System.nanoTime() - started;
    }
    Arrays.sort(times);
    return times[count / 2];
  }

  private void observe(String name, int count) throws Exception {
    Optional<Holder> leader = client.leader(name);
    for (int seen = 1; true; seen++) {
      OUT.println("leader " + leader.map(it -> new String(it.value(), UTF_8)).orElse("none"));
      if (seen == count) {
        return;
      }
      leader = client.nextLeader(name, leader);
    }
  }

  private Object obey(String[] words) throws Exception {
    String first = words.length > 1 ? words[1] : "";
    Guard guard = guards.get(first);
    switch (words[0]) {
      case "connect" -> client = connect(first);
      case "close" -> client.close();
      case "release" -> {
        if (entered.containsKey(first)) {
          entered.remove(first).unlock();
        } else {
          release(guard);
        }
      }
      case "downgrade" -> guard.downgrade();
      case "extend" -> guard.extend(Duration.ofMillis(Long.parseLong(words[2])));
      case "guarded" ->
          guard.commit(
              new Transaction().set(words[2], words[3].getBytes(UTF_8), Transaction.ANY_VERSION));
      case "evict" -> client.evict(first, Long.parseLong(words[2]), "");
      case "observe" -> observe(first, Integer.parseInt(words[2]));
      case "delete" -> client.delete(first, Transaction.ANY_VERSION);
      case "spin" -> {
        long end = System.currentTimeMillis() + Long.parseLong(first);
        while (System.currentTimeMillis() < end) {
          System.gc();
        }
      }
      case "buy" -> {
        for (int left = Integer.parseInt(words[3]); left > 0; left--) {
          buy(first, Path.of(words[2]));
        }
      }
      default -> {
        return ask(words, first, guard);
      }
    }
    return "";
  }

  private Object ask(String[] words, String first, Guard guard) throws Exception {
    return switch (words[0]) {
      case "acquire" -> take(first, words[2], words[3]);
      case "state" ->
          guard.loss().map(Actor::lower).orElse("held")
              + " "
              + guard.holdLeft().orElse(Duration.ZERO).toMillis();
      case "lost" -> lower(guard.lost().get());
      case "holders" ->
          client.holders(first).stream()
              .map(it -> it.label() + "@" + it.host() + ":" + it.token())
              .collect(Collectors.joining(" "));
      case "create" -> {
        NewNode node = NewNode.at(first).value(words[2].getBytes(UTF_8)).withParents();
        yield client.create(option("sequential").isPresent() ? node.sequential() : node).path();
      }
      case "get" -> {
        Znode node = client.get(first);
        yield new String(node.value(), UTF_8) + " " + node.stat().version();
      }
      case "set" -> client.set(first, words[2].getBytes(UTF_8), Long.parseLong(words[3])).version();
      case "exists" -> client.exists(first).isPresent();
      case "children" -> String.join(" ", client.children(first));
      case "escape" -> {
        String level = Client.escape(new String(HexFormat.of().parseHex(first), UTF_8));
        yield HexFormat.of().formatHex(level.getBytes(UTF_8));
      }
      case "solo" -> solo(first, Integer.parseInt(words[2]));
      default -> throw new IllegalStateException(words[0]);
    };
  }
}
