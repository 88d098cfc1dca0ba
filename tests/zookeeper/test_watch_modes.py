"""Watches of all modes coexist on one path, which ZooKeeper 3.8 cannot be the reference for."""

from itertools import permutations

import pytest

from raw.replies import Change, Code, Event
from raw.requests import Op, Request, WatchMode, WatchType

SETTERS = {
    WatchType.DATA: lambda path: Request(Op.GET_DATA, path, watch=True),
    WatchType.CHILD: lambda path: Request(Op.GET_CHILDREN, path, watch=True),
    WatchType.PERSISTENT: lambda path: Request(Op.ADD_WATCH, path, kind=WatchMode.PERSISTENT),
    WatchType.RECURSIVE: lambda path: Request(Op.ADD_WATCH, path, kind=WatchMode.RECURSIVE),
}


def events_of(client, *requests):
    client.send(*requests)
    frames = client.answers()
    assert [f.code for f in frames if not isinstance(f, Event)] == [Code.OK] * len(requests)
    return [(frame.change, frame.path) for frame in frames if isinstance(frame, Event)]


def watched(client, path):
    client.send(*(Request(Op.CHECK_WATCHES, path, kind=kind) for kind in SETTERS))
    answers = zip(SETTERS, client.answers(), strict=True)
    return {kind for kind, reply in answers if reply.code == Code.OK}


@pytest.fixture
def client(cluster, connect_raw):
    if cluster.is_zookeeper_3_8():
        pytest.skip("needs 3.9")
    return connect_raw(cluster.nodes[0])[0]


def test_a_change_is_reported_once_and_uses_up_only_one_shot_watches(client):
    for number, order in enumerate(permutations(SETTERS)):
        path = f"/{number}"
        events_of(client, Request(Op.CREATE, path), *(SETTERS[kind](path) for kind in order))
        assert watched(client, path) == set(SETTERS)

        assert events_of(client, Request(Op.SET_DATA, path)) == [(Change.DATA, path)]
        assert watched(client, path) == set(SETTERS) - {WatchType.DATA}

        assert events_of(client, Request(Op.CREATE, f"{path}/child")) == [
            (Change.CREATED, f"{path}/child"),
            (Change.CHILDREN, path),
        ]
        assert watched(client, path) == {WatchType.PERSISTENT, WatchType.RECURSIVE}


def test_a_removal_leaves_the_other_modes(client):
    events_of(client, Request(Op.CREATE, "/node"))
    for order in permutations(SETTERS):
        events_of(client, *(setter("/node") for setter in SETTERS.values()))
        for removed, kind in enumerate(order, start=1):
            events_of(client, Request(Op.REMOVE_WATCHES, "/node", kind=kind))
            assert watched(client, "/node") == set(order[removed:])

    events_of(client, *(setter("/node") for setter in SETTERS.values()))
    events_of(client, Request(Op.REMOVE_WATCHES, "/node", kind=WatchType.ANY))
    assert watched(client, "/node") == set()
    assert events_of(client, Request(Op.DELETE, "/node")) == []
