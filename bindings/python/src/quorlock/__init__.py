"""Fair, fenced distributed locks from a quorlock cluster.

    with quorlock.connect("10.0.0.1,10.0.0.2,10.0.0.3") as client:
        with client.lock("orders/42", wait=5) as guard:
            settle(order, guard.token)

`quorlock.aio` has the same for asyncio. Times are seconds, or a `timedelta`.
"""

from . import aio
from ._blocking import Client, Guard, Lock, connect
from ._engine import escape
from ._errors import (
    Busy,
    Closed,
    LockLost,
    OutcomeUnknown,
    QuorlockError,
    Refused,
    SessionExpired,
    TimedOut,
    Unavailable,
)
from ._records import Applied, Holder, Loss, Stat, Znode
from ._requests import LockOptions, NodeOptions, Settings, Transaction

__all__ = [
    "Applied",
    "Busy",
    "Client",
    "Closed",
    "Guard",
    "Holder",
    "Lock",
    "LockLost",
    "LockOptions",
    "Loss",
    "NodeOptions",
    "OutcomeUnknown",
    "QuorlockError",
    "Refused",
    "SessionExpired",
    "Settings",
    "Stat",
    "TimedOut",
    "Transaction",
    "Unavailable",
    "Znode",
    "aio",
    "connect",
    "escape",
]
