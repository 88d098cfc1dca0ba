"""What a server sends, and its decoding. Lists whose order means nothing come out sorted."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from raw.jute import MalformedError, Reader
from raw.requests import Acl, Named, Op


class Code(Named):
    OK = 0
    SYSTEM_ERROR = -1
    SKIPPED = -2
    CONNECTION_LOSS = -4
    MARSHALLING = -5
    UNIMPLEMENTED = -6
    TIMEOUT = -7
    BAD_ARGUMENTS = -8
    NO_NODE = -101
    NOT_PERMITTED = -102
    BAD_VERSION = -103
    EPHEMERAL_PARENT = -108
    NODE_EXISTS = -110
    NOT_EMPTY = -111
    SESSION_EXPIRED = -112
    INVALID_ACL = -114
    AUTH_FAILED = -115
    SESSION_MOVED = -118
    NO_WATCH = -121
    RECONFIG_DISABLED = -123
    QUOTA_EXCEEDED = -125


class Change(Named):
    CREATED = 1
    DELETED = 2
    DATA = 3
    CHILDREN = 4


@dataclass(frozen=True)
class Stat:
    czxid: int
    mzxid: int
    ctime: int
    mtime: int
    version: int
    cversion: int
    aversion: int
    owner: int
    data_length: int
    children: int
    pzxid: int


@dataclass(frozen=True)
class Reply:
    """Also the result of one step of a multi, whose zxid is then 0."""

    op: Op
    code: Code
    body: tuple[Any, ...] = ()
    zxid: int = 0


@dataclass(frozen=True)
class Event:
    change: Change
    path: str | None
    zxid: int


class Greeting(NamedTuple):
    """The answer to a handshake."""

    timeout: int
    session: int
    password: bytes
    read_only: bool | None


def greeting(reader: Reader) -> Greeting:
    version, timeout, session = reader.int32(), reader.int32(), reader.int64()
    password = reader.buffer()
    if version != 0 or password is None or len(password) != 16:
        raise MalformedError(f"a greeting of version {version} with the password {password!r}")
    return Greeting(timeout, session, password, None if reader.exhausted else reader.boolean())


def event(reader: Reader) -> Event:
    zxid, code, change, state = reader.int64(), reader.int32(), reader.int32(), reader.int32()
    if (code, state) != (0, 3):
        raise MalformedError(f"an event with code {code} and state {state}")
    return Event(Change(change), reader.string(), zxid)


def reply(op: Op, reader: Reader) -> Reply:
    zxid, code = reader.int64(), Code(reader.int32())
    # A refused login alone has a body beside its error.
    has_body = code == Code.OK or (op == Op.SASL and not reader.exhausted)
    return Reply(op, code, _body(op, reader) if has_body else (), zxid)


def _body(op: Op, reader: Reader) -> tuple[Any, ...]:
    if op in (Op.MULTI, Op.MULTI_READ):
        return _results(reader)
    return tuple(field(reader) for field in _BODIES.get(op, ()))


def _results(reader: Reader) -> tuple[Reply, ...]:
    results: list[Reply] = []
    while True:
        op, done, code = Op(reader.int32()), reader.boolean(), Code(reader.int32())
        if done:
            if (op, code) != (-1, -1):
                raise MalformedError(f"a multi that ends with type {op} and code {code}")
            return tuple(results)
        results.append(Reply(op, code, _body(op, reader)))


def _stat(reader: Reader) -> Stat:
    long, int = reader.int64, reader.int32
    return Stat(long(), long(), long(), long(), int(), int(), int(), long(), int(), int(), long())


def _names(reader: Reader) -> list[str | None]:
    return sorted(reader.vector(Reader.string), key=str)


def _identities(reader: Reader) -> list[tuple[str | None, str | None]]:
    return sorted(reader.vector(lambda item: (item.string(), item.string())), key=str)


def _acl(reader: Reader) -> list[Acl]:
    entries = reader.vector(lambda item: Acl(item.int32(), item.string(), item.string()))
    # An `auth` entry becomes a run of digest entries, in the order of a hash set.
    runs = groupby(entries, lambda entry: (entry.perms, entry.scheme))
    return [entry for _, run in runs for entry in sorted(run, key=str)]


_BODIES: dict[Op, tuple[Callable[[Reader], object], ...]] = {
    Op.CREATE: (Reader.string,),
    Op.EXISTS: (_stat,),
    Op.GET_DATA: (Reader.buffer, _stat),
    Op.SET_DATA: (_stat,),
    Op.GET_ACL: (_acl, _stat),
    Op.SET_ACL: (_stat,),
    Op.GET_CHILDREN: (_names,),
    Op.SYNC: (Reader.string,),
    Op.GET_CHILDREN2: (_names, _stat),
    Op.CREATE2: (Reader.string, _stat),
    Op.RECONFIG: (Reader.buffer, _stat),
    Op.CREATE_CONTAINER: (Reader.string, _stat),
    Op.CREATE_TTL: (Reader.string, _stat),
    Op.SASL: (Reader.buffer,),
    Op.GET_EPHEMERALS: (_names,),
    Op.GET_ALL_CHILDREN_NUMBER: (Reader.int32,),
    Op.ADD_WATCH: (Reader.int32,),
    Op.WHO_AM_I: (_identities,),
    Op.ERROR: (Reader.int32,),
}
