"""This process's engine, and the two ways to wait for its calls."""

import asyncio
import logging
import os
import select
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from . import _native
from ._errors import result_of
from ._requests import checked

_LEVELS = {"warn": logging.WARNING, "info": logging.INFO, "debug": logging.DEBUG}

# poll() takes no longer timeout.
_LONGEST_POLL_SECONDS = 86_400


class _Mailbox:
    """The calls that one event loop waits for."""

    def __init__(self, engine: _native.Engine, loop: asyncio.AbstractEventLoop) -> None:
        self._engine = engine
        self._bell = _native.Bell()
        self._listeners: dict[int, Callable[[list[Any]], object]] = {}
        loop.add_reader(self._bell.fileno(), self._deliver)

    def start(
        self, call: int, name: str, args: list[Any], listener: Callable[[list[Any]], object]
    ) -> None:
        self._listeners[call] = listener
        self._engine.start(call, name, args, self._bell)

    def cancel(self, call: int) -> None:
        self._listeners.pop(call, None)
        self._engine.cancel(call)

    def _deliver(self) -> None:
        for call in self._bell.finished():
            if (listener := self._listeners.pop(call, None)) and (
                outcome := self._engine.take(call)
            ):
                listener(outcome)


class Engine:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.native = _native.Engine()
        self._idle_bells: list[_native.Bell] = []
        self._mailboxes = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Mailbox]()
        threading.Thread(target=self._forward_log, name="quorlock-log", daemon=True).start()

    def _forward_log(self) -> None:
        while True:
            level, text = self.run("next_log_line")
            logging.getLogger("quorlock").log(_LEVELS[level], "%s", text)

    def ask(self, name: str, *args: object) -> Any:
        return result_of(self.native.ask(name, [*args]))

    def send(self, name: str, *args: object) -> None:
        """For a call that runs to its end, and whose outcome nobody wants."""
        self.native.start(call := _native.new_id(), name, [*args], None)
        self.native.cancel(call)

    def run(self, name: str, *args: object, call: int = 0, timeout: float | None = None) -> Any:
        """Returns None if the timeout runs out. An exception, such as Ctrl-C's, cancels the call."""
        call = call or _native.new_id()
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            bell = self._idle_bells.pop()
        except IndexError:
            bell = _native.Bell()
        try:
            self.native.start(call, name, [*args], bell)
            readable = select.poll()
            readable.register(bell.fileno(), select.POLLIN)
            while (left := deadline - time.monotonic()) > 0:
                readable.poll(1000 * min(left, _LONGEST_POLL_SECONDS))
                bell.finished()
                if outcome := self.native.take(call):
                    return result_of(outcome)
            self.native.cancel(call)
        except BaseException:
            self.native.cancel(call)
            raise
        finally:
            self._idle_bells.append(bell)

    def mailbox(self) -> _Mailbox:
        loop = asyncio.get_running_loop()
        return self._mailboxes.get(loop) or self._mailboxes.setdefault(
            loop, _Mailbox(self.native, loop)
        )

    async def run_async(self, name: str, *args: object, call: int = 0) -> Any:
        call, mailbox = call or _native.new_id(), self.mailbox()
        outcome: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()

        def settle(value: list[Any]) -> None:
            if not outcome.done():
                outcome.set_result(value)

        try:
            mailbox.start(call, name, [*args], settle)
            return result_of(await outcome)
        except BaseException:
            mailbox.cancel(call)
            raise


_engine: Engine | None = None
# By the pid, since a fork can leave a lock taken for ever.
_starting: "dict[int, threading.Lock]" = {}


def current() -> Engine:
    """A forked child gets one of its own, which knows nothing of its parent's clients and guards."""
    global _engine
    pid = os.getpid()
    if _engine is None or _engine.pid != pid:
        with _starting.setdefault(pid, threading.Lock()):
            if _engine is None or _engine.pid != pid:
                _engine = Engine()
    return _engine


def escape(text: str) -> str:
    """One level of a name for any text: `client.lock("users/" + quorlock.escape(email))`."""
    return str(current().ask("escape", checked("the text", text, str)))
