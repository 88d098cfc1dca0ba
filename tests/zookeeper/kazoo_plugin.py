"""A pytest plugin that points kazoo's own tests at the running servers in ZOOKEEPER_HOSTS."""

import os
import sys
from dataclasses import dataclass
from types import ModuleType

import pytest

STOPS_SERVERS = "stops and starts a server through kazoo's own ZooKeeper launcher"
DESELECTED = {
    "TestClient::test_update_host_list": STOPS_SERVERS,
    "TestClient::test_request_queuing_session_expired": STOPS_SERVERS,
    "TestClient::test_request_queuing_session_recovered": STOPS_SERVERS,
    "TestSSLClient::test_create": "needs a TLS port",
    "TestReconfig::test_no_super_auth": "needs reconfig",
    "TestReconfig::test_add_remove_observer": "needs reconfig",
    "TestReconfig::test_bad_input": "needs reconfig",
}


@dataclass
class RunningServer:
    address: str
    running: bool = True


class RunningCluster(list[RunningServer]):
    def terminate(self) -> None:
        """The servers outlive each test class."""

    def get_logs(self) -> list[str]:
        return []


def pytest_configure() -> None:
    # kazoo's launcher imports these only to make certificates.
    for name in ("OpenSSL", "jks"):
        sys.modules[name] = ModuleType(name)
    from kazoo.testing import harness

    cluster = RunningCluster(map(RunningServer, os.environ["ZOOKEEPER_HOSTS"].split(",")))
    harness.get_global_cluster = lambda: cluster


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    deselected = [item for item in items if item.nodeid.partition("::")[2] in DESELECTED]
    config.hook.pytest_deselected(items=deselected)
    items[:] = [item for item in items if item not in deselected]
