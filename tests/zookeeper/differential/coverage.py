"""What a recording reached, so that a weakened scenario cannot pass unnoticed."""

from collections.abc import Iterator

from differential.run import Recording
from differential.steps import Connect, Send
from raw.connection import Frame
from raw.replies import Change, Code, Event, Greeting, Reply
from raw.requests import CREATES, LAYOUTS, Op, Request, WatchType

_NEVER_SUCCEED = {Op.CHECK, Op.RECONFIG, Op.SASL, Op.UNASSIGNED}
_REFUSALS = {
    Op.CREATE: "BAD_ARGUMENTS INVALID_ACL NO_NODE NOT_PERMITTED NODE_EXISTS EPHEMERAL_PARENT",
    Op.DELETE: "BAD_ARGUMENTS NO_NODE NOT_PERMITTED BAD_VERSION NOT_EMPTY",
    Op.SET_DATA: "BAD_ARGUMENTS NO_NODE NOT_PERMITTED BAD_VERSION",
    Op.SET_ACL: "BAD_ARGUMENTS INVALID_ACL NO_NODE NOT_PERMITTED BAD_VERSION",
    Op.EXISTS: "NO_NODE NOT_PERMITTED",
    Op.GET_DATA: "NO_NODE NOT_PERMITTED",
    Op.GET_CHILDREN: "NO_NODE NOT_PERMITTED",
    Op.GET_ACL: "NO_NODE NOT_PERMITTED",
    Op.CHECK_WATCHES: "NO_WATCH",
    Op.REMOVE_WATCHES: "NO_WATCH",
    Op.MULTI: "MARSHALLING",
    Op.AUTH: "AUTH_FAILED",
    Op.RECONFIG: "RECONFIG_DISABLED",
    Op.CHECK: "UNIMPLEMENTED",
    Op.UNASSIGNED: "UNIMPLEMENTED",
}
REQUIRED = {
    *(f"{op.name} OK" for op in LAYOUTS.keys() - _NEVER_SUCCEED),
    *(f"{op.name} {code}" for op, codes in _REFUSALS.items() for code in codes.split()),
    *(f"step {op.name} OK" for op in (*CREATES, Op.DELETE, Op.SET_DATA, Op.CHECK)),
    *(f"step {op.name} OK" for op in (Op.GET_DATA, Op.GET_CHILDREN)),
    *(f"{kind} {change.name}" for kind in ("live", "catch-up") for change in Change),
    *(f"removed {kind.name}" for kind in WatchType),
    "step DELETE SKIPPED",
    "events from CLOSE_SESSION",
    "events from MULTI",
    "new accepted",
    "resumed accepted",
    "resumed refused",
    "wrong password refused",
    "unknown refused",
    "ahead of the server refused",
}


def reached(recording: Recording) -> Iterator[str]:
    for step, outcome in zip(recording.steps, recording.outcomes, strict=True):
        if isinstance(step, Connect):
            answer = outcome[step.client][0]
            accepted = isinstance(answer, Greeting) and answer.session
            yield f"{step.session} {'accepted' if accepted else 'refused'}"
        elif isinstance(step, Send):
            replies = [frame for frame in outcome[step.client] if isinstance(frame, Reply)]
            for request, reply in zip(step.requests, replies, strict=True):
                yield from _of_reply(request, reply)
            for frames in outcome.values():
                yield from _of_events(step, frames)


def _of_reply(request: Request, reply: Reply) -> Iterator[str]:
    yield "request"
    yield f"{request.op.name} {reply.code.name}"
    if (request.op, reply.code) == (Op.REMOVE_WATCHES, Code.OK):
        yield f"removed {WatchType(request.kind).name}"
    for step, result in zip(request.steps, reply.body, strict=False):
        if (result.op, result.code) != (Op.ERROR, Code.OK):
            yield f"step {step.op.name} {result.code.name}"


def _of_events(step: Send, frames: list[Frame]) -> Iterator[str]:
    for frame in frames:
        if isinstance(frame, Event):
            yield "event"
            yield f"{'catch-up' if frame.zxid == -1 else 'live'} {frame.change.name}"
            if len(step.requests) == 1:
                yield f"events from {step.requests[0].op.name}"
