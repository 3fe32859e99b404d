"""The kubelets' log endpoint, which the API server proxies."""

import contextlib
import dataclasses
import http.server
import select
import ssl
import threading
import time
import urllib.parse
from collections.abc import Iterator

from gpu_probe import framing
from tests.lab import fleet_reports, network


@dataclasses.dataclass(frozen=True)
class Probe:
    node: int
    started_at: float
    schedule: list[float]


def _since(query: dict[str, str]) -> float:
    return time.time() - float(query.get("sinceSeconds", "inf"))


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, tls: ssl.SSLContext, pods_per_node: int, delay_seconds: float):
        super().__init__((network.LAB_ADDRESS, 0), _Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.pods_per_node = pods_per_node
        self.delay_seconds = delay_seconds
        self.probes: dict[tuple[str, str], Probe] = {}
        self.most_streams = 0
        self._streams = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        with self._lock:
            self._streams += 1
            self.most_streams = max(self.most_streams, self._streams)
        try:
            yield
        finally:
            with self._lock:
                self._streams -= 1


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the reader hung up
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        probe = self.server.probes.get(tuple(path.split("/")[2:4])) if path.startswith("/containerLogs/") else None
        if probe is None:
            self.send_error(404)
            return
        since = _since(dict(urllib.parse.parse_qsl(query)))
        # A stream stops counting before its last piece is sent, since the reader may open the next one at once.
        with self.server.counted():
            time.sleep(self.server.delay_seconds)
            unsent = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nTransfer-Encoding: chunked\r\n\r\n"
            for step, seconds in enumerate(probe.schedule):
                if (wait := probe.started_at + seconds - time.time()) > 0:
                    if "follow=true" not in query:
                        break
                    self.wfile.write(unsent)
                    unsent = b""
                    if select.select([self.connection], [], [], wait)[0]:
                        raise ConnectionAbortedError
                unsent += self._chunk(probe, step) if probe.started_at + seconds >= since else b""
        self.wfile.write(unsent + b"0\r\n\r\n")

    def _chunk(self, probe: Probe, step: int) -> bytes:
        seconds = probe.schedule[step]
        span, final = seconds - probe.schedule[max(0, step - 1)], step == len(probe.schedule) - 1
        report = fleet_reports.report(probe.node, self.server.pods_per_node, probe.started_at + seconds, span, final)
        report.sequence = step
        data = b"".join(framing.encode(report))
        return b"%x\r\n%s\r\n" % (len(data), data)
