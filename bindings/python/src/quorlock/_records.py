"""What the cluster tells, and how the engine's lists become that."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any


class Loss(StrEnum):
    """Why a guard is no longer valid."""

    LAPSED = "lapsed"
    """Its session was not renewed in time."""
    SESSION_ENDED = "session_ended"
    EVICTED = "evicted"
    MAXIMUM_HOLD = "maximum_hold"
    REVOKED = "revoked"
    """One of the last two. A cluster that is being upgraded from 0.1.0 does not say which."""
    CLOSED = "closed"
    RELEASED = "released"
    FORKED = "forked"
    """It belongs to the process from which this one was forked."""


@dataclass(frozen=True)
class Holder:
    """Who has a lock. `value` is what it campaigned with, in an election."""

    path: str
    host: str
    pid: int
    label: str
    token: int
    since: datetime
    value: bytes


@dataclass(frozen=True)
class Stat:
    """A znode's metadata. `version` counts how often its value has been set."""

    version: int
    created: datetime
    modified: datetime
    children: int
    is_ephemeral: bool


@dataclass(frozen=True)
class Znode:
    value: bytes
    stat: Stat


@dataclass(frozen=True)
class Applied:
    """The node that one step of a transaction worked on. A sequential one has its number."""

    path: str
    stat: Stat


def _moment(unix_ms: int) -> datetime:
    return datetime.fromtimestamp(unix_ms / 1000, UTC)


def holder(fields: list[Any]) -> Holder:
    path, host, pid, label, token, since, value = fields
    return Holder(path, host, pid, label, token, _moment(since), value)


def stat(fields: list[Any]) -> Stat:
    version, created, modified, children, is_ephemeral = fields
    return Stat(version, _moment(created), _moment(modified), children, is_ephemeral)


def znode(fields: list[Any]) -> Znode:
    return Znode(fields[0], stat(fields[1]))


def applied(steps: list[Any]) -> list[Applied]:
    return [Applied(path, stat(fields)) for path, fields in steps]
