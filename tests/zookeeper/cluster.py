"""Clusters on loopback that speak the ZooKeeper protocol: quorlock, or ZooKeeper itself."""

import random
import re
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from processes import JARS, JAVA, PATIENCE, Process, until

HOST = "127.0.0.1"
DEBIAN_ZOOKEEPER = f"{JARS}/zookeeper.jar:{JARS}/slf4j-nop.jar"
# Below the kernel's range for outgoing connections, so that a killed node's port stays free.
_PORTS = iter(random.sample(range(10_000, 32_000), 22_000))


def _free_address() -> str:
    while True:
        port = next(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return f"{HOST}:{port}"


def _port(address: str) -> int:
    return int(address.rpartition(":")[2])


@dataclass
class Node:
    id: int
    folder: Path
    address: str = field(default_factory=_free_address)
    peer_address: str = field(default_factory=_free_address)
    # quorlock's native protocol, or ZooKeeper's elections.
    other_address: str = field(default_factory=_free_address)
    http_address: str = field(default_factory=_free_address)
    process: Process | None = None

    def connect(self, timeout: float = PATIENCE) -> socket.socket:
        return socket.create_connection((HOST, _port(self.address)), timeout)

    def ask(self, four_letter_word: str, timeout: float = PATIENCE) -> str:
        with self.connect(timeout) as connection, connection.makefile() as answer:
            connection.sendall(four_letter_word.encode())
            return answer.read()

    def mode(self) -> str | None:
        """The Mode line of `srvr`, which only a serving node has."""
        assert self.process and self.process.running, f"node {self.id} has exited"
        try:
            # A ZooKeeper that is starting sometimes never answers.
            mode = re.search(r"^Mode: (\w+)$", self.ask("srvr", timeout=2), re.MULTILINE)
        except OSError:
            return None
        return mode[1] if mode else None


class Cluster(ABC):
    def __init__(self, folder: Path, size: int = 3) -> None:
        self.nodes = [Node(id, folder / f"node-{id}") for id in range(1, size + 1)]

    @abstractmethod
    def _command(self, node: Node) -> Sequence[str | Path]: ...

    def is_zookeeper_3_8(self) -> bool:
        return isinstance(self, ZooKeeper) and "version: 3.8." in self.leader().ask("srvr")

    def __enter__(self) -> Self:
        try:
            self.start(*self.nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in list(self._live()):
            self.kill(node)

    def _live(self) -> Iterator[Node]:
        return (node for node in self.nodes if node.process)

    @property
    def hosts(self) -> str:
        return ",".join(node.address for node in self.nodes)

    def start(self, *nodes: Node) -> None:
        """Starts or restarts nodes, and waits until all live nodes serve."""
        for node in nodes:
            self._launch(node)
        self.leader()

    def _launch(self, node: Node) -> None:
        node.folder.mkdir(parents=True, exist_ok=True)
        node.process = Process(self._command(node), node.folder.with_suffix(".log"))

    def kill(self, node: Node) -> None:
        assert node.process
        node.process.kill()
        node.process = None

    def leader(self) -> Node:
        """Waits until all live nodes serve and one of them leads."""

        def find() -> Node | None:
            modes = [(node, node.mode()) for node in self._live()]
            leaders = [node for node, mode in modes if mode in ("leader", "standalone")]
            return leaders[0] if len(leaders) == 1 and all(mode for _, mode in modes) else None

        return until("one leader, and a Mode line from each node", find)


class Quorlock(Cluster):
    def __init__(self, folder: Path, program: Path, *flags: str | Path) -> None:
        super().__init__(folder)
        self.program = program
        self._flags: Sequence[str | Path] = flags

    def _membership(self, node: Node) -> Sequence[str]:
        members = ",".join(f"{peer.id}={peer.peer_address}" for peer in self.nodes)
        return "--id", str(node.id), "--initial-cluster", members

    def _command(self, node: Node) -> Sequence[str | Path]:
        return [
            *(self.program, "serve", "--data-dir", node.folder),
            *("--listen", node.other_address, "--peer-listen", node.peer_address),
            *(*self._membership(node), "--zookeeper-listen", node.address),
            *("--http-listen", node.http_address, "--until-stdin-closes", *self._flags),
        ]

    def restart_with(self, *flags: str | Path) -> None:
        """It does not wait, since with TLS the nodes answer no plain word."""
        self.__exit__()
        self._flags = flags
        for node in self.nodes:
            self._launch(node)

    @property
    def endpoints(self) -> str:
        return ",".join(node.other_address for node in self.nodes)

    def command(self, verb: str, *arguments: str | Path) -> list[str | Path]:
        return [self.program, verb, "--endpoints", self.endpoints, *arguments]


class Restored(Quorlock):
    """It begins with a backup."""

    def __init__(self, folder: Path, program: Path, backup: Path, *flags: str | Path) -> None:
        super().__init__(folder, program, *flags)
        self._backup = backup

    def _membership(self, node: Node) -> Sequence[str]:
        peers = ",".join(peer.peer_address for peer in self.nodes)
        return "--peers", peers, "--peer-advertise", node.peer_address

    def start(self, *nodes: Node) -> None:
        for node in nodes:
            self._launch(node)
        init = self.command("init", "--from-backup", self._backup, "--no-holder-left")
        subprocess.run(init, check=True, timeout=2 * PATIENCE)
        self.leader()


class ZooKeeper(Cluster):
    """ZooKeeper, set to quorlock's limits. A cluster of one is standalone."""

    def __init__(
        self, folder: Path, size: int = 3, jars: str = DEBIAN_ZOOKEEPER, *java_options: str
    ) -> None:
        super().__init__(folder, size)
        self._java = [*JAVA, *java_options, "-cp", jars]

    def _command(self, node: Node) -> Sequence[str | Path]:
        settings = {
            "dataDir": node.folder,
            "clientPortAddress": HOST,
            "clientPort": _port(node.address),
            "admin.enableServer": "false",
            "4lw.commands.whitelist": "*",
            "maxClientCnxns": 0,
            "tickTime": 1000,
            "initLimit": 20,
            "syncLimit": 10,
            "minSessionTimeout": 2000,
            "maxSessionTimeout": 600_000,
            "extendedTypesEnabled": "true",
            "forceSync": "no",
            "preAllocSize": 1024,
        }
        if len(self.nodes) > 1:
            for peer in self.nodes:
                settings[f"server.{peer.id}"] = f"{peer.peer_address}:{_port(peer.other_address)}"
        config = node.folder / "zoo.cfg"
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        (node.folder / "myid").write_text(str(node.id))
        return [
            *self._java,
            # A sweep on ZooKeeper's own schedule would make runs differ.
            "-Dznode.container.checkIntervalMs=3600000",
            *("org.apache.zookeeper.server.quorum.QuorumPeerMain", config),
        ]
