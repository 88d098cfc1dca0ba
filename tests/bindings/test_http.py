"""The HTTP API against its OpenAPI file, and with TLS. tests/cluster/leases.rs has its behaviour."""

import json
import subprocess

import pytest
import yaml
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from actor import HERE
from processes import PATIENCE

SPEC = yaml.safe_load((HERE.parents[1] / "proto/openapi.yaml").read_text())


def conforms(value, part):
    if "$ref" in part:
        *_, kind, key = part["$ref"].split("/")
        part = SPEC["components"][kind][key]
    schema = {**part["content"]["application/json"]["schema"], "components": SPEC["components"]}
    return Draft202012Validator(schema).is_valid(value)


def post(url, call, body, *flags):
    command = ["curl", "--silent", "--write-out", "\n%{http_code}", *flags, "--json", "@-"]
    output = subprocess.check_output(
        [*command, f"{url}/v1/{call}"], input=json.dumps(body), text=True, timeout=PATIENCE
    )
    text, _, status = output.rpartition("\n")
    operation, answer = SPEC["paths"][f"/v1/{call}"]["post"], json.loads(text)
    assert conforms(
        answer, operation["responses"].get(status, operation["responses"]["default"])
    ), answer
    assert conforms(body, operation["requestBody"]) == (status != "400"), (body, answer)
    return int(status), answer


def test_each_answer_is_as_the_file_says(cluster, name):
    validate(SPEC)
    url = f"http://{cluster.nodes[0].http_address}"
    acquire = {
        "lock": [name, "a/b"],
        "lease_ms": 60_000,
        "label": "x",
        "permits": {"take": 2, "of": 2},
    }
    status, granted = post(url, "acquire", {**acquire, "request_id": "0" * 16, "at_least_ms": 1})
    assert (status, granted["slots"]) == (200, [0, 1])
    lease = {"lease": granted["lease"]}
    for call, body, expected in [
        ("acquire", acquire, 409),
        ("acquire", {**acquire, "wait_ms": 1}, 409),
        ("acquire", {"lock": acquire["lock"], "lease_ms": 1000, "shared": True}, 422),
        ("acquire", {**acquire, "lease_ms": 999}, 400),
        ("acquire", {**acquire, "request_id": "0" * 15}, 400),
        ("acquire", {**acquire, "ttl": 1}, 400),
        ("acquire", {**acquire, "label": "x" * 100_000}, 413),
        ("holders", {"lock": acquire["lock"]}, 200),
        ("inspect", lease, 200),
        ("renew", lease, 200),
        ("release", lease, 200),
        ("renew", lease, 410),
        ("inspect", lease, 410),
        ("release", {}, 400),
    ]:
        assert post(url, call, body)[0] == expected, (call, body)


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_with_tls_a_lease_is_its_users_alone(secured, name, version):
    def call(verb, body, *flags):
        url = f"https://{secured.nodes[0].http_address}"
        return post(url, verb, body, version, "--cacert", secured.tls / "ca.pem", *flags)

    shop, mail = (("--user", secured.secrets[user]) for user in ("shop", "mail"))
    acquire = {"lock": f"shop/{name}", "lease_ms": 60_000, "request_id": "0" * 16}
    assert call("acquire", acquire)[0] == 401
    lease = {"lease": call("acquire", acquire, *shop)[1]["lease"]}
    assert call("acquire", acquire, *mail)[0] == 403
    assert call("holders", {"lock": acquire["lock"]}, *mail)[0] == 403
    for verb in ("inspect", "renew", "release"):
        assert call(verb, lease, *mail)[0] in (401, 403)
    assert call("release", lease, "--cert", secured.tls / "shop.pem") == (200, {"was_held": True})


def test_a_refusal_reaches_a_caller_whose_body_is_slow(secured):
    url = f"https://{secured.nodes[0].http_address}/v1/acquire"
    slow = ["--http2", "--limit-rate", "30k", "--cacert", secured.tls / "ca.pem"]
    command = ["curl", "--silent", "--write-out", "%{http_code}", *slow, "--json", "@-", url]
    assert subprocess.check_output(command, input=b" " * 60_000).endswith(b"401")
