"""Ports for pods that listen."""

import socket

from tests.lab.cluster import Lab
from tests.lab.errors import LabError


def free_port() -> int:
    """Lets the system choose."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def log_of(lab: Lab, pod: dict) -> str:
    return lab.kubectl("logs", "--namespace", pod["metadata"]["namespace"], pod["metadata"]["name"])


def wait_until_said(lab: Lab, pod: dict, words: str) -> None:
    """A server's log says when it holds its port. Nothing is sent to it before that."""
    try:
        lab.wait_for(lambda: words in log_of(lab, pod), f"pod {pod['metadata']['name']} to say {words!r}")
    except LabError as error:
        raise LabError(f"{error}\n{log_of(lab, pod)}") from None
