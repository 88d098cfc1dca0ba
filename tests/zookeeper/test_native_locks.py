"""A native mutex shares one queue with Curator's mutex or kazoo's Lock, and with no other recipe."""

import sys
from pathlib import Path

import pytest
from kazoo.exceptions import BadArgumentsError, NoAuthError

from processes import until

LOCK = "/jobs"
BUSY, REFUSED = 75, 1
UUID = "0a1b2c3d-0a1b-4c3d-8a1b-0a1b2c3d4e5f"
OTHER_RECIPES = {
    "Curator read lock": f"_c_{UUID}-__READ__",
    "Curator write lock": f"_c_{UUID}-__WRIT__",
    "Curator leader latch": f"_c_{UUID}-latch-",
    "kazoo ReadLock": f"{UUID.replace('-', '')}__rlock__",
    "bare sequence": "",
}
# Arguments: a folder and a name. It holds the lock until a file of that name appears there.
HOLD = """cd "$0"; echo "$1 enters" >> journal
    timeout 120 sh -c 'until [ -e "$0" ]; do sleep 0.02; done' "$1"
    echo "$1 leaves" >> journal"""
# The pause between reading and writing makes any overlap lose an increment.
INCREMENT = 'count=$(cat "$0"); sleep 0.01; echo $((count + 1)) > "$0"'

pytestmark = pytest.mark.skipif("config.option.backend != 'quorlock'", reason="needs quorlock")


class Contenders:
    """Starts processes of any kind that run shell scripts under the lock."""

    def __init__(self, cluster, witness, spawn, java, folder):
        self.cluster, self.witness, self.spawn, self.folder = cluster, witness, spawn, folder
        self.programs = {
            "Curator": [*java, "CuratorLock"],
            "kazoo": [sys.executable, Path(__file__).with_name("kazoo_lock.py")],
        }
        self.journal = folder / "journal"
        self.journal.touch()

    def entries(self):
        self.witness.sync(LOCK)
        return self.witness.get_children(LOCK)

    def enqueue(self, kind, script, *arguments, times=1):
        """Returns once the new process has its place in the queue."""
        job = ["sh", "-c", script, *arguments]
        if kind == "native":
            repeat = 'for _ in $(seq "$0"); do "$@" || exit; done'
            command = [
                "sh",
                "-c",
                repeat,
                str(times),
                *self.cluster.command("lock", LOCK, "--", *job),
            ]
        else:
            command = [*self.programs[kind], self.cluster.hosts, LOCK, str(times), *job]
        ahead = len(self.entries())
        process = self.spawn(command)
        until(f"a {kind} entry", lambda: len(self.entries()) == ahead + 1)
        return process

    def hold(self, kind, name):
        return self.enqueue(kind, HOLD, self.folder, name)

    def await_entering(self, name):
        until(f"{name} to enter", lambda: f"{name} enters" in self.journal.read_text())

    def release(self, name):
        (self.folder / name).touch()

    def try_native(self):
        return self.spawn(self.cluster.command("lock", "--no-wait", LOCK, "--", "true")).wait()


@pytest.fixture
def contenders(cluster, connect, spawn, java, tmp_path):
    witness = connect(cluster.hosts)
    # kazoo makes its lock node only once, so the node must not vanish with its last entry.
    witness.create(LOCK)
    return Contenders(cluster, witness, spawn, java, tmp_path)


@pytest.mark.parametrize("peer", ["Curator", "kazoo"])
@pytest.mark.parametrize("arrivals", ["NPNPPNN", "PNPNNPP"], ids=["native first", "peer first"])
def test_both_kinds_hold_the_lock_in_arrival_order(contenders, peer, arrivals):
    kinds = [{"N": "native", "P": peer}[letter] for letter in arrivals]
    names = [f"{kind}-{place}" for place, kind in enumerate(kinds)]
    processes = [contenders.hold(kind, name) for kind, name in zip(kinds, names, strict=True)]

    expected = []
    for name, process in zip(names, processes, strict=True):
        contenders.await_entering(name)
        assert contenders.try_native() == BUSY
        contenders.release(name)
        assert process.wait() == 0
        expected += [f"{name} enters", f"{name} leaves"]
    assert contenders.journal.read_text().splitlines() == expected
    assert contenders.entries() == []
    assert contenders.try_native() == 0


@pytest.mark.parametrize("peer", ["Curator", "kazoo"])
def test_a_counter_that_both_kinds_increment_is_exact(contenders, peer, tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")
    # All queue behind a gate, or the quick starters would finish before the others began.
    contenders.hold("native", "gate")
    kinds = ["native", peer] * 2
    processes = [contenders.enqueue(kind, INCREMENT, counter, times=25) for kind in kinds]
    contenders.release("gate")
    assert [process.wait() for process in processes] == [0, 0, 0, 0]
    assert int(counter.read_text()) == 100


def test_a_native_entry_bears_both_markers_and_only_its_owner_can_change_it(contenders):
    holder = contenders.hold("native", "holder")
    name = "native-lock-0000000000__lock__0000000000"
    assert contenders.entries() == [name]
    with pytest.raises(NoAuthError):
        contenders.witness.delete(f"{LOCK}/{name}")
    with pytest.raises(NoAuthError):
        contenders.witness.set(f"{LOCK}/{name}", b"mine")
    assert contenders.try_native() == BUSY
    contenders.release("holder")
    assert holder.wait() == 0


def test_other_recipes_cannot_join_a_native_entry(contenders):
    holder = contenders.hold("native", "holder")
    for recipe, prefix in OTHER_RECIPES.items():
        with pytest.raises(BadArgumentsError):
            contenders.witness.create(f"{LOCK}/{prefix}", ephemeral=True, sequence=True)
            pytest.fail(f"a {recipe} joined the queue")
    contenders.release("holder")
    assert holder.wait() == 0
    assert contenders.entries() == []


def test_a_native_acquire_cannot_join_other_recipes(contenders):
    for recipe, prefix in OTHER_RECIPES.items():
        entry = contenders.witness.create(f"{LOCK}/{prefix}", ephemeral=True, sequence=True)
        assert contenders.try_native() == REFUSED, recipe
        contenders.witness.delete(entry)
        assert contenders.try_native() == 0, recipe
