"""Real clients over TLS, and under `who` and `evict`."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError

from processes import PATIENCE, until

pytestmark = pytest.mark.skipif("config.option.backend != 'quorlock'", reason="needs quorlock")


def run(cluster, *arguments):
    return subprocess.check_output(cluster.command(*arguments), text=True, timeout=PATIENCE)


def test_an_evicted_kazoo_holder_is_suspended_before_the_next_holds(cluster, connect):
    events = Queue()
    holder = KazooClient(cluster.hosts, timeout=4)
    holder.start(PATIENCE)
    try:
        holder.add_listener(events.put)
        holder.Lock("/jobs", "first").acquire()
        evicted = run(cluster, "evict", "jobs", "--no-wait", "--json")
        assert json.loads(evicted)["freed"] is False
        assert connect(cluster.hosts).Lock("/jobs", "second").acquire(timeout=PATIENCE)
        assert events.get_nowait() == "SUSPENDED"
        assert events.get(timeout=PATIENCE) == "LOST"
    finally:
        holder.stop()
        holder.close()
    (lock,) = json.loads(run(cluster, "who", "--json"))["locks"]
    assert [(it["label"], it["zookeeper"]) for it in lock["holders"]] == [("second", True)]


def test_who_shows_curators_holder_and_waiter(cluster, spawn, java):
    for _ in range(2):
        spawn([*java, "CuratorLock", cluster.hosts, "/jobs", "1", "cat"])
    until("both are shown", lambda: run(cluster, "who").count("zookeeper") == 2)
    states = [row.split()[1] for row in run(cluster, "who").splitlines()[1:]]
    assert states == ["holding", "waiting"]


def test_kazoo_logs_in_over_tls_by_certificate_or_secret(cluster, tmp_path):
    tls = tmp_path / "tls"
    subprocess.check_output([cluster.program, "certs", tls, "--node=127.0.0.1", "--user=shop"])
    run(cluster, "create", "shop")
    run(cluster, "user", "add", "shop")
    run(cluster, "user", "grant", "shop", "write", "shop")
    secret = run(cluster, "user", "secret", "shop").strip()
    cluster.restart_with("--tls-ca", tls / "ca.pem", "--tls-cert", tls / "node-127.0.0.1.pem")
    for credential in [
        {"certfile": tls / "shop.pem", "keyfile": tls / "shop.pem"},
        {"auth_data": [("digest", secret)]},
    ]:
        client = KazooClient(cluster.hosts, use_ssl=True, ca=tls / "ca.pem", **credential)
        client.start(PATIENCE)
        try:
            with client.Lock("/shop/stock"), pytest.raises(NoAuthError):
                client.create("/mail")
        finally:
            client.stop()
            client.close()


@pytest.mark.parametrize("recipe", ["Lock", "Semaphore"])
def test_a_kazoo_lock_moves_on_when_its_holder_and_waiter_lose_their_grant(
    cluster, tmp_path, recipe
):
    tls = tmp_path / "tls"
    subprocess.check_output([cluster.program, "certs", tls, "--node=127.0.0.1", "--user=shop"])
    run(cluster, "create", "shop")
    run(cluster, "user", "add", "shop")
    run(cluster, "user", "grant", "shop", "write", "shop")
    cluster.restart_with("--tls-ca", tls / "ca.pem", "--tls-cert", tls / "node-127.0.0.1.pem")
    clients = [
        KazooClient(cluster.hosts, use_ssl=True, ca=tls / "ca.pem", certfile=pem, keyfile=pem)
        for pem in (tls / "shop.pem", tls / "shop.pem", tls / "admin.pem")
    ]
    as_admin = ("--ca", tls / "ca.pem", "--cert", tls / "admin.pem")
    with ThreadPoolExecutor() as pool:
        try:
            for client in clients:
                client.start(PATIENCE)
            holder, waiter, other = (getattr(it, recipe)("/shop/stock") for it in clients)
            holder.acquire()
            waiting = pool.submit(lambda: waiter.acquire() and waiter.release())
            until("it waits", lambda: clients[1]._data_watchers or clients[1]._child_watchers)
            run(cluster, "user", "revoke", "shop", "shop", *as_admin)
            assert holder.release()
            # A semaphore's waiter has no place in a queue there, so it may not look at it.
            failure = waiting.exception(PATIENCE)
            assert failure is None if recipe == "Lock" else isinstance(failure, NoAuthError)
            assert other.acquire(timeout=PATIENCE)
        finally:
            for client in clients:
                client.stop()
                client.close()
