"""Requests and replies, in a form that lets a test spoil them. The lab's proxy uses it too."""

import contextlib
import http.client
import http.server
import json
import re
import urllib.parse
from collections.abc import Iterable
from dataclasses import dataclass, field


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


def document(body, code=200, headers=None):
    return Reply([json.dumps(body).encode()], code, headers or {})


def status(code, message):
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message}


def refusal(code, message, headers=None):
    return document(status(code, message), code, headers)


def then_cut(*pieces):
    yield from pieces
    raise CutError


class Request:
    def __init__(self, handler, upstream, closing):
        self._upstream = upstream
        self.closing = closing  # unwound when the reply has been sent
        self.method, self.url, self.headers = handler.command, handler.path, handler.headers
        self.path, _, query = handler.path.partition("?")
        self.query = dict(urllib.parse.parse_qsl(query))
        self.body = handler.rfile.read(length := int(handler.headers.get("Content-Length", 0)))
        if len(self.body) < length:  # The client has ended between sending the headers and the body.
            raise CutError
        self.token = handler.headers.get("Authorization", "").removeprefix("Bearer ")

    @property
    def creates(self):
        return self.method == "POST" and "/namespaces/" in self.path and "dryRun" not in self.query

    @property
    def log_of(self):
        """The place in its run of the node whose log is asked for, from 0."""
        pod = re.search(r"/pods/gpu-top-\w+-(\d+)(-\w+)?/log$", self.path)
        return pod and int(pod[1])

    def forward(self):
        """The reply that the API server would give."""
        return self._upstream(self)


def handler(rule, upstream):
    """`rule(request)` gives a reply, or None to leave it to `upstream(request)`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with contextlib.suppress(CutError, OSError, http.client.HTTPException):
                super().handle()

        def answer(self):
            with contextlib.ExitStack() as closing:
                request = Request(self, upstream, closing)
                reply = rule(request) or request.forward()
                self.send_response_only(reply.status)
                for name, value in (reply.headers | {"Transfer-Encoding": "chunked"}).items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in filter(None, reply.pieces):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")

        do_GET = do_POST = do_PATCH = do_DELETE = answer

    return Handler
