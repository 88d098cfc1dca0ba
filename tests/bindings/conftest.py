import itertools
import json
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest

from actor import LIBRARIES, PROGRAM, Actor
from cluster import HOST, Quorlock
from processes import PATIENCE, until


class Cluster(Quorlock):
    def __init__(self, folder):
        super().__init__(folder, PROGRAM)
        self._flags, self.client_flags = ["--http-locks"], []

    def run(self, verb, *arguments):
        command = self.command(verb, *self.client_flags, *arguments)
        return subprocess.check_output(command, text=True, timeout=PATIENCE)

    def queue(self, name):
        """Its holders, and then its waiters."""
        locks = json.loads(self.run("who", "--json", name))["locks"]
        return [entry for lock in locks for entry in lock["holders"] + lock["waiters"]]

    def until_queue(self, name, length):
        until(f"{length} in the queue of {name}", lambda: len(self.queue(name)) == length)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    """With TLS, and the users shop and mail, who may write under their names."""
    folder = tmp_path_factory.mktemp("secured")
    certs = [PROGRAM, "certs", folder / "tls", "--node", HOST, "--user", "shop"]
    subprocess.run(certs, check=True, capture_output=True)
    with Cluster(folder) as it:
        it.tls, it.secrets = folder / "tls", {}
        for user in ("shop", "mail"):
            it.run("user", "add", user)
            it.run("user", "grant", user, "write", user)
            it.secrets[user] = it.run("user", "secret", user).strip()
        node = ("--tls-ca", it.tls / "ca.pem", "--tls-cert", it.tls / f"node-{HOST}.pem")
        it.restart_with("--http-locks", *node)
        it.client_flags = ["--ca", it.tls / "ca.pem", "--cert", it.tls / "admin.pem"]
        for each in it.nodes:
            only = ["--endpoints", each.other_address, "--no-discovery", "--connect-timeout", "60s"]
            subprocess.run(
                [PROGRAM, "ls", *only, *it.client_flags], check=True, capture_output=True
            )
        yield it


@pytest.fixture
def name(request, _numbers=itertools.count()):  # noqa: B008
    """A lock that no other test uses."""
    return f"{request.node.originalname}-{next(_numbers)}"


@pytest.fixture
def launch(tmp_path):
    numbers = itertools.count()
    with ExitStack() as stack:

        def start(command):
            actor = Actor(command, tmp_path / f"actor-{next(numbers)}.log")
            stack.callback(actor.kill)
            return actor

        yield start


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture
def connect(launch, library, cluster):
    def start(endpoints=cluster.endpoints, timeout=60_000, **options):
        actor = launch(library)
        actor.ok("connect", endpoints, timeout=timeout, **options)
        return actor

    return start


class Proxy:
    """While it is not `open`, it holds all bytes back."""

    def __init__(self, target):
        self.open, self._sockets = threading.Event(), [socket.create_server((HOST, 0))]
        self.address = f"{HOST}:{self._sockets[0].getsockname()[1]}"
        self.open.set()
        threading.Thread(target=self._accept, args=[target.split(":")], daemon=True).start()

    def _accept(self, target):
        with suppress(OSError):
            while True:
                ends = [self._sockets[0].accept()[0], socket.create_connection(target)]
                self._sockets += ends
                for way in (ends, ends[::-1]):
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(65536)) and self.open.wait():
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def close(self):
        self.open.set()
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(cluster):
    running = Proxy(cluster.leader().other_address)
    yield running
    running.close()
