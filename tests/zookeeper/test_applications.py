"""ClickHouse and Patroni move from ZooKeeper by the manual's steps, and Solr finds its ensemble healthy."""

import json
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from cluster import HOST, Restored, _free_address, _port
from processes import PATIENCE, until

pytestmark = pytest.mark.skipif("not config.option.applications", reason="pass --applications")

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
AS_POSTGRES = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]


def free_port():
    return _port(_free_address())


def output(*command):
    """None if it fails."""
    ran = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    print(ran.stderr, end="")
    return None if ran.returncode else ran.stdout


def stop(process):
    process.signal(signal.SIGTERM)
    process.wait()


@pytest.fixture
def move(program, tmp_path):
    @contextmanager
    def moved(old):
        (node,) = old.nodes
        stop(node.process)
        old.kill(node)
        assert output(
            program, "snapshot", "import", "--zookeeper-dir", node.folder, tmp_path / "backup"
        )
        with Restored(tmp_path / "new", program, tmp_path / "backup") as new:
            with old:
                assert output(program, "compare", old.hosts, new.hosts)
            yield new

    return moved


def test_clickhouse(new_reference, move, spawn, tmp_path):
    port, between = free_port(), free_port()

    def start(cluster):
        nodes = "".join(
            f"<node><host>{HOST}</host><port>{_port(it.address)}</port></node>"
            for it in cluster.nodes
        )
        (config := tmp_path / "clickhouse.xml").write_text(f"""<yandex>
            <logger><console>1</console><level>warning</level></logger>
            <listen_host>{HOST}</listen_host><tcp_port>{port}</tcp_port>
            <interserver_http_host>{HOST}</interserver_http_host><interserver_http_port>{between}</interserver_http_port>
            <path>{tmp_path}/clickhouse/</path><mark_cache_size>5368709120</mark_cache_size>
            <profiles><default/></profiles><quotas><default/></quotas>
            <users><default>
                <password/><networks><ip>{HOST}</ip></networks><profile>default</profile><quota>default</quota>
            </default></users>
            <zookeeper>{nodes}</zookeeper>
        </yandex>""")
        server = spawn(["clickhouse-server", f"--config-file={config}"])
        until("it answers", lambda: query("SELECT 1"))
        return server

    def query(text):
        return output("clickhouse-client", "--host", HOST, "--port", str(port), "--query", text)

    def insert(table, number):
        assert query(f"INSERT INTO {table} VALUES ({number})") is not None

    def until_both_have(rows):
        for table in ("one", "two"):
            total = f"SELECT count(), sum(n) FROM {table}"
            until(total, lambda total=total: query(total) == f"{rows}\t{sum(range(rows))}\n")

    with new_reference() as old:
        server = start(old)
        for table in ("one", "two"):
            engine = f"ReplicatedMergeTree('/tables/sales', '{table}') ORDER BY n"
            assert query(f"CREATE TABLE {table} (n UInt32) ENGINE = {engine}") is not None
        for number in range(20):
            insert("one", number)
        until_both_have(20)
        stop(server)
        with move(old) as new:
            server = start(new)
            until(
                "it may write",
                lambda: query("SELECT sum(is_readonly) FROM system.replicas") == "0\n",
            )
            # The first five are repeats, which it must still know.
            for number in range(15, 40):
                insert(["one", "two"][number % 2], number)
            until_both_have(40)
            stop(server)


def test_patroni(new_reference, move, spawn):
    with ExitStack() as stack:
        # pytest's folders are closed to other users.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.chown(folder, "postgres")
        ports = {name: (free_port(), free_port()) for name in ("one", "two")}
        for name in ports:
            stack.callback(
                output,
                *AS_POSTGRES,
                POSTGRES / "pg_ctl",
                "stop",
                "-m",
                "immediate",
                "-D",
                folder / name,
            )

        def start(name, cluster):
            database, api = (f"{HOST}:{port}" for port in ports[name])
            settings = {
                "scope": "shop",
                "name": name,
                "zookeeper": {"hosts": cluster.hosts.split(",")},
                "restapi": {"listen": api, "connect_address": api},
                "bootstrap": {"dcs": {"loop_wait": 1, "retry_timeout": 5, "ttl": 21}},
                "postgresql": {
                    "listen": database,
                    "connect_address": database,
                    "data_dir": str(folder / name),
                    "bin_dir": str(POSTGRES),
                    "pgpass": str(folder / f"{name}.pgpass"),
                    "parameters": {"unix_socket_directories": str(folder)},
                    "pg_hba": [f"host {it} all {HOST}/32 trust" for it in ("all", "replication")],
                    "authentication": {
                        "superuser": {"username": "postgres"},
                        "replication": {"username": "copier"},
                    },
                },
            }
            (folder / f"{name}.yaml").write_text(json.dumps(settings))
            process = spawn([*AS_POSTGRES, "patroni", folder / f"{name}.yaml"])
            stack.callback(process.kill)
            return process

        def control(*arguments):
            return output("patronictl", "-c", folder / "one.yaml", *arguments)

        def until_states(**expected):
            def states():
                members = json.loads(control("list", "-f", "json") or "[]")
                return {
                    it["Member"]: it["Role"] == "Leader" and "leader" or it["State"]
                    for it in members
                }

            until(str(expected), lambda: states() == expected)

        def sql(name, text):
            return output(
                POSTGRES / "psql",
                "-h",
                HOST,
                "-p",
                str(ports[name][0]),
                "-U",
                "postgres",
                "-Atc",
                text,
            )

        with new_reference() as old:
            members = [start("one", old)]
            until_states(one="leader")
            members.append(start("two", old))
            until_states(one="leader", two="streaming")
            assert sql("one", "CREATE TABLE sales AS SELECT 1 AS n")
            assert control("pause", "--wait")
            for member in members:
                stop(member)
            with move(old) as new:
                assert sql("one", "INSERT INTO sales VALUES (2)"), "the database has stayed up"
                members = [start(name, new) for name in ports]
                until_states(one="leader", two="streaming")
                assert "ttl: 21" in control("show-config") and control("resume", "--wait")
                assert control("switchover", "--force", "--candidate", "two")
                until_states(one="streaming", two="leader")
                until("it takes writes", lambda: sql("two", "INSERT INTO sales VALUES (3)"))
                until("the other has all", lambda: sql("one", "SELECT sum(n) FROM sales") == "6\n")
                for member in members:
                    stop(member)


def test_solr(cluster, spawn, tmp_path):
    port = free_port()
    (home := tmp_path / "solr").mkdir()
    settings = [f"SOLR_{it}_DIR={home}" for it in ("LOGS", "PID")] + [
        f"SOLR_HOST={HOST}",
        f"STOP_PORT={free_port()}",
    ]
    options = ["-f", "--force", "-z", cluster.hosts, "-p", str(port), "--solr-home", home]
    solr = spawn(["env", *settings, "solr", "start", *options])

    def status():
        address = f"http://{HOST}:{port}/solr/admin/zookeeper/status"
        with suppress(OSError), urlopen(address, timeout=PATIENCE) as answer:
            return json.load(answer)["zkStatus"]

    until("it answers", status)
    said = status()
    assert (said["status"], said["mode"], said["ensembleSize"]) == ("green", "ensemble", 3), said
    stop(solr)
