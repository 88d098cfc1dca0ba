"""Where ZooKeeper 3.8.0 and 3.9 differ, and a driver that gets 3.9's answers out of 3.8.0.

No answer is excused from the comparison: the expected one is worked out instead.
"""

from collections import Counter
from dataclasses import replace
from enum import Enum

from cluster import Cluster
from differential.driver import Driver
from differential.steps import Outcome
from processes import now_ms
from raw.connection import Frame
from raw.replies import Code, Event, Reply, Stat
from raw.requests import TYPES_OF_MODE, WRITES, Flags, Op, Request, WatchMode, WatchType


class Difference(Enum):
    EVENT_ZXID = "An event carries its change's zxid in 3.9, and -1 in 3.8."
    EXISTS_NEEDS_READ = "exists needs READ on the node from 3.8.4 and 3.9.2, and nothing before."
    CREATE2_IN_MULTI = "In a multi, 3.8.0 answers a create2 as a create, without the Stat."
    UNDECODABLE_CREATE = (
        "3.9.5 refuses a whole multi with -5 if a create, create2 or createContainer in it has"
        " unknown flags or a null ACL. 3.8.0 fails only that step."
    )
    CHECK_WATCHES = (
        "In 3.8.0, checkWatches succeeds if any connection watches the path. In 3.9 it looks only"
        " at the caller's watches, as removeWatches does in both."
    )
    LONE_CHECK = (
        "3.9.5 treats a check outside a multi as an unknown opcode. 3.8.0 runs it, and never"
        " answers one that succeeds."
    )
    WATCH_TYPES = (
        "3.9 adds types 4 and 5 to checkWatches and removeWatches, for persistent and recursive"
        " watches, and narrows types 1 and 2 to one-shot watches."
    )
    WATCH_MODES = (
        "3.8 keeps one watch mode for a connection and a path, and 3.9 keeps all. That cannot be"
        " worked out, so a scenario for 3.8 mixes no modes, and test_watch_modes.py does."
    )


def _undecodable(step: Request) -> bool:
    plain_create = step.op in (Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER)
    return plain_create and (step.flags not in list(Flags) or step.acl is None)


class Modernised(Driver):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.applied: Counter[Difference] = Counter()
        self._modes: dict[tuple[int, str | None], WatchMode] = {}

    def _disconnect(self, client: int) -> None:
        super()._disconnect(client)
        self._modes = {key: mode for key, mode in self._modes.items() if key[0] != client}

    def _send(self, client: int, requests: tuple[Request, ...]) -> Outcome:
        """One request at a time, which shows the change that each event belongs to."""
        outcome: Outcome = {}
        for request in requests:
            for receiver, frames in super()._send(client, (request,)).items():
                outcome.setdefault(receiver, []).extend(
                    self._dated(frame) if request.op in WRITES else frame for frame in frames
                )
        return outcome

    def _dated(self, frame: Frame) -> Frame:
        if not isinstance(frame, Event):
            return frame
        self.applied[Difference.EVENT_ZXID] += 1
        return replace(frame, zxid=self._newest_zxid)

    def _exchange(self, client: int, requests: tuple[Request, ...]) -> list[Frame]:
        (request,) = requests
        self._note_modes(client, request)
        if request.op == Op.EXISTS and self._unreadable(client, request.path):
            self.applied[Difference.EXISTS_NEEDS_READ] += 1
            return [Reply(request.op, Code.NOT_PERMITTED, zxid=self._newest_zxid)]
        if request.op in (Op.CHECK_WATCHES, Op.REMOVE_WATCHES):
            return [self._by_watch_type(client, request)]
        if request.op == Op.CHECK:
            self.applied[Difference.LONE_CHECK] += 1
            return [replace(self._ask(client, Request(Op.UNASSIGNED)), op=Op.CHECK)]
        if request.op == Op.MULTI and any(map(_undecodable, request.steps)):
            self.applied[Difference.UNDECODABLE_CREATE] += 1
            return [Reply(request.op, Code.MARSHALLING, zxid=self._newest_zxid)]
        *events, last = super()._exchange(client, requests)
        if request.op == Op.MULTI and isinstance(last, Reply):
            last = self._with_stats(client, request, last)
        return [*events, last]

    def _ask(self, client: int, request: Request) -> Reply:
        (reply,) = super()._exchange(client, (request,))
        assert isinstance(reply, Reply)
        return reply

    def _unreadable(self, client: int, path: str | None) -> bool:
        return self._ask(client, Request(Op.GET_DATA, path)).code == Code.NOT_PERMITTED

    def _note_modes(self, client: int, request: Request) -> None:
        if request.op == Op.ADD_WATCH and request.kind in list(WatchMode):
            self._modes[client, request.path] = WatchMode(request.kind)
        for mode, paths in zip(WatchMode, request.watches[3:], strict=False):
            self._modes.update({(client, path): mode for path in paths})

    def _by_watch_type(self, client: int, request: Request) -> Reply:
        mode = self._modes.get((client, request.path))
        if request.kind in list(WatchType) and request.kind != WatchType.ANY:
            if mode is not None or request.kind not in TYPES_OF_MODE[None]:
                self.applied[Difference.WATCH_TYPES] += 1
            if request.kind not in TYPES_OF_MODE[mode]:
                return Reply(request.op, Code.NO_WATCH, zxid=self._newest_zxid)
            if mode is not None:
                request = replace(request, kind=WatchType.ANY)
        reply = self._ask(client, request)
        if (reply.op, reply.code) == (Op.CHECK_WATCHES, Code.OK):
            kinds = TYPES_OF_MODE[None] if request.kind == WatchType.ANY else [request.kind]
            if not any(self._watches(client, request.path, kind, mode) for kind in kinds):
                self.applied[Difference.CHECK_WATCHES] += 1
                return replace(reply, code=Code.NO_WATCH)
        return reply

    def _watches(self, client: int, path: str | None, kind: int, mode: WatchMode | None) -> bool:
        """Finds out by removing the watch, and then puts it back."""
        removal = Request(Op.REMOVE_WATCHES, path, kind=kind if mode is None else WatchType.ANY)
        if self._ask(client, removal).code != Code.OK:
            return False
        if mode is not None:
            self._ask(client, Request(Op.ADD_WATCH, path, kind=mode))
        elif kind == WatchType.DATA:
            self._ask(client, Request(Op.EXISTS, path, watch=True))
        else:
            # Unlike getChildren, this needs no permission.
            watches = ((), (), (path or "",))
            self._ask(client, Request(Op.SET_WATCHES, since=self._newest_zxid, watches=watches))
        return True

    def _with_stats(self, client: int, multi: Request, reply: Reply) -> Reply:
        results = list(reply.body)
        for at, (step, result) in enumerate(zip(multi.steps, reply.body, strict=False)):
            if (step.op, result.op) == (Op.CREATE2, Op.CREATE):
                self.applied[Difference.CREATE2_IN_MULTI] += 1
                stat = self._new_stat(client, step, reply)
                results[at] = Reply(Op.CREATE2, Code.OK, (*result.body, stat))
        return replace(reply, body=tuple(results))

    def _new_stat(self, client: int, create: Request, multi: Reply) -> Stat:
        ephemeral = create.flags in (Flags.EPHEMERAL, Flags.EPHEMERAL_SEQUENTIAL)
        owner = self._sessions[client].session if ephemeral else 0
        zxid, ms = multi.zxid, self._time_of(client, multi)
        return Stat(zxid, zxid, ms, ms, 0, 0, 0, owner, len(create.data or b""), 0, zxid)

    def _time_of(self, client: int, multi: Reply) -> int:
        for result in multi.body:
            if result.op == Op.CREATE:
                result = self._ask(client, Request(Op.EXISTS, result.body[0]))
            if result.body:
                return int(result.body[-1].mtime)
        # The multi deleted all that it made, so no Stat can contradict this.
        return now_ms()
