"""All of a client and a guard that needs no waiting, and so is the same with asyncio and without."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import FrameType
from typing import Any, Generic, TypeVar, Unpack

from . import _errors, _requests
from ._engine import Engine
from ._records import Loss
from ._requests import Data, LockOptions, LockRequest, Settings

LockType = TypeVar("LockType")
GuardType = TypeVar("GuardType")


class BaseClient(ABC, Generic[LockType]):
    def __init__(self, endpoints: str | Iterable[str] | None, settings: Settings) -> None:
        self._connection = _requests.connection(endpoints, settings)
        # Its number in the engine of each process that has used it.
        self._ids: dict[Engine, int] = {}
        self._is_closed = False
        # Locks, so that those who first use it at the same time open one session.
        self._turns: dict[object, Any] = {}

    def _known_id(self, engine: Engine) -> int | None:
        if self._is_closed:
            raise _errors.Closed("the client is closed")
        return self._ids.get(engine)

    def _adopt(self, engine: Engine, call: int) -> int:
        """Two event loops may have connected at once, or the client was closed meanwhile."""
        if self._ids.setdefault(engine, call) != call or self._is_closed:
            engine.native.cancel(call)
        return self._ids[engine]

    @abstractmethod
    def _lock(self, request: LockRequest) -> LockType: ...

    def lock(self, name: str, **options: Unpack[LockOptions]) -> LockType:
        """A mutex, which is also the write side of a read/write lock."""
        return self._lock(_requests.lock(options, [name]))

    def read_lock(self, name: str, **options: Unpack[LockOptions]) -> LockType:
        """The read side. It waits for any writer that came earlier."""
        return self._lock(_requests.lock(options, shared=[name]))

    def semaphore(
        self, name: str, size: int, take: int = 1, **options: Unpack[LockOptions]
    ) -> LockType:
        """`take` of `size` permits. Every user must give the same size."""
        return self._lock(_requests.lock(options, [name], permits=(take, size)))

    def multi_lock(
        self, names: Iterable[str], shared: Iterable[str] = (), **options: Unpack[LockOptions]
    ) -> LockType:
        """All of the locks or none. Multi-locks cannot deadlock with one another."""
        return self._lock(_requests.lock(options, names, shared))

    def campaign(self, name: str, value: Data, **options: Unpack[LockOptions]) -> LockType:
        """A place in an election. Its guard leads, and observers see `value`."""
        return self._lock(_requests.lock(options, [name], value=_requests.data(value)))


class BaseGuard:
    token: int
    """The fencing token. Have the resource refuse a lower one than it has seen."""
    slots: tuple[int, ...]
    """Which of a semaphore's permits it holds, counted from 0."""
    names: tuple[str, ...]

    def __init__(self, engine: Engine, call: int, request: LockRequest, grant: list[Any]) -> None:
        self._engine, self._id, self._is_released = engine, call, False
        self.names, self.token, self.slots = request.names, grant[0], tuple(grant[1])

    def __repr__(self) -> str:
        return f"<Guard of {self.name!r}, token {self.token}, {self.loss or 'held'}>"

    def __reduce__(self) -> Any:
        raise TypeError("a guard belongs to its process, and cannot be copied; pass its token")

    @property
    def name(self) -> str:
        return self.names[0]

    def _own_loss(self) -> Loss | None:
        if self._engine.pid != os.getpid():
            return Loss.FORKED
        return Loss.RELEASED if self._is_released else None

    def _release_anyway(self) -> None:
        """Ctrl-C may have come before the release began. A second one does no harm."""
        self._engine.send("release", self._id)

    def _state(self) -> Any:
        loss = self._own_loss()
        return (loss, 0, None) if loss else self._engine.ask("state", self._id)

    @property
    def loss(self) -> Loss | None:
        """Why the lock is no longer held, or None. It reads a clock and makes no network call."""
        reason = self._state()[0]
        return Loss(reason) if reason else None

    @property
    def is_held(self) -> bool:
        return not self._state()[0]

    def check(self) -> None:
        """Raises `LockLost` unless the lock is held at this moment."""
        if loss := self._own_loss():
            cause = "it was released" if loss is Loss.RELEASED else "it is the parent process's"
            raise _errors.lost(loss, cause)
        self._engine.ask("check", self._id)

    @property
    def reserved_for(self) -> float:
        """For how many seconds nobody else can get the lock, even if the cluster falls silent."""
        return float(self._state()[1]) / 1000

    @property
    def hold_left(self) -> float | None:
        """The seconds that are left of the maximum hold, if there is one."""
        left = self._state()[2]
        return None if left is None else float(left) / 1000


class Entered(Generic[GuardType]):
    """The guards of the `with` blocks that one lock object is in, each with its block's frame.

    A thread or a task would not tell them apart: one can be in several generators, and end another's.
    """

    def __init__(self) -> None:
        self._all: list[tuple[FrameType, GuardType]] = []

    def add(self, block: FrameType, guard: GuardType) -> None:
        self._all.append((block, guard))

    def remove(self, block: FrameType) -> GuardType:
        all_ = self._all.copy()
        # An ExitStack enters in one frame, and leaves in another.
        own = [it for it in all_ if it[0] is block] or (all_ if len(all_) == 1 else [])
        if not own:
            raise RuntimeError("cannot tell which block has ended; make a lock object for each")
        self._all.remove(own[-1])
        return own[-1][1]
