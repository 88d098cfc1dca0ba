package quorlock;

import java.nio.file.Path;
import java.time.Duration;

/**
 * How to connect. One that is not given comes from its variable: {@code ca} from QUORLOCK_CA. Each
 * method returns a changed copy.
 */
public final class Settings {
  /** In the order in which the engine reads them. */
  final Object[] fields;

  /** Nothing is given. */
  public Settings() {
    this(new Object[11]);
  }

  private Settings(Object[] fields) {
    this.fields = fields;
  }

  private Settings with(int index, Object value) {
    return new Settings(Values.with(fields, index, value));
  }

  /** Some or all nodes, with commas between. */
  public Settings endpoints(String value) {
    return with(0, Values.text("endpoints", value));
  }

  /** How long the cluster keeps the client's locks without hearing from it. 10 s by default. */
  public Settings sessionTimeout(Duration value) {
    return with(1, Values.millis("sessionTimeout", value));
  }

  /** How long connecting keeps trying. 5 s by default. */
  public Settings connectTimeout(Duration value) {
    return with(2, Values.millis("connectTimeout", value));
  }

  /** Whether to use the addresses that the members advertise too. */
  public Settings discovery(boolean value) {
    return with(3, value);
  }

  /** What others see as this client's host. */
  public Settings hostName(String value) {
    return with(4, Values.text("hostName", value));
  }

  /** Authenticates with {@code user:secret}. It needs {@link #ca}. */
  public Settings secret(String value) {
    return with(5, Values.text("secret", value));
  }

  /** Adds {@code user:password}, for nodes whose access list has a digest rule. */
  public Settings digest(String value) {
    return with(6, Values.text("digest", value));
  }

  /** A file that has the secret. */
  public Settings secretFile(Path value) {
    return with(7, value.toString());
  }

  /** Connects with TLS, and trusts the authority in this PEM file. */
  public Settings ca(Path value) {
    return with(8, value.toString());
  }

  /** Authenticates with the certificate in this PEM file. */
  public Settings cert(Path value) {
    return with(9, value.toString());
  }

  /** Its key, unless that is in the same file. */
  public Settings key(Path value) {
    return with(10, value.toString());
  }
}
