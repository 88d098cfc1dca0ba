"""Curator's recipes and the classic hand-written locks keep exact counts through a leader kill."""

import re
import signal
import subprocess
import time

import pytest

from cluster import Quorlock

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


def test_a_curator_holder_is_not_suspended_while_its_own_node_lives(cluster, spawn, java):
    if not isinstance(cluster, Quorlock):
        pytest.skip("ZooKeeper closes every connection when its leader changes")

    def hold_on(node):
        holder = spawn([*java, "CuratorHolder", node.address, f"holder-{node.id}"])
        holder.expect("holding")
        return holder

    def finish(holder):
        holder.say("stop")
        assert holder.wait() == 0
        assert re.findall(r"state (\w+)", holder.output) == ["CONNECTED"]

    def hand_over_to(node):
        command = [cluster.program, "member", "transfer-leader", str(node.id)]
        subprocess.run([*command, "--endpoints", cluster.endpoints], check=True)

    home, *others = cluster.nodes
    holders = [hold_on(node) for node in cluster.nodes]
    for node in [*cluster.nodes, home]:
        hand_over_to(node)
    paused = cluster.leader().process
    paused.signal(signal.SIGSTOP)
    time.sleep(2)
    paused.signal(signal.SIGCONT)
    cluster.leader()
    for holder in holders[1:]:
        finish(holder)

    for node in others:
        hand_over_to(node)
        node.process.signal(signal.SIGTERM)
        assert node.process.wait() == 0
        cluster.kill(node)
        cluster.start(node)
    finish(holders[0])
