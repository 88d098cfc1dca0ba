"""Tests with real ZooKeeper clients. `--backend zookeeper` checks the tests themselves."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import pytest
from kazoo.client import KazooClient

from cluster import DEBIAN_ZOOKEEPER, Cluster, Node, Quorlock, ZooKeeper
from processes import JARS, JAVA, PATIENCE, Process
from raw.connection import Closed, Connection
from raw.replies import Greeting

HERE = Path(__file__).resolve().parent


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--backend", choices=["quorlock", "zookeeper"], default="quorlock")
    parser.addoption(
        "--quorlock",
        type=Path,
        default=HERE.parents[1] / "target/debug/quorlock",
        help="the program under test",
    )
    parser.addoption(
        "--applications", action="store_true", help="also ClickHouse, Patroni and Solr"
    )
    parser.addoption("--seeds", help="N, or FIRST-LAST: the differential test's seeds")
    parser.addoption(
        "--zookeeper-jars", default=DEBIAN_ZOOKEEPER, help="the class path of that back end"
    )
    parser.addoption(
        "--reference-jars",
        default=DEBIAN_ZOOKEEPER,
        help="the class path of the ZooKeeper to compare with (3.8.0 or 3.9) and to import from",
    )


@pytest.fixture(autouse=True)
def show_logs(tmp_path: Path) -> Iterator[None]:
    """Prints the end of each process's output, which pytest shows for a failed test."""
    yield
    for log in sorted(tmp_path.rglob("*.log")):
        print(f"--- {log}", *log.read_text(errors="replace").splitlines()[-40:], sep="\n")


@pytest.fixture
def new_cluster(pytestconfig: pytest.Config, tmp_path: Path) -> Callable[..., Cluster]:
    option = pytestconfig.option
    folders = (tmp_path / f"{option.backend}-{number}" for number in count())
    if option.backend == "zookeeper":
        return lambda zookeeper_size=3: ZooKeeper(
            next(folders), zookeeper_size, option.zookeeper_jars
        )
    return lambda **_: Quorlock(next(folders), option.quorlock.resolve())


@pytest.fixture
def program(pytestconfig: pytest.Config) -> Path:
    if pytestconfig.option.backend != "quorlock":
        pytest.skip("needs quorlock")
    return Path(pytestconfig.option.quorlock).resolve()


@pytest.fixture
def new_reference(pytestconfig: pytest.Config, tmp_path: Path) -> Callable[[], Cluster]:
    folders = (tmp_path / f"reference-{number}" for number in count())
    return lambda: ZooKeeper(next(folders), size=1, jars=pytestconfig.option.reference_jars)


@pytest.fixture
def cluster(new_cluster: Callable[[], Cluster]) -> Iterator[Cluster]:
    with new_cluster() as running:
        yield running


@pytest.fixture
def connect_raw(cluster: Cluster) -> Iterator[Callable[..., tuple[Connection, Greeting | Closed]]]:
    """Opens raw connections, and returns each with the answer to its handshake."""
    with ExitStack() as connections:

        def open_connection(
            node: Node, timeout: int = 60_000, session: int = 0, password: bytes = bytes(16)
        ) -> tuple[Connection, Greeting | Closed]:
            connection = connections.enter_context(closing(Connection(node.connect())))
            return connection, connection.greet(timeout, session, password)

        yield open_connection


@pytest.fixture
def connect(cluster: Cluster) -> Iterator[Callable[[str], KazooClient]]:
    """Opens kazoo sessions, which end before the cluster does."""
    clients = []

    def open_session(hosts: str) -> KazooClient:
        clients.append(KazooClient(hosts, timeout=30))
        clients[-1].start(PATIENCE)
        return clients[-1]

    yield open_session
    for client in clients:
        client.stop()
        client.close()


@pytest.fixture
def spawn(tmp_path: Path) -> Iterator[Callable[[Sequence[str | Path]], Process]]:
    processes: list[Process] = []

    def start(command: Sequence[str | Path]) -> Process:
        processes.append(Process(command, tmp_path / f"process-{len(processes)}.log"))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


@pytest.fixture(scope="session")
def java(tmp_path_factory: pytest.TempPathFactory) -> list[str]:
    """Compiles and lints java/, and returns the command that runs a class from it."""
    classes = tmp_path_factory.mktemp("classes")
    path = f"{classes}:{JARS}/curator-recipes.jar:{JARS}/slf4j-nop.jar"
    # Debian's manifests name jars that need not be installed.
    lints = ["-Xlint:all,-path", "-Werror"]
    sources = HERE.glob("java/*.java")
    subprocess.run(
        ["javac", *lints, "-cp", path, "-d", classes, *sources], check=True, timeout=PATIENCE
    )
    return [*JAVA, "-cp", path]
