"""The kubelet's half of a DRA driver: `python dra_plugin.py DRIVER KUBELET_ROOT KUBECONFIG`, run on a node.

It prepares whatever the scheduler allocated, and prints a line once the kubelet has registered it. The messages are
those of https://github.com/kubernetes/kubelet/blob/master/pkg/apis/dra/v1/api.proto and pluginregistration/v1.
"""

import base64
import http.client
import json
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from device_plugin import field, values


class Plugin:
    def __init__(self, driver: str, endpoint: str, kubeconfig: dict) -> None:
        self._driver = driver
        self._endpoint = endpoint
        cluster = kubeconfig["clusters"][0]["cluster"]
        self._server = cluster["server"].removeprefix("https://")
        self._tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        self._headers = {"Authorization": f"Bearer {kubeconfig['users'][0]['user']['token']}"}

    def describe(self, _request: bytes, _context: object) -> bytes:
        return field(1, "DRAPlugin") + field(2, self._driver) + field(3, self._endpoint) + field(4, "v1.DRAPlugin")

    def note_status(self, request: bytes, _context: object) -> bytes:
        print("registered" if values(request, 1) else values(request, 2), flush=True)
        return b""

    def prepare(self, request: bytes, _context: object) -> bytes:
        reply = b""
        for claim in values(request, 1):
            namespace, uid, name = (values(claim, number)[0].decode() for number in (1, 2, 3))
            devices = (
                field(1, field(1, each["request"]) + field(2, each["pool"]) + field(3, each["device"]))
                for each in self._allocated(namespace, name)
            )
            reply += field(1, field(1, uid) + field(2, b"".join(devices)))
        return reply

    def unprepare(self, request: bytes, _context: object) -> bytes:
        return b"".join(field(1, field(1, values(claim, 2)[0]) + field(2, b"")) for claim in values(request, 1))

    def _allocated(self, namespace: str, name: str) -> list[dict]:
        connection = http.client.HTTPSConnection(self._server, context=self._tls, timeout=30)
        try:
            path = f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims/{name}"
            connection.request("GET", path, headers=self._headers)
            results = json.load(connection.getresponse())["status"]["allocation"]["devices"]["results"]
        finally:
            connection.close()
        return [each for each in results if each["driver"] == self._driver]


def main(driver: str, kubelet_root: str, kubeconfig: str) -> None:
    endpoint = f"{kubelet_root}/plugins_registry/{driver}.sock"
    plugin = Plugin(driver, endpoint, json.loads(Path(kubeconfig).read_text()))
    services = {
        "pluginregistration.Registration": {"GetInfo": plugin.describe, "NotifyRegistrationStatus": plugin.note_status},
        "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
            "NodePrepareResources": plugin.prepare,
            "NodeUnprepareResources": plugin.unprepare,
        },
    }
    handlers = [
        grpc.method_handlers_generic_handler(
            service, {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
        )
        for service, methods in services.items()
    ]
    server = grpc.server(ThreadPoolExecutor(4), handlers)
    server.add_insecure_port(f"unix:{endpoint}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
