"""The same random steps get the same answers from ZooKeeper and from the back end."""

from collections import Counter

from differential.coverage import REQUIRED, reached
from differential.differences import Difference
from differential.run import compare, driver_for, record, replay

# Between them, these reach everything that coverage.py requires.
COVERING_SEEDS = "1-4"


def test_random_steps_get_the_same_answers(pytestconfig, new_reference, new_cluster):
    first, _, last = (pytestconfig.option.seeds or COVERING_SEEDS).partition("-")
    seeds = range(int(first), int(last or first) + 1)
    seen, differences = Counter(), Counter()
    for seed in seeds:
        # Fresh servers, so that one seed is enough to repeat a failure.
        with new_reference() as reference:
            recording = record(seed, reference)
            on_3_8 = reference.is_zookeeper_3_8()
        # Only a standalone ZooKeeper has an empty /zookeeper/config.
        with new_cluster(zookeeper_size=1) as subject:
            compare(recording, replay(recording, driver_for(subject)))
        seen.update(reached(recording))
        differences += recording.differences

    print(f"{len(seeds)} seeds: {seen['request']} requests, {seen['event']} events")
    if not pytestconfig.option.seeds:
        assert REQUIRED - set(seen) == set()
        if on_3_8:
            assert set(differences) == set(Difference) - {Difference.WATCH_MODES}
