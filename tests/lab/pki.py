"""The lab's certificate authority, which lives as long as the lab."""

import dataclasses
import secrets
from collections.abc import Sequence
from pathlib import Path

from tests.lab.errors import output_of

# Elliptic keys, because making an RSA key takes a noticeable part of the lab's start.
_REQUEST = ("openssl", "req", "-x509", "-days", "7", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")


@dataclasses.dataclass(frozen=True)
class KeyPair:
    certificate: Path
    key: Path


class Authority:
    def __init__(self, directory: Path):
        directory.mkdir()
        self._directory = directory
        # Python 3.13 refuses an authority that does not state its key's usage.
        self._own = self._issue("/CN=lab", ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"])
        self.certificate = self._own.certificate

    def server(self, *addresses: str, names: Sequence[str] = ()) -> KeyPair:
        alternatives = ",".join([*(f"IP:{address}" for address in addresses), *(f"DNS:{name}" for name in names)])
        return self._sign("/CN=server", ["extendedKeyUsage=serverAuth", f"subjectAltName={alternatives}"])

    def client(self, user: str, groups: Sequence[str] = ()) -> KeyPair:
        return self._sign("".join(f"/O={group}" for group in groups) + f"/CN={user}", ["extendedKeyUsage=clientAuth"])

    def _sign(self, subject: str, extensions: list[str]) -> KeyPair:
        extensions = [*extensions, "basicConstraints=CA:FALSE", "authorityKeyIdentifier=keyid"]
        return self._issue(subject, extensions, "-CA", self._own.certificate, "-CAkey", self._own.key)

    def _issue(self, subject: str, extensions: list[str], *signer: object) -> KeyPair:
        stem = self._directory / secrets.token_hex(4)
        pair = KeyPair(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        config = stem.with_suffix(".cnf")
        config.write_text("\n".join(["[req]", "x509_extensions=x", "[x]", "subjectKeyIdentifier=hash", *extensions]))
        output_of(
            *_REQUEST, "-config", config, "-subj", subject, "-keyout", pair.key, "-out", pair.certificate, *signer
        )
        return pair
