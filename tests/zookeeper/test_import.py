"""`quorlock snapshot import` and `quorlock compare`, on the files of a real ZooKeeper."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from itertools import count

import pytest

from cluster import Restored, ZooKeeper
from processes import PATIENCE, until
from raw.replies import Code
from raw.requests import Flags, Op, Request
from trees import DAY_MS, ask, fill, lasting_nodes, random_write, session


@pytest.fixture
def zookeeper(pytestconfig, tmp_path):
    def new(name, **properties):
        options = (f"-Dzookeeper.{key.replace('_', '.')}={it}" for key, it in properties.items())
        heap = f"-Xmx{os.environ.get('ZOOKEEPER_HEAP', '256m')}"
        return ZooKeeper(tmp_path / name, 1, pytestconfig.option.reference_jars, heap, *options)

    return new


@pytest.fixture
def run_import(program, tmp_path):
    def run(folder, *more):
        command = [program, "snapshot", "import", "--json", "--zookeeper-dir", folder, *more]
        return subprocess.run(
            [*command, tmp_path / "backup"], capture_output=True, text=True, check=False
        )

    return run


def files(node, kind):
    found = (node.folder / "version-2").glob(f"{kind}.*")
    return sorted(found, key=lambda file: int(file.name.split(".")[1], 16))


def stop(server):
    (node,) = server.nodes
    node.process.signal(signal.SIGTERM)
    node.process.wait()
    server.kill(node)


def churn(node, dice, rounds):
    """In several sessions, of which some end. It returns when the server has gone."""
    for _ in rounds:
        try:
            with session(node) as connection:
                closing = [Request(Op.CLOSE_SESSION)] * (dice.random() < 0.9)
                ask(connection, [*(random_write(dice) for _ in range(100)), *closing])
        except OSError:
            return


def kill_amid_a_snapshot(server):
    (node,) = server.nodes

    def is_caught():
        node.process.signal(signal.SIGSTOP)
        *earlier, newest = (it.stat().st_size for it in files(node, "snapshot"))
        if len(earlier) > len(begun) + 2 and 0 < newest < earlier[-1] / 2:
            return True
        node.process.signal(signal.SIGCONT)
        return False

    begun = files(node, "snapshot")
    until("a snapshot is half written", is_caught)
    server.kill(node)


def compare(program, *arguments):
    return subprocess.run(
        [program, "compare", *arguments],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


@pytest.mark.parametrize(
    ("packing", "is_killed"), [("", False), ("", True), ("gz", True), ("snappy", True)]
)
def test_a_random_tree_comes_out_as_zookeeper_loads_it(
    zookeeper, run_import, program, tmp_path, packing, is_killed
):
    print("seed", seed := random.randrange(2**32))
    dice = random.Random(seed)
    with zookeeper("old", snapCount=1000, snapshot_compression_method=packing) as old:
        (node,) = old.nodes
        with session(node) as connection:
            fill(connection, 3000, value_bytes=3000)
            ask(connection, [Request(Op.CREATE, "/bulk/mine", flags=Flags.EPHEMERAL)])
        if is_killed:
            (writer := threading.Thread(target=churn, args=[node, dice, count()])).start()
            kill_amid_a_snapshot(old)
            writer.join()
        else:
            churn(node, dice, range(40))
            stop(old)
    imported = run_import(node.folder)
    assert imported.returncode == 0, imported.stderr
    assert "was never finished" in imported.stderr or not is_killed
    report = json.loads(imported.stdout)

    with (
        old,
        Restored(tmp_path / "new", program, tmp_path / "backup", "--container-linger=1h") as new,
    ):
        with session(node) as theirs, session(new.leader()) as ours:
            expected, ephemerals = lasting_nodes(theirs)
            found, _ = lasting_nodes(ours)
            assert found.keys() == expected.keys()
            assert {
                path: (it, expected[path]) for path, it in found.items() if it != expected[path]
            } == {}
            assert report["ephemerals_left_out"] == ephemerals > 0 < report["sessions_left_out"]
            assert (same := compare(program, node.address, new.hosts)).returncode == 0, same

            next_one = [Request(Op.CREATE2, "/bulk/next-", flags=Flags.SEQUENTIAL)]
            (name, old_stat), (same_name, stat) = (
                ask(it, next_one)[0].body for it in (theirs, ours)
            )
            assert name == same_name and stat.czxid > old_stat.czxid
            ask(
                ours, [Request(Op.SET_DATA, "/bulk/0/0", b"other"), Request(Op.DELETE, "/bulk/1/1")]
            )
        differing = compare(program, node.address, new.hosts, "--path", "/bulk")
        assert differing.returncode == 1 and "3 of them differ" in differing.stderr, differing
        assert (
            "the values differ" in differing.stdout
            and f"/bulk/1/1: it is only on {node.address}" in differing.stdout
        )


def test_containers_and_times_to_live_go_on(zookeeper, run_import, program, tmp_path):
    with zookeeper("old") as old, session(old.nodes[0]) as connection:
        container = Request(Op.CREATE_CONTAINER, "/box", flags=Flags.CONTAINER)
        timed = [Request(Op.CREATE_TTL, f"/{ms}", flags=Flags.TTL, ttl=ms) for ms in (1, DAY_MS)]
        ask(connection, [container, Request(Op.CREATE, "/box/child"), *timed])
    # The second start writes them into a snapshot.
    for _ in range(2):
        assert run_import(old.nodes[0].folder / "version-2").returncode == 0
        folder = tmp_path / f"new-{time.time_ns()}"
        with (
            Restored(folder, program, tmp_path / "backup", "--container-linger=10ms") as new,
            session(new.leader()) as connection,
        ):

            def names(connection=connection):
                return ask(connection, [Request(Op.GET_CHILDREN, "/")])[0].body[0]

            until("the short one has gone", lambda: names() == [str(DAY_MS), "box", "zookeeper"])
            ask(connection, [Request(Op.DELETE, "/box/child")])
            until("the container has gone", lambda: names() == [str(DAY_MS), "zookeeper"])
        with old:
            pass


def test_a_torn_end_is_taken_and_a_damaged_or_missing_file_is_named(
    zookeeper, run_import, tmp_path
):
    with zookeeper("old", snapCount=400) as old, session(node := old.nodes[0]) as connection:
        fill(connection, 2000, value_bytes=10)
        stop(old)
    # Its next log then has only these.
    with zookeeper("old") as old, session(node := old.nodes[0]) as connection:
        ask(
            connection,
            [Request(Op.CREATE, f"/{it}", it.encode() * 50) for it in ("first", "second", "last")],
        )
    whole = json.loads(run_import(node.folder).stdout)["znodes"]
    snapshots, logs = files(node, "snapshot"), files(node, "log")
    shutil.copytree(node.folder, tmp_path / "whole")

    def after(change, *more):
        (tmp_path / "backup").unlink(missing_ok=True)
        shutil.rmtree(node.folder)
        shutil.copytree(tmp_path / "whole", node.folder)
        change()
        ran = run_import(node.folder, *more)
        assert (tmp_path / "backup").exists() == (ran.returncode == 0)
        return ran.stderr.splitlines()[-1] if ran.returncode else json.loads(ran.stdout)["znodes"]

    def edit(file, text, change):
        def apply():
            content = file.read_bytes()
            at = content.index(text)
            file.write_bytes(content[:at] + change(content[at:]))

        return apply

    def remove(*all_of):
        return lambda: [it.unlink() for it in all_of]

    assert after(edit(logs[-1], b"lastlast", lambda _: b"")) == whole - 1
    assert after(edit(logs[-1], b"lastlast", lambda rest: bytes(len(rest)))) == whole - 1
    assert after(remove(*snapshots[1:])) == whole
    for file, text, change in [
        (logs[-1], b"secondsecond", lambda rest: b"X" + rest[1:]),
        (logs[-1], b"firstfirst", lambda rest: bytes(300) + rest[300:]),
        (snapshots[-1], b"/bulk/1/", lambda rest: b"/Bulk" + rest[5:]),
    ]:
        assert f"{file} is damaged" in after(edit(file, text, change))
    assert f"the one before {logs[2]}" in after(remove(*snapshots[1:], logs[1]))
    assert "no whole snapshot" in after(remove(*snapshots))
    assert "give --zookeeper-log-dir" in after(remove(*logs))
    assert after(remove(*logs), "--zookeeper-log-dir", tmp_path / "whole") == whole


def test_each_node_past_a_limit_is_named(zookeeper, run_import, tmp_path):
    with zookeeper("old") as old, session(old.nodes[0]) as connection:
        paths = ["/deep" * depth for depth in range(1, 66)] + ["/" + "long" * 1100]
        assert {it.code for it in ask(connection, [Request(Op.CREATE, it) for it in paths])} == {
            Code.OK
        }
    refused = run_import(old.nodes[0].folder)
    assert "cannot take 2 of the nodes" in refused.stderr and not (tmp_path / "backup").exists()
    assert "\n  /deep/deep" in refused.stderr and "\n  /longlong" in refused.stderr


@pytest.mark.skipif("NODES" not in os.environ, reason="a measurement; set NODES")
def test_size(zookeeper, program, tmp_path):
    with zookeeper("old") as old, session(old.nodes[0]) as connection:
        fill(connection, int(os.environ["NODES"]), value_bytes=100)
        stop(old)
    started = time.monotonic()
    command = [
        program,
        "snapshot",
        "import",
        "--zookeeper-dir",
        old.nodes[0].folder,
        tmp_path / "backup",
    ]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    print(f"import: {time.monotonic() - started:.1f} s, {usage.ru_maxrss // 1024} MiB")
    assert status == 0
    with old, Restored(tmp_path / "new", program, tmp_path / "backup") as new:
        started = time.monotonic()
        subprocess.run([program, "compare", old.hosts, new.leader().address], check=True)
        print(f"compare: {time.monotonic() - started:.1f} s")
