"""SASL, the `sasl` and `x509` rules, and the super user."""

import base64
import hashlib
import json
import subprocess
from contextlib import ExitStack

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import AuthFailedError, NoAuthError
from kazoo.security import make_acl

from cluster import Quorlock
from processes import PATIENCE, until
from raw.replies import Code
from raw.requests import Op, Request
from trees import ask, session

SERVER = """
Server {
    org.apache.zookeeper.server.auth.DigestLoginModule required
    user_shop="tür auf"
    user_mail="mail's"
    user_ops="ops";
};
"""
CLIENT = """
Client {{
    org.apache.zookeeper.server.auth.DigestLoginModule required
    username="{}" password="{}";
}};
"""
ROOT_DIGEST = "digest:root:" + base64.b64encode(hashlib.sha1(b"root:root").digest()).decode()


def run(cluster, *arguments):
    return subprocess.check_output(cluster.command(*arguments), text=True, timeout=PATIENCE)


def logs(cluster):
    return "".join(node.process.output for node in cluster.nodes)


@pytest.fixture
def start(program, tmp_path):
    (tmp_path / "server.jaas").write_text(SERVER)
    with ExitStack() as stack:

        def cluster_with(*flags):
            flags = ("--zookeeper-jaas", tmp_path / "server.jaas", *flags)
            cluster = stack.enter_context(Quorlock(tmp_path / "nodes", program, *flags))
            until(
                "version 2",
                lambda: json.loads(run(cluster, "status", "--json"))["cluster_version"] >= 2,
            )
            cluster.flags = flags
            return cluster

        yield cluster_with


@pytest.fixture
def kazoo(start):
    with ExitStack() as stack:

        def log_in(cluster, user=None, password=None, **options):
            if user:
                options["sasl_options"] = {
                    "mechanism": "DIGEST-MD5",
                    "username": user,
                    "password": password,
                }
            client = KazooClient(cluster.hosts, **options)
            stack.callback(client.close)
            stack.callback(client.stop)
            client.start(PATIENCE)
            return client

        yield log_in


def test_kazoo_and_curator_log_in_and_a_wrong_password_is_refused(start, kazoo, java, tmp_path):
    cluster = start("--super-user=sasl:ops")
    shop = kazoo(cluster, "shop", "tür auf")
    shop.create("/shop", acl=[make_acl("auth", "", all=True)])
    assert shop.get_acls("/shop")[0] == [make_acl("sasl", "shop", all=True)]
    for other in (kazoo(cluster), kazoo(cluster, "mail", "mail's")):
        other.sync("/")
        with pytest.raises(NoAuthError):
            other.get("/shop")
    kazoo(cluster, "ops", "ops").set("/shop", b"by the super user")
    with pytest.raises(AuthFailedError):
        kazoo(cluster, "shop", "wrong").get("/shop")

    def curator(user, password):
        (file := tmp_path / "client.jaas").write_text(CLIENT.format(user, password))
        command = [
            *java,
            f"-Djava.security.auth.login.config={file}",
            "CuratorLogin",
            cluster.hosts,
            "/shop",
        ]
        return subprocess.check_output(command, text=True, timeout=PATIENCE).split()[-1]

    assert curator("shop", "tür auf") == "OK"
    assert curator("mail", "mail's") == "NOAUTH"
    assert curator("shop", "wrong") == "AUTHFAILED"
    assert 'the password of "shop" is wrong' in logs(cluster) and "tür" not in logs(cluster)


def test_kerberos_is_refused_at_once(start):
    cluster = start()
    with session(cluster.nodes[0]) as connection:
        (reply,) = ask(connection, [Request(Op.SASL, data=b"\x60\x82\x02\x00\x06\x09")])
    assert reply.code == Code.AUTH_FAILED
    until("the log says why", lambda: "it asks for Kerberos" in logs(cluster))


def test_with_tls_a_subject_is_a_name_and_sasl_logs_in_as_the_user_of_its_name(
    start, kazoo, tmp_path
):
    cluster, tls = start(f"--super-user={ROOT_DIGEST}"), tmp_path / "tls"
    subprocess.check_output([cluster.program, "certs", tls, "--node=127.0.0.1"])
    sign = "req -x509 -config /dev/null -nodes -newkey rsa:2048 -CA ca.pem -CAkey ca-key.pem -keyout shop.key -out shop.crt"
    subject = "/C=DE/O=Example, Inc./emailAddress=a@b/CN=shop"
    subprocess.run(
        ["openssl", *sign.split(), "-subj", subject, "-addext", "extendedKeyUsage=clientAuth"],
        cwd=tls,
        check=True,
    )
    for user in ("shop", "mail"):
        run(cluster, "user", "add", user)
        run(cluster, "user", "grant", user, "write", user)
    cluster.restart_with(
        *cluster.flags, "--tls-ca", tls / "ca.pem", "--tls-cert", tls / "node-127.0.0.1.pem"
    )
    secure = {"use_ssl": True, "ca": tls / "ca.pem"}

    shop = kazoo(cluster, certfile=tls / "shop.crt", keyfile=tls / "shop.key", **secure)
    shop.create("/shop", acl=[make_acl("auth", "", all=True)])
    # As Java's X500Principal has it.
    name = r"CN=shop,1.2.840.113549.1.9.1=#1603614062,O=Example\, Inc.,C=DE"
    assert shop.get_acls("/shop")[0] == [make_acl("x509", name, all=True)]
    admin = kazoo(cluster, certfile=tls / "admin.pem", keyfile=tls / "admin.pem", **secure)
    with pytest.raises(NoAuthError):
        admin.set("/shop", b"")
    admin.add_auth("digest", "root:root")
    admin.set("/shop", b"")

    mail = kazoo(cluster, "mail", "mail's", **secure)
    mail.create("/mail")
    for client, path in [(mail, "/other"), (kazoo(cluster, "ops", "ops", **secure), "/mail/x")]:
        with pytest.raises(NoAuthError):
            client.create(path)
