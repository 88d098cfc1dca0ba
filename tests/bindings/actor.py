"""A program in some language that obeys a line at a time, so that one scenario can drive them all.

A command is words and `key=value` options, with times in milliseconds. Its answer is `= ok WORDS`, or
`= error KIND RETRYABLE DETAIL`. The programs are in actors/.
"""

import os
import sys
from pathlib import Path

from processes import JAVA, Process

HERE = Path(__file__).parent
# Where `install` has put the packages and the actors.
INSTALLED = Path(os.environ["QUORLOCK_INSTALLED"])
PROGRAM = Path(os.environ.get("QUORLOCK_BIN", HERE.parents[1] / "target/debug/quorlock"))
CLASS_PATH = ["-cp", f"{INSTALLED}/quorlock.jar:{INSTALLED}/classes"]

LIBRARIES: dict[str, list[str | Path]] = {
    "python": [sys.executable, HERE / "actors/blocking.py"],
    "asyncio": [sys.executable, HERE / "actors/with_asyncio.py"],
    "java": [*JAVA, *CLASS_PATH, "Actor", "blocking"],
    "java-futures": [*JAVA, *CLASS_PATH, "Actor", "futures"],
    "node": ["node", INSTALLED / "node/actor.mjs"],
}
RUST: list[str | Path] = [INSTALLED / "rust-actor"]


class Actor(Process):
    def tell(self, *words: object, **options: object) -> None:
        self.say(" ".join([*map(str, words), *(f"{key}={it}" for key, it in options.items())]))

    def answer(self) -> list[str]:
        return self.expect(r"(?m)^= (.*)\n")[1].split()

    def ok(self, *words: object, **options: object) -> list[str]:
        """Without words, it awaits the answer to an earlier command."""
        if words:
            self.tell(*words, **options)
        verdict, *rest = self.answer()
        assert verdict == "ok", (words, rest)
        return rest

    def error(self, *words: object, **options: object) -> str:
        if words:
            self.tell(*words, **options)
        verdict, *rest = self.answer()
        assert verdict == "error", (words, rest)
        return " ".join(rest)
