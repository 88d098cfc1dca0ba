"""The life of a release by the manual, with the chart's own commands, probes and names."""

import json
import os
import re
import subprocess
import time

import pytest

from issuer import Issuer
from pods import NAMESPACE, RELEASE, Release, Site
from processes import Process, until

BUYER = """
while [ ! -e /tmp/stop ]; do
    quorlock lock --connect-timeout 60s stock -- sh -c 'echo $QUORLOCK_TOKEN >>/tmp/sales' || exit
done
"""


class Operator:
    def __init__(self, site):
        self.site = site
        self.pod = site.create("admin", site.release.spec("Deployment")["template"])

    def __call__(self, line):
        ran = self.site.run(self.pod, *line.split())
        assert ran.returncode == 0, ran
        return ran.stdout

    def until_members(self, count):
        names = [f"{RELEASE}-{ordinal}" for ordinal in range(count)]
        for name in names:
            until(
                f"{name} is ready", lambda name=name: self.site.pods[name].passes("readinessProbe")
            )

        def voters():
            members = json.loads(self("quorlock member list --json"))["members"]
            found = {it["peer_address"].split(".")[0]: it for it in members if not it["learner"]}
            return sorted(found) == names and len(members) == count and found

        found = until("all vote", voters)
        # For a member this changes nothing, and returns when no change is under way.
        self("quorlock member add {id} {peer_address}".format(**found[names[0]]))
        self.site.publish_names()
        return {name: it["id"] for name, it in found.items()}


@pytest.fixture
def site_of(tmp_path):
    sites = []
    yield lambda *settings: sites.append(Site(tmp_path, Release(*settings))) or sites[0]
    for site in sites:
        site.close()
    for log in tmp_path.glob("*.log"):
        print(log.name, log.read_text(), sep="\n")


def issue_all(site, issuer, days):
    for certificate in site.release.all("Certificate"):
        site.stored[certificate["spec"]["secretName"]] = issuer.secret(certificate["spec"], days)
    for pod in site.pods.values():
        site.project(pod)


def days_left(site, pod):
    """From a scrape as the ServiceMonitor describes it."""
    monitor = site.release.spec("ServiceMonitor")
    (endpoint,) = monitor["endpoints"]
    tls, port = endpoint["tlsConfig"], pod.port(endpoint["port"])
    files = {
        "--cacert": tls["ca"]["configMap"],
        "--cert": tls["cert"]["secret"],
        "--key": tls["keySecret"],
    }
    command = [
        "curl",
        "-sSf",
        "--noproxy",
        "*",
        "--resolve",
        f"{tls['serverName']}:{port}:{pod.address}",
    ]
    for flag, source in files.items():
        (file := site.folder / flag).write_text(site.stored[source["name"]][source["key"]])
        command += [flag, file]
    url = f"{endpoint['scheme']}://{tls['serverName']}:{port}{endpoint['path']}"
    metrics = subprocess.check_output([*command, url], text=True)
    expiry = re.search(r"(?m)^quorlock_certificate_expiry_timestamp_seconds (\d+)", metrics)[1]
    return round((int(expiry) - time.time()) / 86400)


def test_with_cert_manager_from_the_first_day_to_a_restore(site_of, tmp_path):
    site = site_of(
        *("tls.issuerRef.name=company", "tls.authorities=trusted", "admin.mountBackups=true"),
        *("backups.enabled=true", "monitoring.enabled=true", "zookeeper=true"),
    )
    issuer = Issuer(tmp_path / "issuer")
    site.stored["trusted"] = {"ca.crt": issuer.root}
    issue_all(site, issuer, days=1)

    def start_empty():
        for pod in [site.create_member(ordinal) for ordinal in range(3)]:
            until("it has started", lambda pod=pod: pod.passes("startupProbe"))
            assert pod.passes("livenessProbe") and not pod.passes("readinessProbe")

    start_empty()
    operator = Operator(site)
    operator("quorlock init")
    for line in ("add backup", "grant backup backup /", "add metrics"):
        operator(f"quorlock user {line}")
    operator("quorlock create setting value")
    first = operator.until_members(3)

    # Clients know only the service.
    def client(name, *words):
        endpoints = f"QUORLOCK_ENDPOINTS={RELEASE}.{NAMESPACE}.svc"
        command = site.command(
            operator.pod, "env", endpoints, "QUORLOCK_SESSION_TIMEOUT=60s", *words
        )
        return Process(command, tmp_path / f"{name}.log")

    def sales():
        return [int(line) for line in operator("cat /tmp/sales").split()]

    def sales_go_on():
        goal = len(sales()) + 5
        until("more sales", lambda: len(sales()) >= goal)

    operator("touch /tmp/sales")
    hold = "echo held; until [ -e /tmp/stop ]; do sleep 0.1; done"
    clients = [client("holder", "quorlock", "lock", "held", "--", "sh", "-c", hold)]
    clients += [client(f"buyer{number}", "sh", "-c", BUYER) for number in range(2)]
    try:
        clients[0].expect("held")
        check = site.create("check", site.release.spec("Job")["template"])
        for ordinal in range(3):
            site.delete(f"{RELEASE}-{ordinal}", with_volume=True)
            until("an upgrade is refused", lambda: site.run(check).returncode == 69)
            site.create_member(ordinal)
            second = operator.until_members(3)
            until("an upgrade may begin", lambda: site.run(check).returncode == 0)
            sales_go_on()
            issue_all(site, issuer, days=2 + ordinal)
            for pod in (site.pods[name] for name in second):
                until(
                    "it is renewed", lambda pod=pod, days=2 + ordinal: days_left(site, pod) == days
                )
        assert not set(first.values()) & set(second.values())

        for ordinal in (3, 4):
            site.create_member(ordinal)
        five = operator.until_members(5)
        sales_go_on()
        for name in (f"{RELEASE}-4", f"{RELEASE}-3"):
            operator(f"quorlock member remove {five[name]}")
            site.delete(name, with_volume=True)
        assert operator.until_members(3) == second
        sales_go_on()
        operator("touch /tmp/stop")
        assert [it.wait() for it in clients] == [0, 0, 0]
    finally:
        for each in clients:
            each.kill()
    tokens = sales()
    assert tokens == sorted(set(tokens))

    job = site.create("backup", site.release.spec("CronJob")["jobTemplate"]["spec"]["template"])
    backups = tmp_path / f"{RELEASE}-backups"
    for days in (6, 8):
        (old := backups / f"{days}.backup").touch()
        os.utime(old, (time.time() - days * 86400,) * 2)
    assert (saved := site.run(job)).returncode == 0, saved
    newest, kept = sorted(it.name for it in backups.glob("*.backup"))
    assert kept == "6.backup"
    assert "has no read access" in site.run(job, "quorlock", "get", "setting").stderr

    for name in second:
        site.delete(name, with_volume=True)
    start_empty()
    assert "init --from-backup" in site.run(operator.pod, "quorlock", "status").stderr
    operator(f"quorlock init --from-backup /backups/{newest} --no-holder-left")
    operator.until_members(3)
    assert operator("quorlock get setting").strip() == "value"
    assert int(operator("quorlock lock stock -- printenv QUORLOCK_TOKEN")) > tokens[-1]


def test_without_tls(site_of):
    site = site_of("tls.enabled=false", "insecure=true")
    for ordinal in range(3):
        site.create_member(ordinal)
    operator = Operator(site)
    operator("quorlock init")
    operator.until_members(3)
    assert int(operator("quorlock lock stock -- printenv QUORLOCK_TOKEN")) > 0
