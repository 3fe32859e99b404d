"""Serves /metrics and /healthz."""

import http.server
import socket
import socketserver
import urllib.parse
from collections.abc import Callable

from kubectl_gpu_top.core import errors

_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128  # With the default of 5, scrapes that come at once wait a second for a retry.

    def __init__(self, address: str, port: int, metrics: Callable[[], str], is_alive: Callable[[], bool]) -> None:
        self.metrics = metrics
        self.is_alive = is_alive
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            super().__init__((address, port), _Handler)
        except OSError as error:
            reason = f"can't listen on {address} port {port}: {error.strerror}"
            raise errors.GpuTopError(reason, "Choose another --port or --address.") from error

    def server_bind(self) -> None:
        """Binds without the base class's reverse lookup, which hangs where there is no DNS."""
        socketserver.TCPServer.server_bind(self)

    def handle_error(self, request: object, client_address: object) -> None:
        """Prints nothing, since a scraper that hangs up is no news."""


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        match urllib.parse.urlsplit(self.path).path:
            case "/metrics":
                status, body = 200, self.server.metrics()
            case "/healthz":
                status, body = (200, "ok\n") if self.server.is_alive() else (503, "the refresh has stopped\n")
            case _:
                status, body = 404, "See /metrics and /healthz.\n"
        data = body.encode()
        self.send_response(status)
        self.send_header("Content-Type", _TEXT)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *arguments: object) -> None:
        """Logs nothing, since every scrape would add a line."""
