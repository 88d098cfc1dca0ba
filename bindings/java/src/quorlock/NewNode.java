package quorlock;

import java.time.Duration;

/** A node to create: persistent and empty by default. Each method returns a changed copy. */
public final class NewNode {
  /** In the order in which the engine reads them. */
  final Object[] fields;

  private NewNode(Object... fields) {
    this.fields = fields;
  }

  private NewNode with(int index, Object value) {
    return new NewNode(Values.with(fields, index, value));
  }

  public static NewNode at(String path) {
    String checked = Values.text("a path", path);
    return new NewNode("create", checked, new byte[0], false, false, false, false, null);
  }

  /** Up to 1 MiB. */
  public NewNode value(byte[] value) {
    return with(2, value.clone());
  }

  /** Creates missing parents too. */
  public NewNode withParents() {
    return with(3, true);
  }

  /** Appends a number of ten digits to the path. */
  public NewNode sequential() {
    return with(4, true);
  }

  /** It goes with this client's session. */
  public NewNode ephemeral() {
    return with(5, true);
  }

  /** It goes with its last child. */
  public NewNode container() {
    return with(6, true);
  }

  /** It goes once it has no child and has not been set for this long. */
  public NewNode ttl(Duration value) {
    return with(7, Values.millis("the time to live", value));
  }
}
