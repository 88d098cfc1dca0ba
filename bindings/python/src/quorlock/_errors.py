"""Errors, told apart by what the caller should do next."""

from typing import Any

from . import _records
from ._records import Holder, Loss


class QuorlockError(Exception):
    """The base of all errors but bad arguments and unreadable files."""

    retryable: bool = False
    """Whether the same call may work later, with nobody changing it or a setting."""


class Busy(QuorlockError):
    """The lock was taken, and the acquire was not to wait."""

    holder: Holder | None = None


class TimedOut(Busy):
    """The wait ran out, and the acquire has left the queue."""


class LockLost(QuorlockError):
    """The guard is no longer valid. Stop the work, and acquire the lock anew."""

    reason: Loss


class Refused(QuorlockError):
    """The request was turned down, and nothing changed."""

    code: str
    """Such as "no_node", "bad_version" or "permission_denied"."""
    step: int | None = None
    """The step of a transaction that failed, counted from 0."""


class Unavailable(QuorlockError):
    """No quorum was in reach. The call had no effect."""


class OutcomeUnknown(QuorlockError):
    """A write was sent, and may or may not take effect. Read to find out."""


class SessionExpired(QuorlockError):
    """The session ended while the acquire waited. Acquire again."""


class Closed(QuorlockError):
    """The client has been closed."""


_CLASSES: dict[str, type[Exception]] = {
    "busy": Busy,
    "timed_out": TimedOut,
    "lost": LockLost,
    "refused": Refused,
    "unavailable": Unavailable,
    "outcome_unknown": OutcomeUnknown,
    "session_expired": SessionExpired,
    "closed": Closed,
    "argument": ValueError,
    "file": OSError,
}


def lost(reason: Loss, cause: str) -> LockLost:
    error = LockLost(f"the lock is not held: {cause}")
    error.reason = reason
    return error


def result_of(outcome: list[Any]) -> Any:
    if outcome[0]:
        return outcome[1]
    _, kind, message, retryable, detail, step, holder = outcome
    error = _CLASSES.get(kind, QuorlockError)(message)
    if isinstance(error, QuorlockError):
        error.retryable = retryable
    if isinstance(error, Busy):
        error.holder = holder and _records.holder(holder)
    if isinstance(error, LockLost):
        error.reason = Loss(detail)
    if isinstance(error, Refused):
        error.code, error.step = detail, step
    raise error
