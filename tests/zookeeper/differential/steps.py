"""What a run does, in terms that mean the same on any server."""

from dataclasses import dataclass
from typing import Literal

from raw.connection import Frame
from raw.requests import Request


@dataclass(frozen=True)
class Connect:
    """Gives a client a new connection, and then closes any that it had."""

    client: int
    node: int
    session: Literal["new", "resumed", "wrong password", "unknown", "ahead of the server"]
    timeout: int
    read_only: bool | None


@dataclass(frozen=True)
class Disconnect:
    """Closes the socket, and leaves the session alive."""

    client: int


@dataclass(frozen=True)
class Send:
    """Pipelines requests. Their `since` is a step's number: the newest zxid after that step."""

    client: int
    requests: tuple[Request, ...]


Step = Connect | Disconnect | Send
# What each client received because of one step. Those that received nothing are left out.
Outcome = dict[int, list[Frame]]
