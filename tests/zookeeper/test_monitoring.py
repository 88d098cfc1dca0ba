"""The four-letter words, ZooKeeper's settings, and recipes that share a path by mistake."""

import json
import re
import subprocess
import urllib.request

import pytest
from kazoo.security import make_acl

from cluster import Quorlock
from processes import PATIENCE, until
from raw.connection import Closed
from raw.replies import Code
from raw.requests import Op, Request
from trees import ask, session

only_quorlock = pytest.mark.skipif("config.option.backend != 'quorlock'", reason="needs quorlock")


def mntr(node):
    return dict(line.split("\t") for line in node.ask("mntr").splitlines())


def test_the_leader_counts_its_followers(cluster):
    leader = cluster.leader()
    until("two", lambda: mntr(leader)["zk_synced_followers"] == "2")
    counts = mntr(leader)
    assert [counts[f"zk_{key}"] for key in ("learners", "pending_syncs", "quorum_size")] == [
        "2",
        "0",
        "3",
    ]
    assert (
        0
        < int(counts["zk_open_file_descriptor_count"])
        < int(counts["zk_max_file_descriptor_count"])
    )
    follower = next(node for node in cluster.nodes if node is not leader)
    assert mntr(follower)["zk_peer_state"] == "following - broadcast"
    cluster.kill(follower)
    until("one", lambda: mntr(leader)["zk_synced_followers"] == "1")


def test_connections_ephemerals_and_watches_are_listed(cluster, connect):
    node = cluster.leader()
    client = connect(node.address)
    client.create("/mine", ephemeral=True)
    client.get("/mine", watch=print)
    id = f"{client.client_id[0]:#x}"
    assert re.search(
        rf"(?m)^ /127.0.0.1:\d+\[1\]\(queued=0,recved=\d+,sent=\d+,sid={id},lop=\w+,est=\d+,to=30000,",
        node.ask("cons"),
    )
    assert f"Sessions with Ephemerals (1):\n{id}:\n\t/mine\n" in node.ask("dump")
    assert node.ask("wchs") == "1 connections watching 1 paths\nTotal watches:1\n"
    assert node.ask("wchc") == f"{id}\n\t/mine\n\n"
    assert node.ask("wchp") == f"/mine\n\t{id}\n\n"


@only_quorlock
def test_a_listing_is_cut_and_keeps_to_the_access_lists(cluster, connect):
    node = cluster.leader()
    client = connect(node.address)
    client.add_auth("digest", "me:me")
    client.create("/private", acl=[make_acl("auth", "", all=True)])
    client.create("/private/name", ephemeral=True)
    client.get("/private/name", watch=print)
    assert not any("/private/name" in node.ask(word) for word in ("dump", "wchc", "wchp"))
    with session(node) as connection:
        for group in range(12):
            ask(
                connection, [Request(Op.EXISTS, f"/{group}-{it}", watch=True) for it in range(1000)]
            )
        listing = node.ask("wchc")
    assert listing.endswith("left out)\n") and 1000 < listing.count("\n") < 10_002


def test_the_range_of_timeouts_and_the_largest_frame_are_settings(program, tmp_path):
    timeouts = ["--zookeeper-min-session-timeout=4s", "--zookeeper-max-session-timeout=40s"]
    with Quorlock(tmp_path / "nodes", program, *timeouts, "--zookeeper-max-frame=2MiB") as cluster:
        node = cluster.leader()
        assert "minSessionTimeout=4000\nmaxSessionTimeout=40000\n" in node.ask("conf")
        with session(node) as connection:
            steps = tuple(Request(Op.CREATE, f"/{it}", bytes(1_000_000)) for it in "ab")
            too_large = Request(Op.CREATE, "/c", bytes(2**20 + 1))
            replies = ask(
                connection, [Request(Op.MULTI, steps=steps), Request(Op.EXISTS, "/b"), too_large]
            )
            assert [it.code for it in replies] == [Code.OK, Code.OK, Code.QUOTA_EXCEEDED]
            assert ",to=40000," in node.ask("cons")
            connection.send(Request(Op.CREATE, "/d", bytes(2**21)))
            assert connection.answers() == [Closed()]
    for flag in (
        "--zookeeper-min-session-timeout=1s",
        "--zookeeper-max-frame=3MiB",
        "--super-user=digest:root:password",
    ):
        serve = [program, "serve", "--listen=127.0.0.1:0", "--peer-listen=127.0.0.1:0", flag]
        refused = subprocess.run(
            serve, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        assert refused.returncode == 1 and flag.split("=")[0] in refused.stderr


@only_quorlock
def test_curator_and_kazoo_on_one_path_both_hold_and_that_is_said(cluster, connect, spawn, java):
    def run(*arguments):
        return subprocess.check_output(cluster.command(*arguments), text=True, timeout=PATIENCE)

    until("version 2", lambda: json.loads(run("status", "--json"))["cluster_version"] >= 2)
    for _ in range(2):
        spawn([*java, "CuratorLock", cluster.hosts, "/jobs", "1", "cat"])
    until("both are shown", lambda: run("who").count("zookeeper") == 2)
    assert "Several hold" not in run("who")
    assert connect(cluster.hosts).Lock("/jobs", "kazoo").acquire(timeout=PATIENCE)

    (lock,) = json.loads(run("who", "--json"))["locks"]
    assert (len(lock["holders"]), len(lock["waiters"]), lock["rival_recipes"]) == (2, 1, True)
    assert lock["holders"][1]["label"] == "kazoo" and "Several hold /jobs" in run("who")
    node = cluster.leader()
    until(
        "the log names it",
        lambda: re.search(r'both can hold it.*lock="/jobs"', node.process.output),
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{node.http_address}/metrics") as metrics:
        assert b"\nquorlock_rival_recipes_total 1\n" in metrics.read()
