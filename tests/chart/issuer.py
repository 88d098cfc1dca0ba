"""Stands in for cert-manager: an intermediate authority that signs with openssl what a Certificate asks for."""

import subprocess
from pathlib import Path
from typing import Any

USAGES = {"server auth": "serverAuth", "client auth": "clientAuth"}
AUTHORITY = ["basicConstraints=critical,CA:true", "keyUsage=critical,keyCertSign"]


class Issuer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir()
        self.root = self._sign("root", None, 30, AUTHORITY)[0]
        self.intermediate = self._sign("intermediate", "root", 30, AUTHORITY)[0]

    def _sign(
        self, name: str, issuer: str | None, days: int, extensions: list[str]
    ) -> tuple[str, str]:
        line = (
            f"openssl req -x509 -config /dev/null -nodes -days {days} -subj /CN={name} "
            f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key -out {name}.crt"
        )
        line += f" -CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
        line += "".join(f" -addext {it}" for it in extensions)
        subprocess.run(line.split(), cwd=self._folder, check=True, capture_output=True)
        file = self._folder / name
        return file.with_suffix(".crt").read_text(), file.with_suffix(".key").read_text()

    def secret(self, spec: dict[str, Any], days: int) -> dict[str, str]:
        usages = ",".join(USAGES[it] for it in spec["usages"] if it in USAGES)
        extensions = [f"extendedKeyUsage={usages}", "keyUsage=digitalSignature"]
        if "dnsNames" in spec:
            extensions.append("subjectAltName=" + ",".join(f"DNS:{it}" for it in spec["dnsNames"]))
        certificate, key = self._sign(spec["commonName"], "intermediate", days, extensions)
        return {"tls.crt": certificate + self.intermediate, "tls.key": key, "ca.crt": self.root}
