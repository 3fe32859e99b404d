"""An API server with inference servers behind its proxy and its forwarded ports."""

import base64
import contextlib
import hashlib
import json
import re
import struct
import urllib.parse

import websocket

from tests.connection import server
from tests.exec import server as with_exec

METRICS = b'vllm:num_requests_running{model_name="m"} 3\nvllm:generation_tokens_total{model_name="m"} 70\n'
SILENT = "silent"  # The connection stays open, and nothing comes.
_TO_A_POD = re.compile(r"/api/v1/namespaces/[^/]+/pods/(?P<pod>[^/:]+)(:(?P<port>\d+))?/(?P<route>\w+)(?P<path>.*)")


def http(body=METRICS, status=200, **headers):
    """Returns the pieces of a reply, as they are sent."""
    fields = {"Content-Length": len(body)} | {name.replace("_", "-"): value for name, value in headers.items()}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return [f"HTTP/1.1 {status} Any\r\n{head}\r\n".encode() + body]


def status(code, message):
    return http(json.dumps(server.refusal(code, message).body).encode(), code)


def unreachable(why="dial tcp 10.0.0.7:8000: connect: connection refused"):
    return status(503, f"error trying to reach service: {why}")


def pod(name, namespace="ml", node="gpu-1", image="vllm/vllm-openai:v0.9.0", command=("vllm", "serve", "m")):
    container = {"name": "main", "image": image, "command": list(command), "ports": [{"containerPort": 8000}]}
    container["resources"] = {"limits": {with_exec.GPU: "1"}}
    state = {"name": "main", "containerID": "containerd://1", "ready": True, "state": {"running": {}}}
    return {
        "metadata": {"name": name, "namespace": namespace, "uid": f"uid-{name}", "labels": {"app": name}},
        "spec": {"nodeName": node, "containers": [container]},
        "status": {
            "phase": "Running",
            "containerStatuses": [state],
        },
    }


class Cluster(with_exec.Namespace):
    """`proxy` and `portforward` take a pod's name and a path. They give pieces, SILENT, or None for a closed port."""

    request_queue_size = 128

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.nodes = [server.node("gpu-1", 8)]
        self.rights = {"proxy", "portforward"}
        self.lists_all_pods = True
        self.proxy = self.portforward = lambda _pod, _path: http()
        self.contacts = []  # the route, pod, port and path of each
        self.reviews = []

    def answer(self, request):
        namespace = re.fullmatch(r"/api/v1/(?:namespaces/([^/]+)/)?pods", request.path)
        if namespace and (namespace[1] or self.lists_all_pods):
            self.requests.append(request)
            items = [each for each in self.pods if namespace[1] in (None, each["metadata"]["namespace"])]
            return self.intercept(request) or server.Reply({"metadata": {}, "items": items})
        return server.Reply({"groups": []}) if request.path == "/apis" else super().answer(request)


class _Handler(with_exec._Handler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["spec"]["resourceAttributes"]
        self.server.reviews.append(asked["subresource"])
        self.reply(server.Reply({"status": {"allowed": asked["subresource"] in self.server.rights}}, 201))

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        target = _TO_A_POD.fullmatch(url.path)
        if not target or target["route"] == "exec":
            return super().do_GET()
        if target["route"] == "portforward":
            return self.forward(target["pod"], int(url.query.removeprefix("ports=")))
        self.server.contacts.append(("proxy", target["pod"], int(target["port"]), target["path"]))
        return self.send(self.server.proxy(target["pod"], target["path"]))

    def forward(self, name, port):
        if isinstance(self.server.portforward, server.Reply):
            self.server.contacts.append(("portforward", name, port, None))
            return self.reply(self.server.portforward)
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        head = f"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n\r\n"
        number = struct.pack("<H", port)
        self.wfile.write(head.encode() + with_exec.frame(0, number) + with_exec.frame(1, number))
        request = websocket.frame_buffer(self.rfile.read, True).recv_frame().data[1:].decode()
        assert "Authorization" not in request
        self.server.contacts.append(("portforward", name, port, path := request.split()[1]))
        self.close_connection = True
        pieces = self.server.portforward(name, path)
        if pieces is None:
            return self.send([with_exec.frame(1, "error forwarding port: connection refused")])
        return self.send(pieces if pieces is SILENT else (with_exec.frame(0, piece) for piece in pieces))

    def send(self, pieces):
        with contextlib.suppress(OSError):
            if pieces is SILENT:
                self.rfile.read()
            else:
                self.wfile.writelines(pieces)
