"""Stands in for Kubernetes: it runs a rendered chart's pods, each on a network namespace of its own.

A container has its manifest's command, variables, user, mounts and read-only root, and the host's /usr as its
image. Run it in a network and a mount namespace that nothing else uses.
"""

import itertools
import os
import re
import shutil
import ssl
import subprocess
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from processes import PATIENCE, Process

Manifest = dict[str, Any]

ROOT = Path(__file__).parents[2]
CHART = ROOT / "cluster-scripts/chart"
PROGRAM = Path(os.environ.get("QUORLOCK_BIN", ROOT / "target/debug/quorlock"))
RELEASE, NAMESPACE = "locks", "shop"
_NUMBERS = itertools.count(2)


def _ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


def render(*settings: str) -> str:
    sets = [word for setting in settings for word in ("--set", setting)]
    command: list[str | Path] = [
        "helm",
        "template",
        RELEASE,
        CHART,
        "--namespace",
        NAMESPACE,
        *sets,
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Release:
    def __init__(self, *settings: str) -> None:
        self.manifests: list[Manifest] = [it for it in yaml.safe_load_all(render(*settings)) if it]

    def all(self, kind: str) -> list[Manifest]:
        return [it for it in self.manifests if it["kind"] == kind]

    def spec(self, kind: str) -> Manifest:
        (only,) = self.all(kind)
        return dict(only["spec"])


@dataclass
class Pod:
    name: str
    template: Manifest
    number: int
    # The service under which it has a name.
    subdomain: str | None
    process: Process | None = None

    @property
    def address(self) -> str:
        return f"10.77.0.{self.number}"

    @property
    def container(self) -> Manifest:
        return dict(self.template["spec"]["containers"][0])

    def port(self, name: str) -> int:
        return next(
            int(it["containerPort"]) for it in self.container["ports"] if it["name"] == name
        )

    def has(self, labels: dict[str, str]) -> bool:
        return bool(labels.items() <= self.template["metadata"]["labels"].items())

    def passes(self, probe: str) -> bool:
        """As the kubelet, it checks no certificate and shows none."""
        get = self.container[probe]["httpGet"]
        url = f"{get['scheme'].lower()}://{self.address}:{self.port(get['port'])}{get['path']}"
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        try:
            with urllib.request.build_opener(*handlers).open(url, timeout=5):
                return True
        except (urllib.error.URLError, OSError):
            return False


class Site:
    def __init__(self, folder: Path, release: Release) -> None:
        self.folder, self.release = folder, release
        self.pods: dict[str, Pod] = {}
        # Secrets and config maps.
        self.stored: dict[str, dict[str, str]] = {}
        self._generations = itertools.count()
        (folder / "hosts").touch()
        for line in (
            "link add pods type bridge",
            "addr add 10.77.0.1/24 dev pods",
            "link set pods up",
        ):
            _ip(line)

    def close(self) -> None:
        for name in list(self.pods):
            self.delete(name)
        _ip("link del pods")

    def create(self, name: str, template: Manifest, subdomain: str | None = None) -> Pod:
        """It gets an address that no pod has had."""
        pod = self.pods[name] = Pod(name, template, next(_NUMBERS), subdomain)
        net = f"pod{pod.number}"
        for line in (
            f"netns add {net}",
            f"link add {net} master pods type veth peer eth0 netns {net}",
            f"link set {net} up",
            f"-n {net} addr add {pod.address}/24 dev eth0",
            f"-n {net} link set eth0 up",
            f"-n {net} link set lo up",
        ):
            _ip(line)
        self.project(pod)
        self.publish_names()
        return pod

    def start(self, pod: Pod) -> None:
        pod.process = Process(self.command(pod), self.folder / f"{pod.name}.log")

    def create_member(self, ordinal: int) -> Pod:
        spec = self.release.spec("StatefulSet")
        pod = self.create(f"{RELEASE}-{ordinal}", spec["template"], spec["serviceName"])
        self.start(pod)
        return pod

    def delete(self, name: str, with_volume: bool = False) -> None:
        pod = self.pods.pop(name)
        if pod.process:
            pod.process.kill()
        _ip(f"link del pod{pod.number}")
        _ip(f"netns del pod{pod.number}")
        if with_volume:
            shutil.rmtree(self.folder / f"data-{name}")

    def publish_names(self) -> None:
        """A service's name stands for its ready pods, or all if it says so."""
        lines = ["127.0.0.1 localhost"]
        for service in self.release.all("Service"):
            spec, name = service["spec"], service["metadata"]["name"]
            full = f"{name}.{NAMESPACE}.svc.cluster.local"
            for pod in (it for it in self.pods.values() if it.has(spec["selector"])):
                if spec.get("publishNotReadyAddresses") or pod.passes("readinessProbe"):
                    own = f"{pod.name}.{full}" if pod.subdomain == name else ""
                    lines.append(f"{pod.address} {own} {full} {name}.{NAMESPACE}.svc")
        # In place and never shorter, since the pods have it mounted and may be reading.
        with (self.folder / "hosts").open("r+") as hosts:
            hosts.write("\n".join(lines).ljust(4000) + "\n")

    def project(self, pod: Pod) -> None:
        """Brings its secrets up to date as the kubelet does, by swapping one symlink."""
        for volume in (it for it in pod.template["spec"].get("volumes", []) if "projected" in it):
            folder = self._volume(pod, volume["name"])
            version = folder / f"..{next(self._generations)}"
            version.mkdir()
            for source in volume["projected"]["sources"]:
                (stored,) = source.values()
                for item in stored["items"]:
                    file, link = version / item["path"], folder / item["path"]
                    file.write_text(self.stored[stored["name"]][item["key"]])
                    file.chmod(volume["projected"]["defaultMode"])
                    os.chown(file, 0, pod.template["spec"]["securityContext"]["fsGroup"])
                    if not link.is_symlink():
                        link.symlink_to(f"..data/{item['path']}")
            (folder / "..new").symlink_to(version.name)
            (folder / "..new").rename(folder / "..data")

    def _volume(self, pod: Pod, name: str) -> Path:
        spec = pod.template["spec"]
        listed: Manifest = next((it for it in spec.get("volumes", []) if it["name"] == name), {})
        claim = listed.get("persistentVolumeClaim", {}).get("claimName", f"{name}-{pod.name}")
        folder = Path(self.folder, claim)
        if not folder.exists():
            (folder / "lost+found").mkdir(parents=True, mode=0o700)
            os.chown(folder, 0, spec["securityContext"]["fsGroup"])
            folder.chmod(0o2775)
        return folder

    def command(self, pod: Pod, *words: str) -> list[str | Path]:
        """What runs `words` in the pod's container, or else the container's own command."""
        container, user = pod.container, pod.template["spec"]["securityContext"]
        fields = {"metadata.name": pod.name}
        variables = {"PATH": "/image:/usr/bin"} | {
            it["name"]: it["value"]
            if "value" in it
            else fields[it["valueFrom"]["fieldRef"]["fieldPath"]]
            for it in container.get("env", [])
        }
        own = container["command"] + container.get("args", [])
        expanded = [re.sub(r"\$\((\w+)\)", lambda it: variables[it[1]], word) for word in own]

        sandbox: list[str | Path] = ["ip", "netns", "exec", f"pod{pod.number}", "bwrap"]
        sandbox += [
            "--unshare-pid",
            "--die-with-parent",
            "--clearenv",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
        ]
        images = {"/usr": "/usr", "/bin": "/bin", "/lib": "/lib", "/lib64": "/lib64"}
        images |= {str(PROGRAM): "/image/quorlock", str(self.folder / "hosts"): "/etc/hosts"}
        mounts = [("--ro-bind-try", source, target) for source, target in images.items()]
        for mount in container.get("volumeMounts", []):
            kind = "--ro-bind" if mount.get("readOnly") else "--bind"
            mounts.append((kind, str(self._volume(pod, mount["name"])), mount["mountPath"]))
        for kind, source, target in mounts:
            # The parents that bwrap makes by itself are for root only.
            sandbox += ["--dir", Path(target).parent, kind, source, target]
        if container["securityContext"]["readOnlyRootFilesystem"]:
            sandbox += ["--remount-ro", "/"]
        sandbox += [word for pair in variables.items() for word in ("--setenv", *pair)]
        sandbox += ["setpriv", f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}"]
        return [*sandbox, f"--groups={user['fsGroup']}", "--no-new-privs", *(words or expanded)]

    def run(self, pod: Pod, *words: str) -> subprocess.CompletedProcess[str]:
        command = self.command(pod, *words)
        return subprocess.run(
            command, capture_output=True, text=True, timeout=2 * PATIENCE, check=False
        )
