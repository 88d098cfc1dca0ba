package quorlock;

import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.stream.Stream;

/**
 * One session with a quorlock cluster, for any number of threads.
 *
 * <pre>{@code
 * try (var client = Client.connect("10.0.0.1,10.0.0.2,10.0.0.3");
 *     var guard = client.lock("orders/42")) {
 *   settle(order, guard.token());
 * }
 * }</pre>
 *
 * <p>An interrupt ends any wait, and takes an acquire out of its queue. Each such method has a form
 * that ends in {@code Async}. {@code cancel} or {@code orTimeout} on the very future that it
 * returns does the same. A {@code get} that times out does not, and nor does a derived future.
 */
public final class Client implements AutoCloseable {
  private final long id;

  /** What each thread holds through {@link FencedLock}s, by the lock's path. */
  private final ThreadLocal<Map<String, FencedLock.Entries>> entries =
      ThreadLocal.withInitial(HashMap::new);

  private Client(long id) {
    this.id = id;
  }

  /** One level of a name for any text: {@code client.lock("users/" + Client.escape(email))}. */
  public static String escape(String text) {
    return (String) Call.ask("escape", Values.text("the text", text));
  }

  /** Opens a session as the QUORLOCK_* variables say. */
  public static Client connect() throws InterruptedException {
    return connect(new Settings());
  }

  /** Opens a session. The endpoints are some or all nodes, with commas between. */
  public static Client connect(String endpoints) throws InterruptedException {
    return connect(new Settings().endpoints(endpoints));
  }

  /** Opens a session. */
  public static Client connect(Settings settings) throws InterruptedException {
    return connecting(settings).await();
  }

  public static CompletableFuture<Client> connectAsync(Settings settings) {
    return connecting(settings).async();
  }

  private static Call<Client> connecting(Settings settings) {
    long call = Native.newId();
    return new Call<>(call, "connect", result -> new Client(call), settings.fields);
  }

  /** Ends the session. Its guards turn invalid, and then its locks are released. */
  @Override
  public void close() {
    Call.ofVoid("close", id).awaitUninterruptibly();
  }

  /** Waits in turn for a mutex. The guard is the owner, so a second call waits for the first. */
  public Guard lock(String name) throws InterruptedException {
    return acquiring(LockRequest.exclusive(name)).await();
  }

  public CompletableFuture<Guard> lockAsync(String name) {
    return acquiring(LockRequest.exclusive(name)).async();
  }

  /** Acquires a lock of any kind. */
  public Guard acquire(LockRequest request) throws InterruptedException {
    return acquiring(request).await();
  }

  public CompletableFuture<Guard> acquireAsync(LockRequest request) {
    return acquiring(request).async();
  }

  Call<Guard> acquiring(LockRequest request) {
    long call = Native.newId();
    Object[] args = Stream.concat(Stream.of(id), Arrays.stream(request.fields)).toArray();
    return new Call<>(
        call, "acquire", grant -> new Guard(call, request.names(), (Object[]) grant), args);
  }

  /** A mutex that belongs to a thread, which may take it again. It is the write lock's equal. */
  public FencedLock reentrantLock(String name) {
    return readWriteLock(name).writeLock();
  }

  /** A read/write lock that belongs to threads, which may take it again. */
  public FencedReadWriteLock readWriteLock(String name) {
    return new FencedReadWriteLock(
        new FencedLock(this, entries, name, true), new FencedLock(this, entries, name, false));
  }

  private <T> Call<T> at(String path, String name, Function<Object, T> decode) {
    return Call.of(name, decode, id, Values.text("a path", path));
  }

  /** Who holds a lock now. */
  public List<Holder> holders(String name) throws InterruptedException {
    return at(name, "holders", all -> Values.list(all, Holder::of)).await();
  }

  public CompletableFuture<List<Holder>> holdersAsync(String name) {
    return at(name, "holders", all -> Values.list(all, Holder::of)).async();
  }

  /** Takes the lock from the holder that has this token. It moves once that one has stopped. */
  public void evict(String name, long token, String reason) throws InterruptedException {
    evicting(name, token, reason).await();
  }

  public CompletableFuture<Void> evictAsync(String name, long token, String reason) {
    return evicting(name, token, reason).async();
  }

  private Call<Void> evicting(String name, long token, String reason) {
    return Call.ofVoid(
        "evict", id, Values.text("a name", name), token, Values.text("the reason", reason));
  }

  /** Who leads an election now. */
  public Optional<Holder> leader(String election) throws InterruptedException {
    return at(election, "holders", all -> Values.list(all, Holder::of).stream().findFirst())
        .await();
  }

  public CompletableFuture<Optional<Holder>> leaderAsync(String election) {
    return at(election, "holders", all -> Values.list(all, Holder::of).stream().findFirst())
        .async();
  }

  /** Waits until the leader is not the {@code known} one. In a loop, it follows an election. */
  public Optional<Holder> nextLeader(String election, Optional<Holder> known)
      throws InterruptedException {
    return following(election, known).await();
  }

  public CompletableFuture<Optional<Holder>> nextLeaderAsync(
      String election, Optional<Holder> known) {
    return following(election, known).async();
  }

  private Call<Optional<Holder>> following(String election, Optional<Holder> known) {
    return Call.of(
        "next_leader",
        leader -> Optional.ofNullable(leader).map(Holder::of),
        id,
        Values.text("a name", election),
        known.map(Holder::token).orElse(0L));
  }

  /** A missing node is refused, with the code {@code no_node}. */
  public Znode get(String path) throws InterruptedException {
    return at(path, "get", Znode::of).await();
  }

  public CompletableFuture<Znode> getAsync(String path) {
    return at(path, "get", Znode::of).async();
  }

  /** A node's metadata, if it exists. */
  public Optional<Stat> exists(String path) throws InterruptedException {
    return at(path, "exists", stat -> Optional.ofNullable(stat).map(Stat::of)).await();
  }

  public CompletableFuture<Optional<Stat>> existsAsync(String path) {
    return at(path, "exists", stat -> Optional.ofNullable(stat).map(Stat::of)).async();
  }

  /** The names of a node's children, in byte order. */
  public List<String> children(String path) throws InterruptedException {
    return at(path, "children", all -> Values.list(all, String.class::cast)).await();
  }

  public CompletableFuture<List<String>> childrenAsync(String path) {
    return at(path, "children", all -> Values.list(all, String.class::cast)).async();
  }

  /** Applies every step or none. */
  public List<Applied> commit(Transaction transaction) throws InterruptedException {
    return committing(transaction, all -> all).await();
  }

  public CompletableFuture<List<Applied>> commitAsync(Transaction transaction) {
    return committing(transaction, all -> all).async();
  }

  /** Creates a node. */
  public Applied create(NewNode node) throws InterruptedException {
    return committing(new Transaction().create(node), all -> all.get(0)).await();
  }

  public CompletableFuture<Applied> createAsync(NewNode node) {
    return committing(new Transaction().create(node), all -> all.get(0)).async();
  }

  /** Replaces a value. The version may be {@link Transaction#ANY_VERSION}. */
  public Stat set(String path, byte[] value, long version) throws InterruptedException {
    return committing(new Transaction().set(path, value, version), all -> all.get(0).stat())
        .await();
  }

  public CompletableFuture<Stat> setAsync(String path, byte[] value, long version) {
    return committing(new Transaction().set(path, value, version), all -> all.get(0).stat())
        .async();
  }

  /** Deletes a node that has no children. */
  public void delete(String path, long version) throws InterruptedException {
    this.<Void>committing(new Transaction().delete(path, version), all -> null).await();
  }

  public CompletableFuture<Void> deleteAsync(String path, long version) {
    return this.<Void>committing(new Transaction().delete(path, version), all -> null).async();
  }

  private <T> Call<T> committing(Transaction transaction, Function<List<Applied>, T> pick) {
    return Call.of("commit", steps -> pick.apply(Applied.all(steps)), id, transaction.steps());
  }
}
