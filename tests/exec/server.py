"""An API server on which the user may read one namespace's pods, and exec into them over a WebSocket."""

import base64
import hashlib
import json
import urllib.parse

import websocket

from tests.connection import server

GPU = "nvidia.com/gpu"
HANGS_UNTIL_CTRL_C = []


def frame(channel, data):
    payload = bytes([channel]) + (data.encode() if isinstance(data, str) else data)
    return websocket.ABNF(1, 0, 0, 0, websocket.ABNF.OPCODE_BINARY, 0, payload).format()


def prints(text):
    pieces = [frame(1, text[start : start + 32768]) for start in range(0, len(text), 32768)]
    return [frame(1, ""), *pieces, frame(3, json.dumps({"status": "Success"}))]


def fails(message, stdout=""):
    return [frame(1, stdout), frame(3, json.dumps({"status": "Failure", "message": message}))]


def forbidden(verb, resource):
    return server.refusal(403, f'{resource} is forbidden: User "ada" cannot {verb} resource "{resource}"')


class Namespace(server.ApiServer):
    def __init__(self, **options):
        super().__init__(**options)
        self.RequestHandlerClass = _Handler
        self.nodes = None  # they may not be listed
        self.claims = None
        self.pods = []
        self.scripts = {}  # by pod and container: frames or a refusal, or a function of the command that gives them

    def add(self, name, script=None, limits=None, waiting=None, spec=None, annotations=None, containers=None):
        """A text as `script` is printed. `containers` has a script for each of several."""
        containers, limits = containers or {"main": script}, {GPU: "1"} if limits is None else limits
        state = {"waiting": {"reason": waiting}} if waiting else {"running": {}}
        metadata = {"name": name, "namespace": "ml", "uid": f"uid-{name}", "annotations": annotations or {}}
        own = [{"name": each, "resources": {"limits": limits}} for each in containers]
        statuses = [{"name": each, "containerID": f"containerd://{each}1", "state": state} for each in containers]
        status = {"phase": "Pending" if waiting else "Running", "containerStatuses": statuses}
        spec = {"nodeName": "gpu-1", "containers": own, **(spec or {})}
        self.pods.append({"metadata": metadata | {"labels": {"app": name}}, "spec": spec, "status": status})
        self.scripts |= {(name, container): each for container, each in containers.items()}

    @property
    def execs(self):
        return [each for each in self.requests if each.path.endswith("/exec")]

    def answer(self, request):
        self.requests.append(request)
        if reply := self.intercept(request):
            return reply
        if request.path == "/apis":
            version = {"groupVersion": "resource.k8s.io/v1"}
            group = {"name": "resource.k8s.io", "preferredVersion": version, "versions": [version]}
            return server.Reply({"groups": [group]})
        if request.path.endswith("/exec"):
            script = self.scripts[request.path.split("/")[-2], request.query["container"]]
            script = script(request.query["command"]) if callable(script) else script
            return prints(script) if isinstance(script, str) else script
        items = {
            "/api/v1/nodes": self.nodes,
            "/api/v1/namespaces/ml/pods": self.pods,
            "/apis/resource.k8s.io/v1/namespaces/ml/resourceclaims": self.claims,
        }.get(request.path)
        if items is None:
            return forbidden("list", request.path.rpartition("/")[2])
        return server.Reply({"metadata": {}, "items": items})


class _Handler(server._ApiHandler):
    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        if self.headers["Upgrade"] != "websocket":
            return super().do_GET()
        query = {key: " ".join(values) for key, values in urllib.parse.parse_qs(url.query).items()}
        reply = self.server.answer(server.Request(url.path, query, self.headers, self.client_name()))
        if isinstance(reply, server.Reply):
            return self.reply(reply)
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        head = f"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n\r\n"
        self.close_connection = True
        self.wfile.write(head.encode() + b"".join(reply))  # at once, so that frames arrive along with the headers
        if reply is HANGS_UNTIL_CTRL_C:
            if websocket.frame_buffer(self.rfile.read, True).recv_frame().data == b"\x00\x03":
                self.wfile.write(b"".join(fails("exit code 130")))
        elif not reply:  # it hangs until the client leaves
            self.rfile.read()
        return None
