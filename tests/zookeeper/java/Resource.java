import java.util.concurrent.atomic.AtomicInteger;

/** Something that a lock guards. It counts its uses, and the most users that it had at once. */
final class Resource {
    private final Failover run;
    private final String name;
    private final AtomicInteger users = new AtomicInteger();

    Resource(Failover run, String name) {
        this.run = run;
        this.name = name;
    }

    void use() throws Exception {
        use(() -> {});
    }

    void use(Failover.Task meanwhile) throws Exception {
        run.recordMost(name + " at once", users.incrementAndGet());
        meanwhile.run();
        // Long enough for a wrongly admitted user to overlap.
        Thread.sleep(2);
        run.count(name + " uses");
        users.decrementAndGet();
    }

    boolean inUse() {
        return users.get() > 0;
    }
}
