"""Curator's recipes and the classic hand-written locks keep exact counts through a leader kill."""

import re

import pytest

ROUNDS = 30


@pytest.fixture
def run_through_failover(cluster, connect, spawn, java):
    def run(program):
        process = spawn([*java, program, cluster.hosts])
        leader = cluster.leader()
        process.expect("kill the leader")
        cluster.kill(leader)
        process.say("killed")
        assert process.wait() == 0

        # The program's sessions have not expired yet, so anything that it leaked is still there.
        witness = connect(cluster.leader().address)
        assert ephemerals(witness, "") == []
        counts = re.findall(r"^count (.+) = (\d+)$", process.output, re.MULTILINE)
        return {name: int(count) for name, count in counts}

    return run


def ephemerals(client, path):
    names, stat = client.get_children(path or "/", include_data=True)
    below = [found for name in names for found in ephemerals(client, f"{path}/{name}")]
    return [path] if stat.ephemeralOwner else below


def used(name, workers, at_once):
    return {f"{name} uses": workers * ROUNDS, f"{name} at once": at_once}


def test_curator_recipes(run_through_failover):
    caches, cached_nodes = 5, 5 * ROUNDS
    assert run_through_failover("CuratorRecipes") == {
        "disconnected": 1,
        **used("mutex", workers=5, at_once=1),
        **used("read lock", workers=5, at_once=5),
        **used("write lock", workers=5, at_once=1),
        "readers with writers": 0,
        **used("semaphore", workers=5, at_once=3),
        **used("multi-lock", workers=5, at_once=1),
        **used("leader latch", workers=5, at_once=1),
        "cache NODE_CREATED": caches * cached_nodes,
        "cache NODE_CHANGED": caches * cached_nodes,
        "cache NODE_DELETED": caches * cached_nodes,
    }


def test_hand_written_locks(run_through_failover):
    assert run_through_failover("HandWrittenLocks") == {
        "disconnected": 1,
        **used("single node", workers=15, at_once=1),
        **used("queue", workers=15, at_once=1),
        "queue out of order": 0,
    }
