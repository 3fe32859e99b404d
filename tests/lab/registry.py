"""A private image registry on one of the lab's nodes, with TLS and a password, and skopeo to push to it."""

import json
import secrets
import shutil
import socket
from pathlib import Path

import bcrypt

from tests.lab import node_config, tools
from tests.lab.cluster import Lab
from tests.lab.errors import LabError
from tests.lab.node import Node

PORT = 5000
USER = "ada"


class Registry:
    """Serves until the lab's next reset. Every node trusts its certificate.

    skopeo is to be run on a node, with `environment`: it keeps a cache in /var/lib, which must not be the machine's.
    """

    def __init__(self, lab: Lab, node: Node, home: Path):
        self.host = f"{node.address}:{PORT}"
        self.user = USER
        self.password = secrets.token_hex(8)
        programs = tools.debian_packages("registry", "docker-registry", "skopeo") / "usr/bin"
        self.environment = {
            "PATH": f"{programs}:{lab.tools.environment['PATH']}",
            "HOME": home,
            "SSL_CERT_FILE": lab.authority.certificate,
        }
        policy = home / ".config/containers/policy.json"
        policy.parent.mkdir(parents=True)
        policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
        for each in lab.nodes:
            trusted = each.path(node_config.REGISTRY_SETTINGS) / self.host
            trusted.mkdir(parents=True, exist_ok=True)
            shutil.copy(lab.authority.certificate, trusted / "ca.crt")

        # The lowest cost, because the registry checks the password at every request.
        hashed = bcrypt.hashpw(self.password.encode(), bcrypt.gensalt(rounds=4)).decode()
        (home / "htpasswd").write_text(f"{USER}:{hashed}\n")
        pair = lab.authority.server(node.address)
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(home / "images")}},
            "auth": {"htpasswd": {"realm": "lab", "path": str(home / "htpasswd")}},
            "http": {"addr": self.host, "tls": {"certificate": str(pair.certificate), "key": str(pair.key)}},
        }
        (home / "registry.json").write_text(json.dumps(settings))
        log = lab.logs / "registry.log"
        with log.open("a") as file:
            server = node.popen(programs / "docker-registry", "serve", home / "registry.json", stdout=file, stderr=file)

        def listening() -> bool:
            if server.poll() is not None:
                raise LabError(f"the registry exited:\n{log.read_text()[-2000:]}")
            with lab.network(), socket.socket() as connection:
                connection.settimeout(1)
                return connection.connect_ex((node.address, PORT)) == 0

        lab.wait_for(listening, "the registry to listen")
