"""Takes a lock from quorlock.proto alone, holds it, and releases it.

    pip install grpcio grpcio-tools
    python examples/python/lock.py 127.0.0.1:7181 orders/42 3

It keeps the rules of docs/protocol.md that make a lock safe. It does not resume
its session, so a broken connection ends it.
"""

import os
import queue
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

import grpc

sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
wire, services = grpc.protos_and_services("quorlock.proto")

TIMEOUT = 2.0


def now() -> float:
    """Counts the time spent suspended, as the cluster's clocks do."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Lock:
    """A session that makes one acquisition."""

    def __init__(self, endpoint: str, name: str) -> None:
        self.outgoing: queue.Queue[Any] = queue.Queue()
        self.incoming: queue.Queue[Any] = queue.Queue()
        self.renewals, self.valid_until = 0, 0.0
        self.sent_at: float | None = now()
        self.renew_at = 0.0
        self.token: int | None = None

        host, pid = socket.gethostname(), os.getpid()
        self.send(open=wire.Open(timeout_ms=int(TIMEOUT * 1000), host=host, pid=pid))
        self.stub = services.QuorlockStub(grpc.insecure_channel(endpoint))
        threading.Thread(target=self.read, daemon=True).start()
        while not self.valid_until:
            self.step()
        acquire = wire.Acquire(claims=[wire.Claim(path=name)], label="lock.py")
        self.send(requests=[wire.Request(number=1, acquire=acquire)])
        while self.token is None:
            self.step()

    def send(self, **fields: Any) -> None:
        self.outgoing.put(wire.ClientFrame(**fields))

    def read(self) -> None:
        try:
            for frame in self.stub.Session(iter(self.outgoing.get, None)):
                for message in frame.messages:
                    self.incoming.put(message)
        except grpc.RpcError as error:
            self.incoming.put(error)

    def step(self) -> None:
        """Renews the session, and takes one message. Exits if the lock is lost."""
        if self.sent_at is None and now() >= self.renew_at:
            self.renewals, self.sent_at = self.renewals + 1, now()
            self.send(keep_alive=self.renewals)
        try:
            message = self.incoming.get(timeout=0.05)
        except queue.Empty:
            message = wire.ServerMessage()
        if isinstance(message, grpc.RpcError):
            sys.exit(f"the connection failed: {message.details()}")
        # Before a renewal is counted, because a lock that has lapsed stays lost.
        if self.valid_until and now() >= self.valid_until:
            sys.exit("the session was not renewed in time")

        kind = message.WhichOneof("kind")
        if kind in ("welcome", "alive") and self.sent_at is not None:
            self.valid_until = self.sent_at + 0.95 * TIMEOUT
            self.renew_at, self.sent_at = self.sent_at + TIMEOUT / 5, None
        elif kind == "ended" or message.reply.HasField("refusal"):
            sys.exit(message.ended.message or message.reply.refusal.message)
        elif kind in ("reply", "update"):
            news = message.update if kind == "update" else message.reply.acquisition
            if news.phase == wire.PHASE_GRANTED:
                self.token = news.token
            elif news.phase != wire.PHASE_WAITING:
                sys.exit("the lock was revoked")

    def close(self) -> None:
        """Ends the session, which releases the lock."""
        self.send(requests=[wire.Request(number=2, close=wire.Empty())])
        while not self.incoming.get(timeout=TIMEOUT).HasField("ended"):
            pass
        self.outgoing.put(None)


def main(endpoint: str, name: str, seconds: str) -> None:
    lock = Lock(endpoint, name)
    print(f"holding {name} with token {lock.token}", flush=True)
    until = now() + float(seconds)
    while now() < until:
        lock.step()
    lock.close()
    print("released")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: lock.py ENDPOINT NAME SECONDS")
    main(*sys.argv[1:])
