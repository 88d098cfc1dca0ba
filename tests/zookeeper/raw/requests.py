"""Requests and their encoding."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from raw import jute


class Named(IntEnum):
    def __repr__(self) -> str:
        return self.name


class Op(Named):
    CREATE = 1
    DELETE = 2
    EXISTS = 3
    GET_DATA = 4
    SET_DATA = 5
    GET_ACL = 6
    SET_ACL = 7
    GET_CHILDREN = 8
    SYNC = 9
    PING = 11
    GET_CHILDREN2 = 12
    CHECK = 13
    MULTI = 14
    CREATE2 = 15
    RECONFIG = 16
    CHECK_WATCHES = 17
    REMOVE_WATCHES = 18
    CREATE_CONTAINER = 19
    CREATE_TTL = 21
    MULTI_READ = 22
    AUTH = 100
    SET_WATCHES = 101
    SASL = 102
    GET_EPHEMERALS = 103
    GET_ALL_CHILDREN_NUMBER = 104
    SET_WATCHES2 = 105
    ADD_WATCH = 106
    WHO_AM_I = 107
    CLOSE_SESSION = -11
    # Opens the result of a failed operation, and the entry that ends a multi.
    ERROR = -1
    UNASSIGNED = 77


class Flags(Named):
    PERSISTENT = 0
    EPHEMERAL = 1
    SEQUENTIAL = 2
    EPHEMERAL_SEQUENTIAL = 3
    CONTAINER = 4
    TTL = 5
    TTL_SEQUENTIAL = 6


class WatchMode(Named):
    """What addWatch sets."""

    PERSISTENT = 0
    RECURSIVE = 1


class WatchType(Named):
    """What checkWatches and removeWatches look for."""

    CHILD = 1
    DATA = 2
    ANY = 3
    PERSISTENT = 4
    RECURSIVE = 5


# None is a one-shot watch.
TYPES_OF_MODE = {
    None: (WatchType.CHILD, WatchType.DATA),
    WatchMode.PERSISTENT: (WatchType.PERSISTENT,),
    WatchMode.RECURSIVE: (WatchType.RECURSIVE,),
}


class Acl(NamedTuple):
    perms: int
    scheme: str | None
    id: str | None


READ, ALL = 1, 31
OPEN = (Acl(ALL, "world", "anyone"),)
CREATES = (Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER, Op.CREATE_TTL)
WRITES = (*CREATES, Op.DELETE, Op.SET_DATA, Op.SET_ACL, Op.MULTI, Op.CLOSE_SESSION)


@dataclass(frozen=True)
class Request:
    """Only the fields that LAYOUTS lists for the opcode are sent."""

    op: Op
    path: str | None = None
    data: bytes | None = None
    acl: tuple[Acl, ...] | None = OPEN
    flags: int = Flags.PERSISTENT
    ttl: int = 0
    version: int = -1
    watch: bool = False
    kind: int = 0
    scheme: str = ""
    steps: tuple["Request", ...] = ()
    since: int = 0
    # The paths of data, exist and child watches, and then of persistent and recursive ones.
    watches: tuple[tuple[str, ...], ...] = ()
    joining: str | None = None
    leaving: str | None = None
    members: str | None = None
    config_id: int = -1

    def body(self) -> bytes:
        return b"".join(_ENCODERS[name](getattr(self, name)) for name in LAYOUTS[self.op])

    def __repr__(self) -> str:
        fields = (
            f"{name}={(reprlib.repr if name == 'data' else repr)(getattr(self, name))}"
            for name in LAYOUTS[self.op]
        )
        return f"{self.op.name}({', '.join(fields)})"


_CREATE = ("path", "data", "acl", "flags")
LAYOUTS: dict[Op, tuple[str, ...]] = {
    Op.CREATE: _CREATE,
    Op.DELETE: ("path", "version"),
    Op.EXISTS: ("path", "watch"),
    Op.GET_DATA: ("path", "watch"),
    Op.SET_DATA: ("path", "data", "version"),
    Op.GET_ACL: ("path",),
    Op.SET_ACL: ("path", "acl", "version"),
    Op.GET_CHILDREN: ("path", "watch"),
    Op.SYNC: ("path",),
    Op.PING: (),
    Op.GET_CHILDREN2: ("path", "watch"),
    Op.CHECK: ("path", "version"),
    Op.MULTI: ("steps",),
    Op.CREATE2: _CREATE,
    Op.RECONFIG: ("joining", "leaving", "members", "config_id"),
    Op.CHECK_WATCHES: ("path", "kind"),
    Op.REMOVE_WATCHES: ("path", "kind"),
    Op.CREATE_CONTAINER: _CREATE,
    Op.CREATE_TTL: (*_CREATE, "ttl"),
    Op.MULTI_READ: ("steps",),
    Op.AUTH: ("kind", "scheme", "data"),
    Op.SET_WATCHES: ("since", "watches"),
    Op.SASL: ("data",),
    Op.GET_EPHEMERALS: ("path",),
    Op.GET_ALL_CHILDREN_NUMBER: ("path",),
    Op.SET_WATCHES2: ("since", "watches"),
    Op.ADD_WATCH: ("path", "kind"),
    Op.WHO_AM_I: (),
    Op.CLOSE_SESSION: (),
    Op.UNASSIGNED: (),
}


def _acl_entry(entry: Acl) -> bytes:
    return jute.int32(entry.perms) + jute.string(entry.scheme) + jute.string(entry.id)


def _steps(steps: tuple[Request, ...]) -> bytes:
    def header(op: Op) -> bytes:
        return jute.int32(op) + jute.boolean(op == Op.ERROR) + jute.int32(-1)

    return b"".join(header(step.op) + step.body() for step in steps) + header(Op.ERROR)


_ENCODERS: dict[str, Callable[[Any], bytes]] = {
    **dict.fromkeys(["path", "scheme", "joining", "leaving", "members"], jute.string),
    **dict.fromkeys(["flags", "version", "kind"], jute.int32),
    **dict.fromkeys(["ttl", "since", "config_id"], jute.int64),
    "data": jute.buffer,
    "watch": jute.boolean,
    "acl": lambda acl: jute.vector(_acl_entry, acl),
    "steps": _steps,
    "watches": lambda lists: b"".join(jute.vector(jute.string, paths) for paths in lists),
}
