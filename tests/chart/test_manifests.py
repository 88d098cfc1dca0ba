"""The rendered chart, against the schemas of Kubernetes."""

import subprocess
import tomllib

import kubernetes_validate
import pytest

from pods import CHART, ROOT, Release, render

EVERYTHING = (
    "tls.issuerRef.name=company",
    "tls.authorities=trusted",
    "backups.enabled=true",
    "monitoring.enabled=true",
    "admin.mountBackups=true",
    "zookeeper=true",
    "httpLocks=true",
    "storage.className=fast",
    "placement.priorityClassName=high",
    "listenHost=[::]",
)
PLAIN = ("tls.enabled=false", "insecure=true", "backups.enabled=true", "monitoring.enabled=true")
# Their schemas come with their operators.
OF_OPERATORS = {"Certificate", "ServiceMonitor", "PrometheusRule"}


@pytest.mark.parametrize("settings", [(), EVERYTHING, PLAIN])
def test_it_passes_the_linter_and_the_schemas(settings):
    sets = [f"--set={it}" for it in settings]
    subprocess.run(["helm", "lint", "--strict", CHART, *sets], check=True)
    for manifest in Release(*settings).manifests:
        if manifest["kind"] not in OF_OPERATORS:
            kubernetes_validate.validate(manifest, "1.33", strict=True)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("tls.enabled=false", "set insecure=true"),
        ("replicas=1", "replicas"),
        ("backup.enabled=true", "backup"),
    ],
)
def test_a_mistake_is_named(setting, words):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        render(setting)
    assert words in failure.value.stderr


def test_more_replicas_restart_no_pod():
    three, five = (Release(f"replicas={count}").spec("StatefulSet") for count in (3, 5))
    assert three["template"] == five["template"]


def test_its_version_is_the_programs():
    image = Release().spec("StatefulSet")["template"]["spec"]["containers"][0]["image"]
    workspace = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
    assert image == f"quorlock:{workspace['package']['version']}"
