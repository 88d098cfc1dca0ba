// Errors, told apart by what the caller should do next.

import { type Holder, type HolderFields, holderOf, type Loss } from "./records";

/** The base of all errors but bad arguments and unreadable files. */
export class QuorlockError extends Error {
  override name = this.constructor.name;
  /** Whether the same call may work later, with nobody changing it or a setting. */
  retryable = false;
}

/** The lock was taken, and the acquire was not to wait. */
export class BusyError extends QuorlockError {
  holder: Holder | null = null;
}

/** The wait ran out, and the acquire has left the queue. */
export class TimedOutError extends BusyError {}

/** The guard is no longer valid. Stop the work, and acquire the lock anew. */
export class LockLostError extends QuorlockError {
  constructor(
    message: string,
    readonly reason: Loss,
  ) {
    super(message);
  }
}

/** The request was turned down, and nothing changed. */
export class RefusedError extends QuorlockError {
  /** Such as `no_node`, `bad_version` or `permission_denied`. */
  code = "";
  /** The step of a transaction that failed, counted from 0. */
  step: number | null = null;
}

/** No quorum was in reach. The call had no effect. */
export class UnavailableError extends QuorlockError {}

/** A write was sent, and may or may not take effect. Read to find out. */
export class OutcomeUnknownError extends QuorlockError {}

/** The session ended while the acquire waited. Acquire again. */
export class SessionExpiredError extends QuorlockError {}

/** The client has been closed. */
export class ClosedError extends QuorlockError {}

export type Outcome =
  [true, unknown] | [false, string, string, boolean, string, bigint | null, HolderFields | null];

const CLASSES: Record<string, new (message: string) => Error> = {
  busy: BusyError,
  timed_out: TimedOutError,
  refused: RefusedError,
  unavailable: UnavailableError,
  outcome_unknown: OutcomeUnknownError,
  session_expired: SessionExpiredError,
  closed: ClosedError,
  argument: RangeError,
  file: Error,
};

export function resultOf<T>(outcome: Outcome): T {
  if (outcome[0]) return outcome[1] as T;
  const [, kind, message, retryable, detail, step, holder] = outcome;
  if (kind === "lost") throw new LockLostError(message, detail as Loss);
  const error = new (CLASSES[kind] ?? QuorlockError)(message);
  if (error instanceof QuorlockError) error.retryable = retryable;
  if (error instanceof BusyError) error.holder = holder && holderOf(holder);
  if (error instanceof RefusedError) {
    error.code = detail;
    error.step = step === null ? null : Number(step);
  }
  throw error;
}
