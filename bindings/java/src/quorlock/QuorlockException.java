package quorlock;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Optional;
import java.util.OptionalInt;

/** Why a call failed. The nested classes tell apart what the caller should do next. */
public class QuorlockException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** As the engine gave it. */
  private final Object[] outcome;

  private QuorlockException(Object[] outcome) {
    super((String) outcome[2]);
    this.outcome = outcome;
  }

  /** Whether the same call may work later, with nobody changing it or a setting. */
  public boolean isRetryable() {
    return (Boolean) outcome[3];
  }

  Object field(int index) {
    return outcome[index];
  }

  static Object resultOf(Object[] outcome) {
    if ((Boolean) outcome[0]) {
      return outcome[1];
    }
    throw switch ((String) outcome[1]) {
      case "busy" -> new Busy(outcome);
      case "timed_out" -> new TimedOut(outcome);
      case "lost" -> new LockLost(outcome);
      case "refused" -> new Refused(outcome);
      case "unavailable" -> new Unavailable(outcome);
      case "outcome_unknown" -> new OutcomeUnknown(outcome);
      case "session_expired" -> new SessionExpired(outcome);
      case "closed" -> new Closed(outcome);
      case "argument" -> new IllegalArgumentException((String) outcome[2]);
      case "file" -> new UncheckedIOException(new IOException((String) outcome[2]));
      default -> new QuorlockException(outcome);
    };
  }

  static LockLost released() {
    return new LockLost(new Object[] {false, "lost", "the lock was released", false, "released"});
  }

  /** The lock was taken, and the acquire was not to wait. */
  public static class Busy extends QuorlockException {
    private static final long serialVersionUID = 1;

    Busy(Object[] outcome) {
      super(outcome);
    }

    /** Who has it, if the cluster has said. */
    public Optional<Holder> holder() {
      return Optional.ofNullable(field(6)).map(Holder::of);
    }
  }

  /** The wait ran out, and the acquire has left the queue. */
  public static final class TimedOut extends Busy {
    private static final long serialVersionUID = 1;

    private TimedOut(Object[] outcome) {
      super(outcome);
    }
  }

  /** The guard is no longer valid. Stop the work, and acquire the lock anew. */
  public static final class LockLost extends QuorlockException {
    private static final long serialVersionUID = 1;

    private LockLost(Object[] outcome) {
      super(outcome);
    }

    public Loss reason() {
      return Loss.of(field(4));
    }
  }

  /** The request was turned down, and nothing changed. */
  public static final class Refused extends QuorlockException {
    private static final long serialVersionUID = 1;

    private Refused(Object[] outcome) {
      super(outcome);
    }

    /** Such as {@code no_node}, {@code bad_version} or {@code permission_denied}. */
    public String code() {
      return (String) field(4);
    }

    /** The step of a transaction that failed, counted from 0. */
    public OptionalInt step() {
      return field(5) instanceof Long step ? OptionalInt.of(step.intValue()) : OptionalInt.empty();
    }
  }

  /** No quorum was in reach. The call had no effect. */
  public static final class Unavailable extends QuorlockException {
    private static final long serialVersionUID = 1;

    private Unavailable(Object[] outcome) {
      super(outcome);
    }
  }

  /** A write was sent, and may or may not take effect. Read to find out. */
  public static final class OutcomeUnknown extends QuorlockException {
    private static final long serialVersionUID = 1;

    private OutcomeUnknown(Object[] outcome) {
      super(outcome);
    }
  }

  /** The session ended while the acquire waited. Acquire again. */
  public static final class SessionExpired extends QuorlockException {
    private static final long serialVersionUID = 1;

    private SessionExpired(Object[] outcome) {
      super(outcome);
    }
  }

  /** The client has been closed. */
  public static final class Closed extends QuorlockException {
    private static final long serialVersionUID = 1;

    private Closed(Object[] outcome) {
      super(outcome);
    }
  }
}
