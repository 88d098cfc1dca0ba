"""Each library's time for one acquire and release, beside Rust's. They take turns on one cluster."""

import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from actor import HERE, LIBRARIES, PROGRAM, RUST, Actor
from cluster import Quorlock

ROUNDS = 15
CYCLES = 300


def main() -> None:
    with ExitStack() as stack:
        # On a real disk.
        folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir=HERE.parents[1] / "target"))
        )
        cluster = stack.enter_context(Quorlock(folder, PROGRAM))
        actors = {}
        for name, command in {"rust": RUST, **LIBRARIES}.items():
            actors[name] = actor = Actor(command, folder / f"{name}.log")
            stack.callback(actor.kill)
            actor.ok("connect", cluster.endpoints)
            actor.ok("solo", name, 3 * CYCLES)
        rounds = [
            {name: int(actor.ok("solo", name, CYCLES)[0]) for name, actor in actors.items()}
            for _ in range(ROUNDS)
        ]
    print("| Library | Acquire and release | Times Rust's | Range |\n|---|--:|--:|--:|")
    for name in actors:
        ratios = [times[name] / times["rust"] for times in rounds]
        ms = statistics.median(times[name] for times in rounds) / 1e6
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {name} | {ms:.2f} ms | {statistics.median(ratios):.2f} | {spread} |")


if __name__ == "__main__":
    main()
