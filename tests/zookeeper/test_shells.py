"""zkCli and the C client's shell create, watch, reconnect and delete."""

from dataclasses import dataclass

import pytest

from processes import until


@dataclass
class Shell:
    command: list[str]
    connected: str
    create_ephemeral: str
    created: str
    watch: str
    watching: str
    changed: str
    deleted: str


ZKCLI = Shell(
    command=["/usr/share/zookeeper/bin/zkCli.sh", "-server"],
    connected="state:SyncConnected type:None",
    create_ephemeral="create -e {}",
    created="Created {}",
    watch="stat -w {}",
    watching="numChildren = 0",
    changed="type:NodeDataChanged path:{}",
    deleted="type:NodeDeleted path:{}",
)
C_CLIENT = Shell(
    command=["/usr/lib/zookeeper/bin/cli_mt", "--host"],
    connected="SESSION_EVENT state = CONNECTED_STATE",
    create_ephemeral="create +e {}",
    created="name = {}",
    watch="get {}",
    watching="ephemeralOwner = ",
    changed="CHANGED_EVENT state = CONNECTED_STATE for path {}",
    deleted="DELETED_EVENT state = CONNECTED_STATE for path {}",
)


@pytest.mark.parametrize("shell", [ZKCLI, C_CLIENT], ids=["zkCli", "C"])
def test_a_session_and_its_watch_outlive_their_node(cluster, connect, spawn, shell):
    def create_and_watch(path):
        client.say(shell.create_ephemeral.format(path))
        client.expect(shell.created.format(path))
        client.say(shell.watch.format(path))
        client.expect(shell.watching)

    # The client knows two nodes. With one of them down, it must start on the other.
    first = cluster.leader()
    second, third = (node for node in cluster.nodes if node is not first)
    cluster.kill(second)
    client = spawn([*shell.command, f"{first.address},{second.address}"])
    client.expect(shell.connected)
    create_and_watch("/before")

    cluster.start(second)
    cluster.kill(first)
    client.expect(shell.connected)
    create_and_watch("/after")

    witness = connect(third.address)
    assert witness.exists("/before").ephemeralOwner == witness.exists("/after").ephemeralOwner != 0
    witness.set("/before", b"changed")
    client.expect(shell.changed.format("/before"))

    client.say("delete /after")
    client.expect(shell.deleted.format("/after"))
    witness.sync("/")
    assert sorted(witness.get_children("/")) == ["before", "zookeeper"]

    client.say("quit")
    assert client.wait() == 0
    until("the closed session's node to go", lambda: not witness.exists("/before"))
