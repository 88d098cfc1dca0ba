"""Performs steps on a cluster, and gathers all that each one causes."""

from dataclasses import replace

from cluster import Cluster
from differential.steps import Connect, Disconnect, Outcome, Send, Step
from raw.connection import Closed, Connection, Frame
from raw.replies import Code, Greeting, Reply
from raw.requests import WRITES, Op, Request

# Anything else that a read causes turns up in the outcome of a later step.
_NEED_SETTLING = (*WRITES, Op.SET_WATCHES, Op.SET_WATCHES2)


class Driver:
    def __init__(self, cluster: Cluster) -> None:
        self._nodes = cluster.nodes
        self._connections: dict[int, Connection] = {}
        self._sessions: dict[int, Greeting] = {}
        self._newest_zxid = 0
        self._zxid_after_step: list[int] = []

    def close(self) -> None:
        for client in list(self._connections):
            self._disconnect(client)

    def perform(self, step: Step) -> Outcome:
        outcome: Outcome = {}
        match step:
            case Connect():
                outcome = {step.client: self._connect(step)}
            case Disconnect():
                self._disconnect(step.client)
            case Send():
                outcome = self._send(step.client, tuple(map(self._resolve, step.requests)))
        self._zxid_after_step.append(self._newest_zxid)
        return outcome

    def _resolve(self, request: Request) -> Request:
        return replace(request, since=self._zxid_after_step[request.since])

    def _connect(self, step: Connect) -> list[Frame]:
        connection = Connection(self._nodes[step.node % len(self._nodes)].connect())
        try:
            greeting = self._greet(connection, step)
        finally:
            self._disconnect(step.client)
            self._connections[step.client] = connection
        if isinstance(greeting, Greeting) and greeting.session:
            self._sessions[step.client] = greeting
            return [greeting, *self._settle([step.client])[step.client]]
        frames: list[Frame] = [greeting]
        if greeting != Closed():
            frames.append(connection.receive())
        self._disconnect(step.client)
        return frames

    def _greet(self, connection: Connection, step: Connect) -> Greeting | Closed:
        session, password, last_zxid = 0, bytes(16), 0
        if step.session == "ahead of the server":
            last_zxid = 1 << 62
        elif step.session != "new":
            _, session, password, _ = self._sessions[step.client]
        if step.session == "wrong password":
            password = bytes([password[0] ^ 1]) + password[1:]
        elif step.session == "unknown":
            session ^= 1 << 50
        return connection.greet(step.timeout, session, password, last_zxid, step.read_only)

    def _disconnect(self, client: int) -> None:
        if connection := self._connections.pop(client, None):
            connection.close()

    def _send(self, client: int, requests: tuple[Request, ...]) -> Outcome:
        frames = self._exchange(client, requests)
        replies = [frame for frame in frames if isinstance(frame, Reply)]
        self._newest_zxid = max([self._newest_zxid, *(reply.zxid for reply in replies)])
        if frames[-1] != Closed() and any(map(_ends_connection, replies)):
            frames.append(self._connections[client].receive())
        if frames[-1] == Closed():
            self._disconnect(client)
        outcome = {client: frames}
        if any(request.op in _NEED_SETTLING for request in requests):
            for receiver, late in self._settle(list(self._connections)).items():
                if late:
                    outcome.setdefault(receiver, []).extend(late)
        return outcome

    def _exchange(self, client: int, requests: tuple[Request, ...]) -> list[Frame]:
        self._connections[client].send(*requests)
        return self._connections[client].answers()

    def _settle(self, clients: list[int]) -> Outcome:
        """A sync brings a client's node up to date, and its reply follows all earlier events."""
        for client in clients:
            self._connections[client].send(Request(Op.SYNC, "/"))
        outcome = {client: self._connections[client].answers() for client in clients}
        for client, frames in outcome.items():
            if frames[-1] == Closed():
                self._disconnect(client)
            elif isinstance(frames[-1], Reply) and frames[-1].code == Code.OK:
                frames.pop()
        return outcome


def _ends_connection(reply: Reply) -> bool:
    return reply.op == Op.CLOSE_SESSION or reply.code in (Code.UNIMPLEMENTED, Code.AUTH_FAILED)
