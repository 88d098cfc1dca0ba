"""One socket to one server."""

import socket
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from raw import jute, replies
from raw.jute import MalformedError, Reader
from raw.replies import Event, Greeting, Reply
from raw.requests import Op, Request

_EVENT_XID = -1
_FIXED_XIDS = {Op.PING: -2, Op.AUTH: -4, Op.SET_WATCHES: -8, Op.SET_WATCHES2: -8}


@dataclass(frozen=True)
class Closed:
    """The server closed the connection."""


Frame = Reply | Event | Greeting | Closed


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connected
        self._input = connected.makefile("rb")
        self._xids = count(1)
        self._unanswered: deque[tuple[int, Op]] = deque()

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def greet(
        self,
        timeout: int,
        session: int = 0,
        password: bytes = bytes(16),
        last_zxid: int = 0,
        read_only: bool | None = False,
    ) -> Greeting | Closed:
        fields = [jute.int32(0), jute.int64(last_zxid), jute.int32(timeout), jute.int64(session)]
        fields += [jute.buffer(password), b"" if read_only is None else jute.boolean(read_only)]
        self._write([b"".join(fields)])
        if (reader := self._read()) is None:
            return Closed()
        greeting = replies.greeting(reader)
        reader.finish()
        return greeting

    def send(self, *requests: Request) -> None:
        """Sends all in one write, without waiting for any reply."""
        frames = []
        for request in requests:
            xid = _FIXED_XIDS.get(request.op) or next(self._xids)
            self._unanswered.append((xid, request.op))
            frames.append(jute.int32(xid) + jute.int32(request.op) + request.body())
        self._write(frames)

    def receive(self) -> Reply | Event | Closed:
        if (reader := self._read()) is None:
            return Closed()
        xid = reader.int32()
        frame: Reply | Event
        if xid == _EVENT_XID:
            frame = replies.event(reader)
        elif self._unanswered and xid == self._unanswered[0][0]:
            frame = replies.reply(self._unanswered.popleft()[1], reader)
        else:
            raise MalformedError(f"a reply with xid {xid} while {list(self._unanswered)} wait")
        reader.finish()
        return frame

    def answers(self) -> list[Frame]:
        """Everything up to the last reply that is due, or to the end of the connection."""
        frames: list[Frame] = []
        while self._unanswered and Closed() not in frames[-1:]:
            frames.append(self.receive())
        return frames

    def _write(self, frames: list[bytes]) -> None:
        # The next read reports a closed connection.
        with suppress(ConnectionError):
            self._socket.sendall(b"".join(map(jute.buffer, frames)))

    def _read(self) -> Reader | None:
        try:
            length = self._input.read(4)
            return Reader(self._input.read(Reader(length).int32())) if length else None
        except ConnectionError:
            return None
