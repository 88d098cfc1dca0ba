"""Random trees on a server, and reading a whole tree back."""

import random
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from cluster import Node
from raw.connection import Connection
from raw.replies import Code, Reply
from raw.requests import ALL, OPEN, Acl, Flags, Op, Request

DAY_MS = 86_400_000
# All let a client on loopback do anything.
LISTS = [
    OPEN,
    (Acl(ALL, "ip", "127.0.0.0/8"),),
    (*OPEN, Acl(1, "digest", "ann:bm90IGEgaGFzaA=="), Acl(5, "ip", "10.1.2.3")),
]


@contextmanager
def session(node: Node) -> Iterator[Connection]:
    """It is not closed, and outlasts the test."""
    with closing(Connection(node.connect())) as connection:
        connection.greet(600_000)
        yield connection


def ask(connection: Connection, requests: Iterable[Request]) -> list[Reply]:
    """The replies that come before the connection ends."""
    connection.send(*requests)
    return [frame for frame in connection.answers() if isinstance(frame, Reply)]


def random_write(dice: random.Random, may_nest: bool = True) -> Request:
    # The first and the last names lie on either side of any bulk, which a snapshot takes a while to pass.
    path = "".join(f"/{dice.choice(['a', 'a-b', '库', 'z'])}" for _ in range(dice.randint(1, 3)))
    data = dice.choice([None, b"", dice.randbytes(dice.randint(1, 200))])
    plain = Request(Op.CREATE, path, data, dice.choice(LISTS))
    steps = tuple(random_write(dice, False) for _ in range(dice.randint(1, 4) * may_nest))
    choices = {
        replace(plain, op=dice.choice([Op.CREATE, Op.CREATE2])): 6,
        replace(plain, flags=dice.choice([Flags.SEQUENTIAL, Flags.EPHEMERAL_SEQUENTIAL])): 1,
        replace(plain, flags=Flags.EPHEMERAL): 1,
        replace(plain, op=Op.CREATE_CONTAINER, flags=Flags.CONTAINER): 1,
        replace(plain, op=Op.CREATE_TTL, flags=Flags.TTL, ttl=DAY_MS): 1,
        Request(Op.DELETE, path): 8,
        Request(Op.SET_DATA, dice.choice([path, path, "/"]), data): 4,
        Request(Op.SET_ACL, path, acl=plain.acl): 2 * may_nest,
        Request(Op.MULTI, steps=steps): 4 * may_nest,
    }
    return dice.choices(list(choices), list(choices.values()))[0]


def fill(connection: Connection, count: int, value_bytes: int) -> None:
    """Under /bulk, a thousand to a parent."""
    ask(connection, [Request(Op.CREATE, "/bulk")])
    for group in range(count // 1000):
        parent = f"/bulk/{group}"
        children = (
            Request(Op.CREATE, f"{parent}/{it}", random.randbytes(value_bytes)) for it in range(999)
        )
        replies = ask(connection, [Request(Op.CREATE, parent), *children])
        assert [it.code for it in replies] == [Code.OK] * 1000


def lasting_nodes(connection: Connection) -> tuple[dict[str, Any], int]:
    """Each node's value, stat and access list, as if the ephemeral ones had gone. And how many those are."""
    found, due, ephemerals = {}, ["/"], []
    while due:
        paths, due = due[:200], due[200:]
        reads = (
            Request(op, path) for path in paths for op in (Op.GET_DATA, Op.GET_ACL, Op.GET_CHILDREN)
        )
        bodies = iter(reply.body for reply in ask(connection, reads))
        for path, (value, stat), (acl, _), (names,) in zip(
            paths, bodies, bodies, bodies, strict=True
        ):
            if stat.owner:
                ephemerals.append(path)
            elif path != "/zookeeper/config":
                found[path] = value, stat, acl
                due += [f"{path.rstrip('/')}/{name}" for name in names]
    for parent in (path.rpartition("/")[0] or "/" for path in ephemerals):
        value, stat, acl = found[parent]
        found[parent] = (
            value,
            replace(stat, children=stat.children - 1, cversion=stat.cversion + 1),
            acl,
        )
    return found, len(ephemerals)
