"""A reverse proxy in front of the lab's API server, which lets a test spoil any request or reply."""

import contextlib
import http.client
import http.server
import json
import re
import ssl
import threading
import urllib.parse
from collections.abc import Iterable
from dataclasses import dataclass, field

from tests.lab import LAB_ADDRESS

_PASSED_ON = ("Accept", "Content-Type")


class CutError(Exception):
    """Raised by a rule, or by a reply's pieces, to drop the connection."""


@dataclass
class Reply:
    pieces: Iterable[bytes]
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    def read(self):
        self.pieces = [b"".join(self.pieces)]
        return self.pieces[0]


def status(code, message):
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message}


def refusal(code, message, headers=None):
    return Reply([json.dumps(status(code, message)).encode()], code, headers or {})


def then_cut(*pieces):
    yield from pieces
    raise CutError


class Request:
    def __init__(self, lab, handler, closing):
        self._lab, self._closing, self._url = lab, closing, handler.path
        self._headers = {name: handler.headers[name] for name in _PASSED_ON if name in handler.headers}
        self.method = handler.command
        self.path, _, query = handler.path.partition("?")
        self.query = dict(urllib.parse.parse_qsl(query))
        self.body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        self.token = handler.headers.get("Authorization", "").removeprefix("Bearer ")

    @property
    def creates(self):
        return self.method == "POST" and "/namespaces/" in self.path and "dryRun" not in self.query

    @property
    def log_of(self):
        """The node whose log is asked for, in a run that starts at gpu-1 and leaves none out."""
        pod = re.search(r"/pods/gpu-top-\w+-(\d+)(-\w+)?/log$", self.path)
        return pod and f"gpu-{int(pod[1]) + 1}"

    def forward(self):
        """Asks the real server, as the administrator."""
        tls = ssl.create_default_context(cafile=self._lab.authority.certificate)
        connection = http.client.HTTPSConnection(self._lab.api_url.removeprefix("https://"), context=tls, timeout=120)
        self._closing.callback(connection.close)
        with self._lab.network():
            connection.connect()
        headers = self._headers | {"Authorization": f"Bearer {self._lab.token}"}
        connection.request(self.method, self._url, self.body or None, headers)
        response = connection.getresponse()
        headers = {name: value for name in ("Content-Type", "Date") if (value := response.getheader(name))}
        return Reply(iter(lambda: response.read1(1 << 16), b""), response.status, headers)


@contextlib.contextmanager
def serve(lab, directory, rule, user=None):
    """Yields a kubeconfig that leads through the proxy. `rule(request)` gives a reply, or None to forward it."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with contextlib.suppress(CutError, OSError, http.client.HTTPException):
                super().handle()

        def answer(self):
            with contextlib.ExitStack() as closing:
                request = Request(lab, self, closing)
                reply = rule(request) or request.forward()
                self.send_response_only(reply.status)
                for name, value in (reply.headers | {"Transfer-Encoding": "chunked"}).items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in filter(None, reply.pieces):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                self.wfile.write(b"0\r\n\r\n")

        do_GET = do_POST = do_PATCH = do_DELETE = answer

    pair, tls = lab.authority.server(LAB_ADDRESS), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair.certificate, pair.key)
    with lab.network():
        server = http.server.ThreadingHTTPServer((LAB_ADDRESS, 0), Handler, bind_and_activate=False)
    server.request_queue_size = 64
    server.socket.bind(server.server_address)  # `server_bind` would look the address up in DNS
    server.server_activate()
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    port = server.socket.getsockname()[1]

    config = json.loads(lab.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://{LAB_ADDRESS}:{port}"
    config["users"][0]["user"] = user or {"token": "any"}
    path = directory / f"kubeconfig-{port}"
    path.write_text(json.dumps(config))

    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        try:
            yield path
        finally:
            server.shutdown()
