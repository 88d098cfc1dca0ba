"""The client for threads."""

import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, Self, TypeVar, Unpack

from . import _records
from ._engine import Engine, current
from ._errors import LockLost
from ._native import new_id
from ._records import Applied, Holder, Loss, Stat, Znode
from ._requests import (
    Data,
    LockRequest,
    NodeOptions,
    Settings,
    Time,
    Transaction,
    checked,
    milliseconds,
    steps,
)
from ._shared import BaseClient, BaseGuard, Entered

P = ParamSpec("P")
T = TypeVar("T")

_thread = threading.local()
_greenlets = weakref.WeakKeyDictionary[Any, int]()


def _this_thread() -> int:
    """Unlike a thread's own id, it is never used again. Under gevent, each greenlet has its own."""
    if (greenlet := sys.modules.get("greenlet")) and greenlet.getcurrent().parent is not None:
        return _greenlets.setdefault(greenlet.getcurrent(), new_id())
    return int(vars(_thread).setdefault("owner", new_id()))


class Guard(BaseGuard):
    """A held lock. It stays held until it is released, its client is closed or the process exits."""

    def __enter__(self) -> Self:
        if not self.is_held:
            self.release()
            self.check()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.release()
        except LockLost:
            if kind is None:
                raise

    def _run(self, name: str, *args: object) -> Any:
        self.check()
        return self._engine.run(name, self._id, *args)

    def release(self) -> None:
        """Raises `LockLost` if the lock was lost before. A second call does nothing."""
        if not self._own_loss():
            try:
                self._is_released = True
                self._engine.run("release", self._id)
            except BaseException:
                self._release_anyway()
                raise

    def extend(self, time: Time) -> None:
        """Moves the end of the maximum hold to this long from now. It never shortens the hold."""
        self._run("extend", milliseconds("time", time))

    def downgrade(self) -> None:
        """Turns a write lock into a read lock, in place. Whatever comes of it, write no more."""
        self._run("downgrade")

    def commit(self, transaction: Transaction) -> list[Applied]:
        """Commits only if the cluster still has this lock granted."""
        return _records.applied(self._run("commit_guarded", steps(transaction)))

    def wait_lost(self, timeout: Time | None = None) -> Loss | None:
        """Waits for the lock to be lost or released. None says that it is still held."""
        limit_ms = milliseconds("timeout", timeout)
        if self.is_held:
            self._engine.run(
                "lost", self._id, timeout=None if limit_ms is None else limit_ms / 1000
            )
        return self.loss


class Lock:
    """A lock that is yet to be taken: by `with`, by `acquire`, or at each call of a decorated function.

    A block or a function that has lost its lock meanwhile raises `LockLost` at its end.
    """

    def __init__(self, client: "Client", request: LockRequest) -> None:
        self._client, self._request = client, request
        self._entered: Entered[Guard] = Entered()

    def acquire(self) -> Guard:
        """Waits in turn. Ctrl-C leaves the queue."""
        return self._acquire(lambda _: None)

    def _acquire(self, note: Callable[[Guard], None]) -> Guard:
        engine, call, request = current(), new_id(), self._request
        owner = _this_thread() if request.is_reentrant else None
        try:
            grant = engine.run("acquire", self._client._id(engine), *request.args, owner, call=call)
            guard = Guard(engine, call, request, grant)
            note(guard)
            return guard
        except BaseException:
            engine.native.cancel(call)
            raise

    def __enter__(self) -> Guard:
        return self._acquire(functools.partial(self._entered.add, sys._getframe(1)))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._entered.remove(sys._getframe(1)).__exit__(kind)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        lazy = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if any(is_lazy(it) for is_lazy in lazy for it in (function, inspect.unwrap(function))):
            raise TypeError(
                "its body would run after the release; use `with` inside it, or quorlock.aio"
            )

        @functools.wraps(function)
        def locked(*args: P.args, **keywords: P.kwargs) -> T:
            with self.acquire():
                return function(*args, **keywords)

        return locked


class Client(BaseClient[Lock]):
    """One session, for any number of threads. A forked child opens its own when it first uses this."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _lock(self, request: LockRequest) -> Lock:
        return Lock(self, request)

    def _id(self, engine: Engine) -> int:
        if known := self._known_id(engine):
            return known
        with self._turns.setdefault(engine, threading.Lock()):
            if known := self._known_id(engine):
                return known
            engine.run("connect", *self._connection, call=(call := new_id()))
            return self._adopt(engine, call)

    def _at(self, path: str, name: str, *args: object) -> Any:
        engine = current()
        return engine.run(name, self._id(engine), checked("a path", path, str), *args)

    def close(self) -> None:
        """Ends the session. Its guards turn invalid, and then its locks are released."""
        engine, self._is_closed = current(), True
        if engine in self._ids:
            engine.run("close", self._ids[engine])

    def holders(self, name: str) -> list[Holder]:
        return [_records.holder(it) for it in self._at(name, "holders")]

    def evict(self, name: str, token: int, reason: str = "") -> None:
        """Takes the lock from the holder that has `token`. It moves once that one has stopped."""
        self._at(name, "evict", checked("token", token, int), checked("reason", reason, str))

    def leader(self, election: str) -> Holder | None:
        return next(iter(self.holders(election)), None)

    def observe(self, election: str) -> Iterator[Holder | None]:
        """The present leader, and then each change. It may skip one that led only for a moment."""
        known = None
        while True:
            fields = self._at(election, "next_leader", known)
            leader = _records.holder(fields) if fields else None
            known = leader.token if leader else 0
            yield leader

    def get(self, path: str) -> Znode:
        """A missing node raises `Refused`, with the code "no_node"."""
        return _records.znode(self._at(path, "get"))

    def exists(self, path: str) -> Stat | None:
        fields = self._at(path, "exists")
        return _records.stat(fields) if fields else None

    def children(self, path: str) -> list[str]:
        return list(self._at(path, "children"))

    def commit(self, transaction: Transaction) -> list[Applied]:
        engine = current()
        return _records.applied(engine.run("commit", self._id(engine), steps(transaction)))

    def create(self, path: str, value: Data = b"", **options: Unpack[NodeOptions]) -> Applied:
        return self.commit(Transaction().create(path, value, **options))[0]

    def set(self, path: str, value: Data, version: int | None = None) -> Stat:
        """With a `version`, it raises `Refused` ("bad_version") if the node is at another."""
        return self.commit(Transaction().set(path, value, version))[0].stat

    def delete(self, path: str, version: int | None = None) -> None:
        self.commit(Transaction().delete(path, version))


def connect(endpoints: str | Iterable[str] | None = None, **settings: Unpack[Settings]) -> Client:
    """Opens a session. `endpoints` lists some or all nodes, and comes from QUORLOCK_ENDPOINTS by default."""
    client = Client(endpoints, settings)
    client._id(current())
    return client
