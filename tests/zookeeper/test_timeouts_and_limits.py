"""What the differential test must leave out: anything that takes time, and quorlock's own rules."""

import time

import pytest

from raw.connection import Closed
from raw.replies import Change, Code, Greeting
from raw.requests import Flags, Op, Request

only_quorlock = pytest.mark.skipif("config.option.backend != 'quorlock'", reason="needs quorlock")


def ask(connection, request):
    connection.send(request)
    (reply,) = connection.answers()
    return reply


def test_a_silent_session_expires_and_takes_its_nodes(cluster, connect_raw):
    watcher, _ = connect_raw(cluster.nodes[0])
    ask(watcher, Request(Op.ADD_WATCH, "/mine"))
    owner, greeting = connect_raw(cluster.nodes[1], timeout=4000)
    last_word = time.monotonic()
    assert ask(owner, Request(Op.CREATE, "/mine", flags=Flags.EPHEMERAL)).code == Code.OK

    assert [watcher.receive().change for _ in range(2)] == [Change.CREATED, Change.DELETED]
    assert time.monotonic() - last_word >= 4
    assert owner.receive() == Closed()
    _, refusal = connect_raw(cluster.nodes[2], 4000, greeting.session, greeting.password)
    assert refusal == Greeting(0, 0, bytes(16), False)


@only_quorlock
def test_a_resumed_session_keeps_its_first_timeout(cluster, connect_raw):
    _, first = connect_raw(cluster.nodes[0], timeout=50_000)
    _, second = connect_raw(cluster.nodes[1], 90_000, first.session, first.password)
    assert second == first


@only_quorlock
def test_a_ttl_node_goes_when_its_time_is_up(cluster, connect_raw):
    client, _ = connect_raw(cluster.nodes[0])
    ask(client, Request(Op.ADD_WATCH, "/brief"))
    asked = time.monotonic()
    client.send(Request(Op.CREATE_TTL, "/brief", flags=Flags.TTL, ttl=1000))
    created, reply = client.answers()
    assert (created.change, reply.code) == (Change.CREATED, Code.OK)
    assert client.receive().change == Change.DELETED
    assert time.monotonic() - asked >= 1


def test_a_bad_ttl_is_refused_ahead_of_a_bad_path(cluster, connect_raw):
    client, _ = connect_raw(cluster.nodes[0])
    request = Request(Op.CREATE_TTL, "/missing/./a", flags=Flags.TTL, ttl=0)
    assert ask(client, request).code == Code.BAD_ARGUMENTS


def test_the_reply_to_a_close_has_the_zxid_at_which_its_nodes_went(cluster, connect_raw):
    (owner, _), (reader, _) = connect_raw(cluster.nodes[0]), connect_raw(cluster.nodes[0])
    ask(owner, Request(Op.CREATE, "/mine", flags=Flags.EPHEMERAL))
    owner.send(Request(Op.CLOSE_SESSION))
    assert owner.receive().zxid == ask(reader, Request(Op.EXISTS, "/")).body[0].pzxid


@only_quorlock
def test_limits_admit_their_last_value_and_refuse_the_next(cluster, connect_raw):
    client, _ = connect_raw(cluster.nodes[0])

    def create(path):
        return ask(client, Request(Op.CREATE, path)).code

    def checks(count):
        return ask(client, Request(Op.MULTI, steps=(Request(Op.CHECK, "/"),) * count))

    assert [create("/".ljust(length, "x")) for length in (4096, 4097)] == [0, Code.BAD_ARGUMENTS]
    assert [create("/d" * depth) for depth in range(1, 66)] == [0] * 64 + [Code.BAD_ARGUMENTS]
    assert [result.code for result in checks(10_000).body] == [Code.OK] * 10_000
    assert checks(10_001).code == Code.QUOTA_EXCEEDED
