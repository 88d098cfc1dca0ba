"""Random requests, aimed at a small tree so that they collide."""

import hashlib
from base64 import b64encode
from collections.abc import Sequence
from random import Random
from typing import TypeVar

from raw.replies import Code, Reply, Stat
from raw.requests import ALL, CREATES, OPEN, Acl, Flags, Op, Request

T = TypeVar("T")

CREDENTIALS = [b"ann:secret", b"bob:hunter2", b"ann:wrong", b"nameless"]
BUILT_IN = ["/", "/zookeeper", "/zookeeper/quota", "/zookeeper/config"]
_NAMES = ["a", "a", "b", "b", "c", "ab", "é .x", "..."]
# Not null, which throws inside ZooKeeper and can leave it sending a malformed reply.
_BAD_PATHS = ["", "a", "a/b", "//", "//a", "/.", "/.."]
_BAD_ENDINGS = ["/", "//", "//a", "/.", "/..", "/./a", "/../a", "/\0", "\0/a"]
_BAD_ENDINGS += [f"/x{character}" for character in "\x01\x1f\x7f\x9f\ue000\uf8ff\ufff0\U0001f512"]
# An hour or more, so that no node lapses during a run.
_TTLS = [3_600_000, (1 << 40) - 1]
_BAD_TTLS = [0, -1, 1 << 40]
_FLAGS = {
    Op.CREATE: [Flags(flags) for flags in (0, 0, 0, 1, 2, 3)],
    Op.CREATE2: [Flags(flags) for flags in (0, 0, 0, 1, 2, 3)],
    Op.CREATE_CONTAINER: [Flags.CONTAINER],
    Op.CREATE_TTL: [Flags.TTL, Flags.TTL_SEQUENTIAL],
}


def _digest(credentials: bytes) -> str:
    user = credentials.partition(b":")[0]
    return (user + b":" + b64encode(hashlib.sha1(credentials).digest())).decode()


_IDS: list[tuple[str | None, str | None]] = [
    *[("world", "anyone")] * 4,
    *(("digest", _digest(credentials)) for credentials in CREDENTIALS[:2]),
    *(("auth", id) for id in ["", None, "ignored"]),
    *(("ip", id) for id in ["127.0.0.1", "127.0.0.0/8", "127.0.0.2/31", "127.9.9.9", "0.0.0.0/0"]),
]
_BAD_IDS: list[tuple[str | None, str | None]] = [
    *(("world", id) for id in ["someone", ""]),
    *(("digest", id) for id in ["ann", "ann:", "a:b:c", ""]),
    *(("ip", id) for id in ["localhost", "127.0.0", "127.0.0.256", "127.0.0.1/33", "127.0.0.1/"]),
    ("nonesuch", "anyone"),
    ("", ""),
]


class RandomRequests:
    def __init__(self, random: Random) -> None:
        self._random = random
        # Nodes that are thought to exist. Being wrong now and then only adds variety.
        self._stats: dict[str, Stat | None] = {}

    def learn(self, request: Request, reply: Reply) -> None:
        if request.op in (Op.MULTI, Op.MULTI_READ):
            for step, result in zip(request.steps, reply.body, strict=False):
                self.learn(step, result)
        elif reply.code == Code.NO_NODE:
            gone = request.path or ""
            self._stats.pop(gone.rpartition("/")[0] if request.op in CREATES else gone, None)
        elif reply.op == Op.DELETE and reply.code == Code.OK:
            self._stats.pop(request.path or "", None)
        elif reply.op in CREATES and reply.code == Code.OK:
            self._stats[reply.body[0]] = None
        elif request.path in self._stats and reply.body and isinstance(reply.body[-1], Stat):
            self._stats[request.path] = reply.body[-1]

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _mostly(self, usual: Sequence[T], odd: Sequence[T], rarity: float = 0.06) -> T:
        return self._random.choice(odd if self.chance(rarity) else usual)

    def _known_path(self) -> str:
        # The newest few get most of the attention, or watches would seldom fire.
        known = list(self._stats) or ["/a"]
        return self._mostly(known[-5:], known, 0.3)

    def _new_path(self) -> str:
        parent = "" if self.chance(0.3) else self._known_path()
        return f"{'/'.join(parent.split('/')[:4])}/{self._random.choice(_NAMES)}"

    def valid_path(self) -> str:
        if self.chance(0.08):
            return self._mostly(["/"], BUILT_IN, 0.5)
        return self._new_path() if self.chance(0.15) else self._known_path()

    def _spoiled(self, path: str) -> str:
        if self.chance(0.06):
            return self._mostly([path + ending for ending in _BAD_ENDINGS], _BAD_PATHS, 0.3)
        return path

    def path(self) -> str:
        return self._spoiled(self.valid_path())

    def _data(self) -> bytes | None:
        length = self._mostly([1, 2, 9], [300, 70_000])
        return self._mostly([self._random.randbytes(length)], [None, b""], 0.4)

    def _acl(self) -> tuple[Acl, ...] | None:
        if self.chance(0.04):
            return self._random.choice([None, ()])
        entries = [
            Acl(self._mostly([ALL], range(ALL + 1), 0.6), *self._mostly(_IDS, _BAD_IDS))
            for _ in range(self._random.randint(1, 3))
        ]
        if self.chance(0.1):
            entries.append(entries[0])
        # ZooKeeper throws when it compares a null id with that of an earlier, similar rule.
        return tuple(
            Acl(entry.perms, entry.scheme, "") if at and entry.id is None else entry
            for at, entry in enumerate(entries)
        )

    def _version(self, path: str, op: Op) -> int:
        stat = self._stats.get(path)
        last_seen = 0 if stat is None else stat.aversion if op == Op.SET_ACL else stat.version
        return self._mostly([-1, last_seen], [0, 1, last_seen + 1, -2], 0.15)

    def create(self, in_multi: bool = False) -> Request:
        op = self._mostly(CREATES[:2], CREATES[2:], 0.25)
        # In a multi, ZooKeeper re-encodes the step, and garbles one whose flags suit another opcode.
        flags = self._mostly(_FLAGS[op], [-1, 7, 64, *([] if in_multi else Flags)])
        path = self._new_path()
        if self.chance(0.1):
            path = self._mostly([self._known_path() + "/"], [*BUILT_IN, "/zookeeper/a"], 0.3)
        acl = self._acl() if self.chance(0.25) else OPEN
        # A negative ttl with flags that have none crashes ZooKeeper.
        ttl = self._mostly(_TTLS, _BAD_TTLS if flags in _FLAGS[Op.CREATE_TTL] else [0], 0.15)
        return Request(op, self._spoiled(path), self._data(), acl, flags, ttl)

    def versioned(self, op: Op) -> Request:
        """A delete, setData, setACL or check."""
        path, acl = self.path(), self._acl()
        if acl and path in ("/", ""):
            # Nothing could undo a locked root, and the rest of the run would be refusals.
            acl += OPEN
        return Request(op, path, self._data(), acl, version=self._version(path, op))

    def multi(self) -> Request:
        steps: list[Request] = []
        for _ in range(self._mostly([1, 2, 2, 3, 4], [0, 8])):
            op = self._random.choice([Op.CREATE, Op.CREATE, Op.DELETE, Op.SET_DATA, Op.CHECK])
            if steps and self.chance(0.5):
                steps.append(self._building_on(self._random.choice(steps), op))
            else:
                steps.append(self.create(in_multi=True) if op == Op.CREATE else self.versioned(op))
        if steps and self.chance(0.02):
            steps.append(Request(Op.GET_DATA, self.path()))
        return Request(Op.MULTI, steps=tuple(steps))

    def _building_on(self, earlier: Request, op: Op) -> Request:
        path = earlier.path
        if op == Op.CREATE and earlier.op != Op.DELETE:
            path = f"{path or ''}/{self._random.choice(_NAMES)}"
        flags, version = self._random.choice(_FLAGS[Op.CREATE]), self._mostly([-1], [0, 1], 0.3)
        return Request(op, path, self._data(), flags=flags, version=version)

    def multi_read(self) -> Request:
        steps = [
            Request(op, self.path(), watch=self.chance(0.3))
            for op in self._random.choices([Op.GET_DATA, Op.GET_CHILDREN], k=self._mostly([3], [0]))
        ]
        if steps and self.chance(0.05):
            steps.append(self.versioned(Op.DELETE))
        return Request(Op.MULTI_READ, steps=tuple(steps))

    def get_ephemerals(self) -> Request:
        path = self._known_path()
        prefixes = [None, "", " ", "/", "a", path, path[:2], path + "/"]
        return Request(Op.GET_EPHEMERALS, self._random.choice(prefixes))

    def auth(self) -> Request:
        scheme = self._mostly(["digest"], ["ip", "world", "auth", "nonesuch"], 0.2)
        return Request(Op.AUTH, scheme=scheme, data=self._random.choice(CREDENTIALS))
