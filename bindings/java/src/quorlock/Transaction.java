package quorlock;

import java.util.ArrayList;
import java.util.List;

/** Steps that take effect together or not at all. Each method adds one, and returns this. */
public final class Transaction {
  /** As the expected version, it matches any. */
  public static final long ANY_VERSION = -1;

  private final List<Object[]> steps = new ArrayList<>();

  public Transaction create(NewNode node) {
    steps.add(node.fields);
    return this;
  }

  public Transaction set(String path, byte[] value, long version) {
    steps.add(new Object[] {"set", Values.text("a path", path), value.clone(), expected(version)});
    return this;
  }

  public Transaction delete(String path, long version) {
    steps.add(new Object[] {"delete", Values.text("a path", path), expected(version)});
    return this;
  }

  /** Requires that the node exists. */
  public Transaction check(String path, long version) {
    steps.add(new Object[] {"check", Values.text("a path", path), expected(version)});
    return this;
  }

  private static Long expected(long version) {
    return version == ANY_VERSION ? null : Long.valueOf(Values.notNegative("a version", version));
  }

  Object[] steps() {
    return steps.toArray();
  }
}
