package quorlock;

import java.util.Locale;

/** Why a guard is no longer valid. */
public enum Loss {
  /** Its session was not renewed in time. */
  LAPSED,
  /** The cluster has ended its session. */
  SESSION_ENDED,
  /** Somebody has evicted it. */
  EVICTED,
  /** Its maximum hold has run out. */
  MAXIMUM_HOLD,
  /** One of the last two. A cluster that is being upgraded from 0.1.0 does not say which. */
  REVOKED,
  /** Its client was closed. */
  CLOSED,
  /** It was released. */
  RELEASED;

  static Loss of(Object word) {
    return valueOf(((String) word).toUpperCase(Locale.ROOT));
  }
}
