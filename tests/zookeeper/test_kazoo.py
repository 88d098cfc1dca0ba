"""kazoo's own tests, run from the installed package."""

import os
import subprocess
import sys
from pathlib import Path

import kazoo

# The other files test kazoo's internals, or need SASL or read-only mode.
TOPICS = "barrier cache client counter election lease lock partitioner party queue watchers"


def test_kazoos_own_tests_pass(cluster, tmp_path):
    folder = Path(kazoo.__file__).parent / "tests"
    files = [folder / f"test_{topic}.py" for topic in TOPICS.split()]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "--show-capture=no", "--maxfail=10"]
        + ["-p", "kazoo_plugin", "-p", "no:cacheprovider", *files],
        env=os.environ
        | {"PYTHONPATH": str(Path(__file__).parent), "ZOOKEEPER_HOSTS": cluster.hosts},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        timeout=180,
        check=False,
    )
    print(run.stdout)
    assert run.returncode == 0
    assert run.stdout.splitlines()[-1].startswith("225 passed, 7 deselected")
