"""The administrator's requests to the API server. Starting kubectl for each would dominate every wait."""

import http.client
import json
import ssl
from pathlib import Path
from typing import Any

from tests.lab import namespaces, network
from tests.lab.errors import LabError

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"


class ApiError(LabError):
    def __init__(self, status: int, message: str):
        super().__init__(message)
        self.status = status


class Api:
    """Usable from any thread, inside the lab's network or not."""

    def __init__(self, lab_pid: int, authority: Path, token: str):
        self._lab_pid = lab_pid
        self._tls = ssl.create_default_context(cafile=authority)
        self._token = token

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json", tolerate: int = 0
    ) -> Any:
        """Returns the parsed reply, or None for the tolerated error status."""
        connection = http.client.HTTPSConnection(network.LAB_ADDRESS, network.API_PORT, context=self._tls, timeout=60)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        try:
            with namespaces.entered(self._lab_pid, "net"):
                connection.connect()
            connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status == tolerate:
            return None
        if response.status >= 400:
            raise ApiError(response.status, f"{method} {path}: {response.status} {text[:1000]}")
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def get(self, path: str) -> Any:
        """None if there is no such object."""
        return self.request("GET", path, tolerate=404)

    def patch(self, path: str, body: object, content_type: str = MERGE_PATCH) -> Any:
        return self.request("PATCH", path, body, content_type)

    def ensure(self, collection: str, name: str) -> None:
        """Creates an object that needs only a name, unless it exists."""
        self.request("POST", collection, {"metadata": {"name": name}}, tolerate=409)
