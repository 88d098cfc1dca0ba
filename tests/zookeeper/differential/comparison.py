"""Decides whether two servers answered alike, given that each has its own ids and its own clock."""

from bisect import bisect_left
from dataclasses import replace

from differential.steps import Outcome, Send, Step
from processes import now_ms
from raw.connection import Frame
from raw.replies import Event, Greeting, Reply, Stat
from raw.requests import WRITES, Op

# These carry no zxid that a client remembers.
_UNDATED = (Op.PING, Op.AUTH, Op.CHECK, Op.UNASSIGNED)


class MismatchError(Exception):
    pass


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise MismatchError(complaint)


class _Rising:
    """A function, learnt point by point, that must never fall."""

    def __init__(self, what: str, strictly: bool) -> None:
        self._what, self._least_rise = what, int(strictly)
        self._points = [(0, 0)]

    def add(self, x: int, y: int) -> None:
        at = bisect_left(self._points, x, key=lambda point: point[0])
        for other_x, other_y in self._points[max(0, at - 1) : at + 1]:
            rise = y - other_y if x > other_x else other_y - y
            _require(
                rise == 0 if x == other_x else rise >= self._least_rise,
                f"{self._what} {y} for the reference's zxid {x}, but {other_y} for {other_x}",
            )
        if (x, y) not in self._points[at : at + 1]:
            self._points.insert(at, (x, y))


class Comparison:
    def __init__(self, started_ms: int) -> None:
        self._started_ms = started_ms
        self._zxids = _Rising("zxid", strictly=True)
        # Two changes can fall in one millisecond on one server, and not on the other.
        self._times = _Rising("time", strictly=False)
        self._sessions = {0: 0}
        self._passwords = {0: bytes(16)}
        self._newest_shown = 0

    def check(self, step: Step, expected: Outcome, actual: Outcome) -> None:
        _require(expected.keys() == actual.keys(), "different clients received something")
        closing = isinstance(step, Send) and step.requests[0].op == Op.CLOSE_SESSION
        for client, frames in actual.items():
            wanted_events, wanted_others = _split(expected[client], closing)
            events, others = _split(frames, closing)
            _require(len(events) == len(wanted_events), f"client {client}'s events differ")
            _require(len(others) == len(wanted_others), f"client {client}'s replies differ")
            for wanted, frame in zip(wanted_events + wanted_others, events + others, strict=True):
                self._same(wanted, frame)
            _check_interleaving(expected[client], frames)
            self._check_headers(frames)

    def _same(self, expected: object, actual: object) -> None:
        match expected, actual:
            case Reply(), Reply():
                _require(expected.code == actual.code, f"{actual.code!r} for {expected.code!r}")
                _require(expected.op == actual.op, f"a result of {actual.op!r} for {expected.op!r}")
                _require(len(expected.body) == len(actual.body), "a different number of results")
                for wanted, field in zip(expected.body, actual.body, strict=True):
                    self._same(wanted, field)
            case Stat(), Stat():
                self._same_stat(expected, actual)
            case Event(), Event() if expected.zxid > 0:
                _require(expected == replace(actual, zxid=expected.zxid), "different events")
                self._zxids.add(expected.zxid, actual.zxid)
            case Greeting(), Greeting():
                self._same_greeting(expected, actual)
            case _:
                _require(expected == actual, f"{actual!r:.300} for {expected!r:.300}")

    def _same_stat(self, expected: Stat, actual: Stat) -> None:
        for name in ("version", "cversion", "aversion", "data_length", "children"):
            wanted, value = getattr(expected, name), getattr(actual, name)
            _require(wanted == value, f"{name} {value} for {wanted}")
        _require(self._sessions.get(expected.owner) == actual.owner, "a different owner")
        for name in ("czxid", "mzxid", "pzxid"):
            self._zxids.add(getattr(expected, name), getattr(actual, name))
        for zxid, ms in ((expected.czxid, actual.ctime), (expected.mzxid, actual.mtime)):
            self._times.add(zxid, ms)
            _require(
                zxid == 0 or self._started_ms <= ms <= now_ms(), f"time {ms} is outside the run"
            )

    def _same_greeting(self, expected: Greeting, actual: Greeting) -> None:
        _require(expected.timeout == actual.timeout, "a different timeout")
        _require(expected.read_only == actual.read_only, "a different read-only flag")
        if expected.session not in self._sessions:
            _require(actual.session not in self._sessions.values(), "no new session")
            self._sessions[expected.session] = actual.session
            self._passwords[actual.session] = actual.password
        _require(self._sessions[expected.session] == actual.session, "a different session")
        _require(self._passwords[actual.session] == actual.password, "a different password")

    def _check_headers(self, frames: list[Frame]) -> None:
        """A header may be ahead of every change, but not behind one that a client was shown."""
        newest_header = 0
        for frame in frames:
            if isinstance(frame, Event) and frame.zxid > 0:
                _require(frame.zxid > newest_header, "an event after a reply that covers its zxid")
                self._newest_shown = max(self._newest_shown, frame.zxid)
            elif isinstance(frame, Reply) and frame.op not in _UNDATED:
                self._newest_shown = max([self._newest_shown, *_zxids_in(frame)])
                least = max(newest_header, self._newest_shown)
                _require(frame.zxid >= least, f"header zxid {frame.zxid} is behind {least}")
                newest_header = frame.zxid


def _zxids_in(reply: Reply) -> list[int]:
    zxids = []
    for field in reply.body:
        if isinstance(field, Stat):
            zxids += [field.mzxid, field.pzxid]
        elif isinstance(field, Reply):
            zxids += _zxids_in(field)
    return zxids


def _split(frames: list[Frame], closing: bool) -> tuple[list[Frame], list[Frame]]:
    events = [frame for frame in frames if isinstance(frame, Event)]
    if closing:
        # A session's nodes are deleted in the order of a hash set.
        events.sort(key=lambda event: (str(event.path), event.change))
    return [*events], [frame for frame in frames if not isinstance(frame, Event)]


def _check_interleaving(expected: list[Frame], actual: list[Frame]) -> None:
    """No event may be late. One may overtake the reply to an earlier write, but not to a read."""
    for (frame, due), (_, sent) in zip(
        _events_before(expected), _events_before(actual), strict=True
    ):
        may_be_early = isinstance(frame, Reply) and frame.op in WRITES
        _require(
            sent == due or (sent > due and may_be_early),
            f"{sent} events, and not {due}, came before {frame!r:.100}",
        )


def _events_before(frames: list[Frame]) -> list[tuple[Frame, int]]:
    others = [(at, frame) for at, frame in enumerate(frames) if not isinstance(frame, Event)]
    return [(frame, at - earlier) for earlier, (at, frame) in enumerate(others)]
