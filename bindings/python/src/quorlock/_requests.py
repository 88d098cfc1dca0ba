"""What callers ask for, checked and put into the order in which the engine reads it."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypedDict, TypeVar, Unpack

T = TypeVar("T")
Time = float | timedelta
Data = bytes | bytearray | memoryview | str
File = str | os.PathLike[str]


class Settings(TypedDict, total=False):
    """How to connect. One that is not given comes from its variable: `ca` from QUORLOCK_CA."""

    session_timeout: Time | None
    """How long the cluster keeps this client's locks without hearing from it. 10 s by default."""
    connect_timeout: Time | None
    discovery: bool | None
    """Whether to use the addresses that the members advertise too."""
    host_name: str | None
    secret: str | None
    """`user:secret`. It needs `ca`."""
    digest: str | None
    secret_file: File | None
    ca: File | None
    """Connects with TLS, and trusts the authority in this PEM file."""
    cert: File | None
    key: File | None


class LockOptions(TypedDict, total=False):
    wait: Time | None
    """Raises `TimedOut` after this long, or with 0 `Busy` at once. By default it waits for ever."""
    label: str | None
    """Says to others what the lock is held for."""
    at_least: Time | None
    """Keeps others out this long from the grant, even after the release."""
    at_most: Time | None
    """Loses the guard this long after the grant."""
    reentrant: bool
    """Lets a thread, or with asyncio a task, take again what it holds with this option."""


class NodeOptions(TypedDict, total=False):
    parents: bool
    """Creates missing parents too."""
    sequential: bool
    """Appends a number of ten digits to the path."""
    ephemeral: bool
    """The node goes with this client's session."""
    container: bool
    """The node goes with its last child."""
    ttl: Time | None
    """The node goes once it has no child and has not been set for this long."""


def checked(what: str, value: T, kind: type) -> T:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise TypeError(f"{what} must be {kind.__name__}, not {type(value).__name__}")
    return value


def _optional(what: str, value: T | None, kind: type) -> T | None:
    return None if value is None else checked(what, value, kind)


def milliseconds(what: str, time: Time | None) -> int | None:
    if time is None:
        return None
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    if not isinstance(seconds, int | float) or isinstance(seconds, bool):
        raise TypeError(f"{what} must be seconds or a timedelta, not {type(time).__name__}")
    if not 0 <= seconds < 2**50:
        raise ValueError(f"{what} must be a finite time that is not negative, not {time!r}")
    return math.ceil(seconds * 1000)


def data(value: Data) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(memoryview(value))


def _check_keys(given: Mapping[str, object], known: Any) -> None:
    for key in given.keys() - known.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {key!r}")


def connection(endpoints: str | Iterable[str] | None, settings: Settings) -> list[Any]:
    _check_keys(settings, Settings)
    files = (
        settings.get("secret_file"),
        settings.get("ca"),
        settings.get("cert"),
        settings.get("key"),
    )
    return [
        endpoints if endpoints is None or isinstance(endpoints, str) else ",".join(endpoints),
        milliseconds("session_timeout", settings.get("session_timeout")),
        milliseconds("connect_timeout", settings.get("connect_timeout")),
        _optional("discovery", settings.get("discovery"), bool),
        *(_optional(key, settings.get(key), str) for key in ("host_name", "secret", "digest")),
        # A forked child connects again, perhaps from another folder.
        *(file and os.path.abspath(file) for file in files),
    ]


@dataclass(slots=True)
class LockRequest:
    names: tuple[str, ...]
    args: list[Any]
    is_reentrant: bool


def _names(names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError("give a list of names, not one str")
    return [checked("a lock's name", name, str) for name in names]


def lock(
    options: LockOptions,
    exclusive: Iterable[str] = (),
    shared: Iterable[str] = (),
    permits: tuple[int, int] | None = None,
    value: bytes | None = None,
) -> LockRequest:
    _check_keys(options, LockOptions)
    exclusive, shared = _names(exclusive), _names(shared)
    args = [
        exclusive,
        shared,
        permits and [checked("a number of permits", it, int) for it in permits],
        value,
        milliseconds("wait", options.get("wait")),
        _optional("label", options.get("label"), str),
        milliseconds("at_least", options.get("at_least")),
        milliseconds("at_most", options.get("at_most")),
    ]
    is_reentrant = checked("reentrant", options.get("reentrant", False), bool)
    return LockRequest((*exclusive, *shared), args, is_reentrant)


class Transaction:
    """Steps that take effect together or not at all. A `version` of None matches any.

    guard.commit(Transaction().set("stock/42", "99").create("orders/order-", sequential=True))
    """

    def __init__(self) -> None:
        self._steps: list[list[Any]] = []

    def _add(self, action: str, path: str, *rest: object) -> Self:
        self._steps.append([action, checked("a path", path, str), *rest])
        return self

    def create(self, path: str, value: Data = b"", **options: Unpack[NodeOptions]) -> Self:
        _check_keys(options, NodeOptions)
        keys = ("parents", "sequential", "ephemeral", "container")
        flags = (checked(key, options.get(key, False), bool) for key in keys)
        return self._add(
            "create", path, data(value), *flags, milliseconds("ttl", options.get("ttl"))
        )

    def set(self, path: str, value: Data, version: int | None = None) -> Self:
        return self._add("set", path, data(value), _optional("version", version, int))

    def delete(self, path: str, version: int | None = None) -> Self:
        return self._add("delete", path, _optional("version", version, int))

    def check(self, path: str, version: int | None = None) -> Self:
        """Requires that the node exists."""
        return self._add("check", path, _optional("version", version, int))


def steps(transaction: Transaction) -> list[list[Any]]:
    return checked("a transaction", transaction, Transaction)._steps
