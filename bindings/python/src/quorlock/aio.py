"""The client for asyncio.

    async with quorlock.aio.connect("10.0.0.1,10.0.0.2,10.0.0.3") as client:
        async with client.lock("orders/42", wait=5) as guard:
            await settle(order, guard.token)

Losing the lock cancels the block, which then raises `LockLost`.
"""

import asyncio
import functools
import inspect
import sys
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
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

__all__ = ["Client", "Guard", "Lock", "connect"]

_owners = weakref.WeakKeyDictionary[asyncio.Task[Any], int]()


def _this_task() -> asyncio.Task[Any]:
    if task := asyncio.current_task():
        return task
    raise RuntimeError("a lock must be used inside a task")


class Guard(BaseGuard):
    """A held lock. It stays held until it is released, its client is closed or the process exits.

    In an `async with`, a loss cancels the block. To finish the work whatever happens, call `release`
    in a `finally` instead.
    """

    _watch = 0
    _has_cancelled = False

    async def __aenter__(self) -> Self:
        if not self.is_held:
            await self.release()
            self.check()
        self._task = _this_task()
        self._earlier_cancels = self._task.cancelling()
        # A block can be cancelled only while it waits, so the watch need not hold up its start.
        self._watch_start = self._task.get_loop().call_soon(self._watch_for_loss)
        return self

    def _watch_for_loss(self) -> None:
        self._watch = new_id()
        self._engine.mailbox().start(self._watch, "lost", [self._id], self._cancel_block)

    def _cancel_block(self, _: object) -> None:
        if not self._is_released:
            self._has_cancelled = self._task.cancel()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._watch_start.cancel()
        if self._watch:
            self._engine.mailbox().cancel(self._watch)
        # As asyncio.timeout() does: only a cancellation of its own becomes an error.
        is_ours = self._has_cancelled and self._task.uncancel() <= self._earlier_cancels
        try:
            await self.release()
        except LockLost:
            if kind is None or (is_ours and issubclass(kind, asyncio.CancelledError)):
                raise

    async def _run(self, name: str, *args: object) -> Any:
        self.check()
        return await self._engine.run_async(name, self._id, *args)

    async def release(self) -> None:
        """Raises `LockLost` if the lock was lost before. A second call does nothing."""
        if not self._own_loss():
            try:
                self._is_released = True
                await self._engine.run_async("release", self._id)
            except BaseException:
                self._release_anyway()
                raise

    async def extend(self, time: Time) -> None:
        """Moves the end of the maximum hold to this long from now. It never shortens the hold."""
        await self._run("extend", milliseconds("time", time))

    async def downgrade(self) -> None:
        """Turns a write lock into a read lock, in place. Whatever comes of it, write no more."""
        await self._run("downgrade")

    async def commit(self, transaction: Transaction) -> list[Applied]:
        """Commits only if the cluster still has this lock granted."""
        return _records.applied(await self._run("commit_guarded", steps(transaction)))

    async def lost(self) -> Loss:
        """Waits for the lock to be lost or released."""
        return self.loss or Loss(await self._engine.run_async("lost", self._id))


class Lock:
    """A lock that is yet to be taken: by `async with`, by `acquire`, or at each call of a decorated function."""

    def __init__(self, client: "Client", request: LockRequest) -> None:
        self._client, self._request = client, request
        self._entered: Entered[Guard] = Entered()

    def acquire(self) -> Coroutine[Any, Any, Guard]:
        """Waits in turn. Cancelling the task leaves the queue."""
        # The caller is the owner, and not a task that `wait_for` may make.
        is_reentrant = self._request.is_reentrant
        return self._acquire(_owners.setdefault(_this_task(), new_id()) if is_reentrant else None)

    async def _acquire(self, owner: int | None) -> Guard:
        engine, call, request = current(), new_id(), self._request
        client = await self._client._id(engine)
        grant = await engine.run_async("acquire", client, *request.args, owner, call=call)
        return Guard(engine, call, request, grant)

    async def __aenter__(self) -> Guard:
        block = sys._getframe(1)
        guard = await (await self.acquire()).__aenter__()
        self._entered.add(block, guard)
        return guard

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._entered.remove(sys._getframe(1)).__aexit__(kind)

    def __call__(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        if not inspect.iscoroutinefunction(function):
            raise TypeError("an asyncio lock decorates only an `async def` that does not yield")

        @functools.wraps(function)
        async def locked(*args: P.args, **keywords: P.kwargs) -> T:
            async with await self.acquire():
                result: T = await function(*args, **keywords)
                return result

        return locked


class Client(BaseClient[Lock]):
    """One session, for any number of tasks. It opens when it is awaited, entered or first used."""

    async def __aenter__(self) -> Self:
        await self._id(current())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def _lock(self, request: LockRequest) -> Lock:
        return Lock(self, request)

    async def _id(self, engine: Engine) -> int:
        if known := self._known_id(engine):
            return known
        async with self._turns.setdefault(engine.mailbox(), asyncio.Lock()):
            if known := self._known_id(engine):
                return known
            await engine.run_async("connect", *self._connection, call=(call := new_id()))
            return self._adopt(engine, call)

    async def _at(self, path: str, name: str, *args: object) -> Any:
        engine = current()
        return await engine.run_async(
            name, await self._id(engine), checked("a path", path, str), *args
        )

    async def close(self) -> None:
        """Ends the session. Its guards turn invalid, and then its locks are released."""
        engine, self._is_closed = current(), True
        if engine in self._ids:
            await engine.run_async("close", self._ids[engine])

    async def holders(self, name: str) -> list[Holder]:
        return [_records.holder(it) for it in await self._at(name, "holders")]

    async def evict(self, name: str, token: int, reason: str = "") -> None:
        """Takes the lock from the holder that has `token`. It moves once that one has stopped."""
        await self._at(name, "evict", checked("token", token, int), checked("reason", reason, str))

    async def leader(self, election: str) -> Holder | None:
        return next(iter(await self.holders(election)), None)

    async def observe(self, election: str) -> AsyncIterator[Holder | None]:
        """The present leader, and then each change. It may skip one that led only for a moment."""
        known = None
        while True:
            fields = await self._at(election, "next_leader", known)
            leader = _records.holder(fields) if fields else None
            known = leader.token if leader else 0
            yield leader

    async def get(self, path: str) -> Znode:
        """A missing node raises `Refused`, with the code "no_node"."""
        return _records.znode(await self._at(path, "get"))

    async def exists(self, path: str) -> Stat | None:
        fields = await self._at(path, "exists")
        return _records.stat(fields) if fields else None

    async def children(self, path: str) -> list[str]:
        return list(await self._at(path, "children"))

    async def commit(self, transaction: Transaction) -> list[Applied]:
        engine = current()
        return _records.applied(
            await engine.run_async("commit", await self._id(engine), steps(transaction))
        )

    async def create(self, path: str, value: Data = b"", **options: Unpack[NodeOptions]) -> Applied:
        return (await self.commit(Transaction().create(path, value, **options)))[0]

    async def set(self, path: str, value: Data, version: int | None = None) -> Stat:
        """With a `version`, it raises `Refused` ("bad_version") if the node is at another."""
        return (await self.commit(Transaction().set(path, value, version)))[0].stat

    async def delete(self, path: str, version: int | None = None) -> None:
        await self.commit(Transaction().delete(path, version))


def connect(endpoints: str | Iterable[str] | None = None, **settings: Unpack[Settings]) -> Client:
    """As `quorlock.connect`. Await the result, or use it in an `async with`."""
    return Client(endpoints, settings)
