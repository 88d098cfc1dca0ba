"""The differential test notices a server that misbehaves, and each kind of planted fault."""

from dataclasses import replace

import pytest

from cluster import DEBIAN_ZOOKEEPER, ZooKeeper
from differential.comparison import MismatchError
from differential.run import compare, driver_for, record, replay
from raw.connection import Closed
from raw.replies import Code, Event, Greeting, Reply, Stat

SEED = 1


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    with ZooKeeper(tmp_path_factory.mktemp("reference"), size=1) as reference:
        return record(SEED, reference)


def test_a_server_that_ignores_acls_fails_with_the_seed_and_the_steps(recording, tmp_path, capsys):
    with (
        ZooKeeper(tmp_path, 1, DEBIAN_ZOOKEEPER, "-Dzookeeper.skipACL=yes") as careless,
        pytest.raises(MismatchError, match=rf"seed {SEED}, step \d+: .*"),
    ):
        compare(recording, replay(recording, driver_for(careless)))
    assert f"step 0: {recording.steps[0]}" in capsys.readouterr().out


def each(kind, change):
    """A fault that changes every frame of a kind, and every such field within a reply."""

    def apply(value):
        if isinstance(value, Reply):
            value = replace(value, body=tuple(map(apply, value.body)))
        return change(value) if isinstance(value, kind) else value

    return lambda frames: [apply(frame) for frame in frames]


def stats(**changes):
    return each(Stat, lambda stat: replace(stat, **{k: f(stat) for k, f in changes.items()}))


def events_last(frames):
    return sorted(frames, key=lambda frame: isinstance(frame, Event))


def events_reversed(frames):
    events = [frame for frame in frames if isinstance(frame, Event)]
    return [events.pop() if isinstance(frame, Event) else frame for frame in frames]


def not_empty_as_bad_version(reply):
    return replace(reply, code=Code.BAD_VERSION) if reply.code == Code.NOT_EMPTY else reply


# Each has the complaint that it must raise.
FAULTS = {
    "wrong code": (each(Reply, not_empty_as_bad_version), "BAD_VERSION for NOT_EMPTY"),
    "null data as empty": (each(type(None), lambda _: b""), "b'' for None"),
    "missing child": (each(list, lambda names: names[1:]), r"\] for \["),
    "version stuck": (stats(version=lambda _: 0), "version 0 for"),
    "cversion counts children": (stats(cversion=lambda stat: stat.children), "cversion"),
    "no owner": (stats(owner=lambda _: 0), "owner"),
    "mzxid stuck": (stats(mzxid=lambda stat: stat.czxid), "the reference's zxid"),
    "pzxid stuck": (stats(pzxid=lambda stat: stat.czxid), "the reference's zxid"),
    "mtime stuck": (stats(mtime=lambda stat: stat.ctime), "time"),
    "time in seconds": (stats(ctime=lambda stat: stat.ctime // 1000), "outside the run"),
    "stale header": (each(Reply, lambda reply: replace(reply, zxid=0)), "header zxid"),
    "undated event": (each(Event, lambda event: replace(event, zxid=-1)), "zxid -1"),
    "lost events": (
        lambda frames: [f for f in frames if not isinstance(f, Event)],
        "events differ",
    ),
    "late events": (events_last, "came before"),
    "reordered events": (events_reversed, "different events"),
    "left open": (lambda frames: [f for f in frames if f != Closed()], "replies differ"),
    "wrong timeout": (each(Greeting, lambda hello: hello._replace(timeout=7)), "timeout"),
    "one session for all": (each(Greeting, lambda hello: hello._replace(session=7)), "no new"),
}


@pytest.mark.parametrize(("fault", "complaint"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_noticed(recording, fault, complaint):
    faulty = [
        {client: fault(frames) for client, frames in outcome.items()}
        for outcome in recording.outcomes
    ]
    with pytest.raises(MismatchError, match=rf"\Aseed {SEED}, step \d+: .*{complaint}"):
        compare(recording, faulty)


def test_other_zxids_in_the_same_order_are_no_fault(recording):
    def tripled(*names):
        return lambda value: replace(
            value, **{name: max(-1, 3 * getattr(value, name)) for name in names}
        )

    outcomes = recording.outcomes
    for fault in (
        each(Stat, tripled("czxid", "mzxid", "pzxid")),
        each(Reply | Event, tripled("zxid")),
    ):
        outcomes = [{client: fault(frames) for client, frames in o.items()} for o in outcomes]
    assert outcomes != recording.outcomes
    compare(recording, outcomes)
