"""Runs the tests that are written in Java and JavaScript, and the examples of the manual."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from actor import CLASS_PATH, HERE, INSTALLED
from processes import JAVA, PATIENCE


@pytest.fixture
def run(cluster, tmp_path):
    def run_(*command):
        variables = {**os.environ, "QUORLOCK_ENDPOINTS": cluster.endpoints}
        return subprocess.run(
            command, env=variables, cwd=tmp_path, check=True, timeout=2 * PATIENCE
        )

    return run_


def test_what_only_java_has(run):
    run(*JAVA, "-ea", "-Xcheck:jni", *CLASS_PATH, "JavaOnly")


def test_what_only_node_has(run):
    run("node", "--test", INSTALLED / "node/node_only.mjs")


def blocks(page, language):
    text = (HERE.parents[1] / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


def examples(page, language):
    """The first is a whole program. The others have its imports and its client."""
    found = blocks(page, language)
    assert len(found) > 1
    return found


def test_the_python_manual(run, tmp_path):
    first, *rest = examples("python.md", "python")
    first += """
import contextlib
order = 42
def settle(order: int, token: int) -> None: pass
class redis: lock = contextlib.nullcontext
"""
    rest += blocks("../README.md", "python") + blocks("moving.md", "python")
    rest = "with quorlock.connect() as client:\n" + textwrap.indent("\n".join(rest), "    ")
    (tmp_path / "example.py").write_text(first + rest)
    run(sys.executable, "-m", "mypy", "--check-untyped-defs", "example.py")
    run(sys.executable, "example.py")


def test_the_java_manual(run, tmp_path):
    first, *rest = examples("java.md", "java")
    rest += blocks("../README.md", "java")
    more = "".join(f"{{ {each} }}" for each in rest)
    main = f"public static void main(String[] args) throws Exception {{ try (var client = Client.connect()) {{ {more} }} }}"
    imports = (
        "import java.time.*; import java.util.*; import java.util.concurrent.*; import quorlock.*;"
    )
    settle = "static int order; static void settle(int order, long token) {}"
    for file, text in {
        "Example.java": first,
        "More.java": f"{imports} class More {{ {settle} {main} }}",
    }.items():
        (tmp_path / file).write_text(text)
        run(*JAVA, "-cp", INSTALLED / "quorlock.jar", file)


def test_the_node_manual_and_its_types(run):
    first, *rest = examples("node.md", "ts")
    first += "const order = 42; function settle(_order: number, _token: bigint) {}\n"
    rest += blocks("../README.md", "ts")
    more = "".join(f"{{ {each} }}" for each in rest)
    imports = 'import { escape, Owner, Transaction } from "quorlock";\n'
    file = INSTALLED / "node/example.mts"
    file.write_text(f"{imports}{first}{{ const client = await connect(); {more} }}")
    options = [
        "--strict",
        "--target",
        "es2022",
        "--module",
        "node16",
        "--typeRoots",
        file.with_name("node_modules") / "@types",
    ]
    run(file.with_name("node_modules") / ".bin/tsc", *options, "--types", "node", file)
    run("node", file.with_suffix(".mjs"))


def test_the_http_manual(run, cluster):
    script = "\n".join(examples("http.md", "sh")).replace(
        "127.0.0.1:7381", cluster.nodes[0].http_address
    )
    run("bash", "-euo", "pipefail", "-c", script)
