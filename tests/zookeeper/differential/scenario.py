"""Random steps for a few clients, each chosen in the light of the answers so far."""

from dataclasses import dataclass, field
from random import Random
from typing import Literal

from differential.requests import RandomRequests
from differential.steps import Connect, Disconnect, Outcome, Send, Step
from raw.connection import Closed
from raw.replies import Greeting, Reply
from raw.requests import TYPES_OF_MODE, Op, Request, WatchMode, WatchType

CLIENTS = 4
# Too long to expire during a run. The last is above the limit.
_TIMEOUTS = [300_000, 456_789, 600_000, 2_000_000_000]
_SHORT_TIMEOUTS = [-1, 0, 1999, 2000, 2001]
_WEIGHTS = {
    Op.CREATE: 18,
    Op.DELETE: 9,
    Op.SET_DATA: 9,
    Op.SET_ACL: 4,
    Op.MULTI: 10,
    Op.EXISTS: 7,
    Op.GET_DATA: 7,
    Op.GET_CHILDREN: 4,
    Op.GET_CHILDREN2: 4,
    Op.GET_ACL: 4,
    Op.MULTI_READ: 2,
    Op.GET_EPHEMERALS: 2,
    Op.GET_ALL_CHILDREN_NUMBER: 2,
    Op.ADD_WATCH: 4,
    Op.CHECK_WATCHES: 3,
    Op.REMOVE_WATCHES: 3,
    Op.SYNC: 1,
    Op.WHO_AM_I: 1,
}
# Replies to these may overtake others, or they may end the connection, so none is pipelined.
_SOLITARY_WEIGHTS = {
    Op.AUTH: 8,
    Op.SET_WATCHES: 2,
    Op.CLOSE_SESSION: 2,
    Op.PING: 1,
    Op.RECONFIG: 1,
    Op.CHECK: 1,
    Op.UNASSIGNED: 1,
}


@dataclass
class _Client:
    state: Literal["new", "connected", "away", "ended"] = "new"
    timeout: int = 0
    left_at: int = 0
    catching_up: bool = False
    # The mode last asked for on each path, where None is a one-shot watch.
    watches: dict[str, WatchMode | None] = field(default_factory=dict)


class Scenario:
    def __init__(self, seed: int, mix_watch_modes: bool) -> None:
        self._random = Random(seed)
        self._requests = RandomRequests(self._random)
        self._chance = self._requests.chance
        self._mix_watch_modes = mix_watch_modes
        self._clients = [_Client() for _ in range(CLIENTS)]
        self._steps_done = 0

    def next_step(self) -> Step:
        number = self._random.randrange(CLIENTS)
        client = self._clients[number]
        if client.state == "away" and self._chance(0.7):
            # Stay away for a while, so that there is something to catch up on.
            return self.next_step()
        if client.state != "connected" or self._chance(0.005):
            return self._connect(number, client)
        if client.timeout in _SHORT_TIMEOUTS or self._chance(0.015):
            return Disconnect(number)
        if client.catching_up:
            client.catching_up = False
            return Send(number, (self._set_watches(client, client.left_at),))
        if self._chance(0.08):
            return Send(number, (self._solitary_request(client),))
        count = self._random.randint(2, 6) if self._chance(0.12) else 1
        requests = [self._request(client)]
        # ZooKeeper may check a write that is pipelined behind a setACL against the old ACL.
        while len(requests) < count and requests[-1].op != Op.SET_ACL:
            requests.append(self._request(client))
        return Send(number, tuple(requests))

    def learn(self, step: Step, outcome: Outcome) -> None:
        client, frames = self._clients[step.client], outcome.get(step.client, [])
        if isinstance(step, Connect):
            if isinstance(frames[0], Greeting) and frames[0].session:
                client.state, client.timeout = "connected", step.timeout
                client.catching_up = step.session == "resumed"
        elif isinstance(step, Disconnect) or Closed() in frames:
            client.state, client.left_at = "away", self._steps_done
        if isinstance(step, Send):
            replies = [frame for frame in frames if isinstance(frame, Reply)]
            for request, reply in zip(step.requests, replies, strict=False):
                self._requests.learn(request, reply)
                if request.op == Op.CLOSE_SESSION:
                    client.state = "ended"
        self._steps_done += 1

    def _connect(self, number: int, client: _Client) -> Step:
        node, read_only = self._random.randrange(3), self._random.choice([None, False, True])
        if client.timeout in _SHORT_TIMEOUTS and client.state != "new":
            # Such a session only shows the timeout that it got. It may expire at any moment.
            if client.state == "connected":
                return Disconnect(number)
            client.state = "new"
        if client.state == "new" or (client.state == "ended" and self._chance(0.6)):
            client.watches.clear()
            timeout = self._random.choice(_SHORT_TIMEOUTS if self._chance(0.2) else _TIMEOUTS)
            return Connect(number, node, "new", timeout, read_only)
        step = Connect(number, node, "resumed", client.timeout, read_only)
        if client.state == "away" and self._chance(0.25):
            return self._random.choice(
                [
                    Connect(number, node, "wrong password", client.timeout, read_only),
                    Connect(number, node, "unknown", client.timeout, read_only),
                    Connect(number, node, "ahead of the server", client.timeout, read_only),
                ]
            )
        return step

    def _pick(self, weights: dict[Op, int]) -> Op:
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _may_watch(self, client: _Client, path: str, mode: WatchMode | None) -> bool:
        if not path:
            # ZooKeeper 3.8 sets a watch on the empty path, and then cannot find it.
            return False
        return client.watches.setdefault(path, mode) == mode or self._mix_watch_modes

    def _request(self, client: _Client) -> Request:
        op, path = self._pick(_WEIGHTS), self._requests.path()
        match op:
            case Op.CREATE:
                return self._requests.create()
            case Op.DELETE | Op.SET_DATA | Op.SET_ACL:
                return self._requests.versioned(op)
            case Op.MULTI:
                return self._requests.multi()
            case Op.MULTI_READ:
                return self._requests.multi_read()
            case Op.GET_EPHEMERALS:
                return self._requests.get_ephemerals()
            case Op.EXISTS | Op.GET_DATA | Op.GET_CHILDREN | Op.GET_CHILDREN2:
                watch = self._chance(0.6) and self._may_watch(client, path, None)
                return Request(op, path, watch=watch)
            case Op.GET_ALL_CHILDREN_NUMBER if not path:
                # ZooKeeper counts the root as a child of the empty path.
                return self._request(client)
            case Op.SYNC if max(path, default="") > "\uffff":
                # ZooKeeper echoes such a path as surrogates, which are not UTF-8.
                return self._request(client)
            case Op.ADD_WATCH:
                if self._chance(0.04):
                    return Request(op, path, kind=self._random.choice([-1, 2]))
                mode = self._random.choice(list(WatchMode))
                if not self._may_watch(client, path, mode):
                    return self._request(client)
                return Request(op, path, kind=mode)
            case Op.CHECK_WATCHES | Op.REMOVE_WATCHES:
                if client.watches and self._chance(0.85):
                    path = self._random.choice(list(client.watches)[-6:])
                if not path.startswith("/"):
                    # ZooKeeper throws while it looks for such a path's parents.
                    return self._request(client)
                kinds: list[int] = [0, 6] if self._chance(0.04) else list(WatchType)
                if path in client.watches and self._chance(0.5):
                    kinds = list(TYPES_OF_MODE[client.watches[path]])
                return Request(op, path, kind=self._random.choice(kinds))
        return Request(op, path)

    def _solitary_request(self, client: _Client) -> Request:
        match op := self._pick(_SOLITARY_WEIGHTS):
            case Op.AUTH:
                return self._requests.auth()
            case Op.SET_WATCHES:
                return self._set_watches(client, max(0, self._steps_done - 30))
            case Op.CHECK:
                return self._requests.versioned(op)
            case Op.RECONFIG:
                return Request(op, leaving="3")
        return Request(op)

    def _set_watches(self, client: _Client, earliest_step: int) -> Request:
        modes = [None, None, None, *(WatchMode if self._chance(0.6) else [])]
        watches = []
        for mode in modes:
            paths = [self._requests.valid_path() for _ in range(self._random.randint(0, 3))]
            watches.append(tuple(path for path in paths if self._may_watch(client, path, mode)))
        op = Op.SET_WATCHES if len(modes) == 3 else Op.SET_WATCHES2
        since = self._random.randrange(earliest_step, self._steps_done)
        return Request(op, since=since, watches=tuple(watches))
