"""What the two Python actors share."""

import logging
import re
import sys
import time
from pathlib import Path

import quorlock

logging.addLevelName(logging.WARNING, "warning")
logging.basicConfig(stream=sys.stdout, format="log %(levelname)s %(message)s")


def parse(line):
    words = line.split()
    return [it for it in words if "=" not in it], dict(it.split("=") for it in words if "=" in it)


def seconds(options, key):
    return float(options[key]) / 1000 if key in options else None


def settings(endpoints, options):
    return {
        "endpoints": None if endpoints == "-" else endpoints,
        "session_timeout": seconds(options, "timeout"),
        "discovery": False if "discovery" in options else None,
        "host_name": options.get("host"),
        **{key: options.get(key) for key in ("ca", "cert", "secret")},
    }


def lock_of(client, kind, name, options):
    how = {
        "wait": seconds(options, "wait"),
        "at_least": seconds(options, "least"),
        "at_most": seconds(options, "most"),
        "label": options.get("label"),
    }
    match kind:
        case "shared":
            return client.read_lock(name, **how)
        case "permits":
            return client.semaphore(name, int(options["of"]), int(options["take"]), **how)
        case "multi":
            return client.multi_lock(name.split(","), [options["shared"]], **how)
        case "candidate":
            return client.campaign(name, options["value"], **how)
    return client.lock(name, reentrant=kind == "reentrant", **how)


def granted(guard):
    return [guard.token, ",".join(map(str, guard.slots)) or "-", guard.name]


def state(guard):
    return [guard.loss or "held", round(1000 * (guard.hold_left or 0))]


def holders(all_):
    return [f"{it.label}@{it.host}:{it.token}" for it in all_]


def spin(ms):
    """In single calls that keep the interpreter's lock for about a second each."""
    end = time.monotonic() + int(ms) / 1000
    while time.monotonic() < end:
        re.fullmatch("(a+)+", "a" * 24 + "b")


def sell(folder, guard):
    stock = Path(folder, "stock")
    left = int(stock.read_text())
    time.sleep(0.002)
    guard.check()
    stock.write_text(str(left - 1))
    with Path(folder, "sales").open("a") as sales:
        print(guard.token, "python", file=sales)


def answer(*words):
    sys.stdout.write(" ".join(["=", *map(str, words)]) + "\n")
    sys.stdout.flush()


def failure(error):
    if not isinstance(error, quorlock.QuorlockError):
        return [{ValueError: "Argument", OSError: "File"}.get(type(error), repr(error))]
    holder = getattr(error, "holder", None)
    detail = holder.label if holder else getattr(error, "reason", getattr(error, "code", ""))
    return [type(error).__name__, str(error.retryable).lower(), detail]
