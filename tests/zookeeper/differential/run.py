"""Recording a seed, replaying it, and explaining the first disagreement."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from cluster import Cluster
from differential.comparison import Comparison, MismatchError
from differential.differences import Difference, Modernised
from differential.driver import Driver
from differential.scenario import Scenario
from differential.steps import Outcome, Step
from processes import now_ms
from raw.jute import MalformedError

# A replay takes seconds. It must end within a minute, when quorlock deletes emptied containers.
STEPS = 1000


@dataclass
class Recording:
    seed: int
    started_ms: int = field(default_factory=now_ms)
    steps: list[Step] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    differences: Counter[Difference] = field(default_factory=Counter)


def driver_for(cluster: Cluster) -> Driver:
    return Modernised(cluster) if cluster.is_zookeeper_3_8() else Driver(cluster)


def record(seed: int, reference: Cluster) -> Recording:
    recording = Recording(seed)
    with closing(driver_for(reference)) as driver:
        if isinstance(driver, Modernised):
            recording.differences = driver.applied
        scenario = Scenario(seed, mix_watch_modes=not isinstance(driver, Modernised))
        for _ in range(STEPS):
            step = scenario.next_step()
            try:
                outcome = driver.perform(step)
            except Exception as error:
                error.add_note(f"from the reference, with seed {seed}, at {step}")
                raise
            scenario.learn(step, outcome)
            recording.steps.append(step)
            recording.outcomes.append(outcome)
    return recording


def replay(recording: Recording, driver: Driver) -> Iterator[Outcome]:
    with closing(driver):
        yield from map(driver.perform, recording.steps)


def compare(recording: Recording, outcomes: Iterable[Outcome]) -> None:
    comparison, remaining = Comparison(recording.started_ms), iter(outcomes)
    for number, (step, expected) in enumerate(
        zip(recording.steps, recording.outcomes, strict=True)
    ):
        actual = None
        try:
            actual = next(remaining)
            comparison.check(step, expected, actual)
        except (MismatchError, MalformedError, ValueError, OSError) as error:
            for earlier in range(number):
                print(f"step {earlier}: {recording.steps[earlier]}")
                print(f"    {recording.outcomes[earlier]!r:.600}")
            raise MismatchError(
                f"seed {recording.seed}, step {number}: {error}\n"
                f"step:      {step}\n"
                f"reference: {expected!r:.3000}\n"
                f"subject:   {actual!r:.3000}\n"
                f"The earlier steps are in the captured output. Rerun with --seeds {recording.seed}"
            ) from error
