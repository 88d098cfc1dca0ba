"""Child processes whose output goes to a file, and waiting on conditions."""

import re
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 60.0
JARS = Path("/usr/share/java")
# These JVMs live for seconds, so a quick start matters more than peak speed.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m"]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def until(what: str, condition: Callable[[], T | None]) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)
    return value


class Process:
    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        self._log = log
        self._matched = 0
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, bufsize=0
            )

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def say(self, line: str) -> None:
        assert self._child.stdin
        self._child.stdin.write(f"{line}\n".encode())

    def expect(self, pattern: str) -> re.Match[str]:
        """Waits for the pattern in the output that follows the previous match."""

        def search() -> re.Match[str] | None:
            was_running = self.running
            match = re.compile(pattern).search(self.output, self._matched)
            assert match or was_running, f"exited without printing {pattern!r}"
            return match

        match = until(f"{pattern!r} in {self._log}", search)
        self._matched = match.end()
        return match

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self) -> int:
        return self._child.wait(PATIENCE)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
        assert self._child.stdin
        self._child.stdin.close()
