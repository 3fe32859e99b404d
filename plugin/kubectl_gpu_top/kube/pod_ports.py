"""Sends one GET to a pod's port, through the API server's proxy or through a forwarded port.

A tenant writes the reply, and through the proxy it can imitate any refusal of the API server. So the exchange runs on
connections of its own, which limit time and size, and no text of a reply ever gets into an error.
"""

import contextlib
import http.client
import io
import queue
import re
import socket
import threading
import time
import urllib.parse
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import urllib3
import websocket

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.kube import api, exec

PROXY_SECONDS = 3.0  # A reply must begin within this time.
WHOLE_SECONDS = 10.0  # It must end within this time. A forwarded port, which takes long to set up, has all of it.
MOST_BYTES = 4 << 20
_MOST_BYTES_SENT = MOST_BYTES + (1 << 20)  # This leaves room for headers and framing.
_DATA, _ERROR = b"\x00", b"\x01"
_PORT_BYTES = 2  # Each channel of a forwarded port starts with the port's number.
# These are the proxy's words for a pod that it can't reach, and Go's for one that doesn't speak HTTP.
_NOT_REACHED = re.compile(rb"error trying to reach service|error dialing backend|No agent available|dial tcp")
_MALFORMED = re.compile(rb"malformed (HTTP|MIME)")


class NoAnswerError(errors.GpuTopError):
    """Nothing came back from the pod, so another route may do better."""

    def __init__(self, timed_out: bool = False) -> None:
        super().__init__("no answer in time" if timed_out else "the connection failed")
        self.timed_out = timed_out


class BadAnswerError(errors.GpuTopError):
    """The pod answered in a way after which it is left alone."""


@dataclass(frozen=True)
class Address:
    namespace: str
    pod: str
    port: int

    @property
    def pod_path(self) -> str:
        return f"{api.list_path('pods', self.namespace)}/{self.pod}"


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    location: str


class _Incoming(io.RawIOBase):
    """Lets `http.client` take a function that receives bytes for a socket."""

    def __init__(self, receive: Callable[[int], bytes]) -> None:
        self._receive = receive

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)


class _Forwarded:
    """Reads the bytes that a forwarded port sends. An error of the kubelet's ends them, as a closed port would."""

    def __init__(self, connection: websocket.WebSocket) -> None:
        self._connection = connection
        self._channels = {_DATA: bytearray(), _ERROR: bytearray()}
        self._is_open = True

    def recv(self, size: int) -> bytes:
        data = self._channels[_DATA]
        while self._is_open and len(data) <= _PORT_BYTES:
            opcode, message = self._connection.recv_data()
            self._channels.get(message[:1], bytearray()).extend(message[1:])
            self._is_open = opcode != websocket.ABNF.OPCODE_CLOSE and len(self._channels[_ERROR]) <= _PORT_BYTES
        piece = bytes(data[_PORT_BYTES : _PORT_BYTES + size])
        del data[_PORT_BYTES : _PORT_BYTES + size]
        return piece


class Ports:
    """Reaches pods as one user. Any number of threads may share it, and `stop` ends what they wait for."""

    def __init__(self, client: api.Api, stop: threading.Event) -> None:
        self._client = client
        self._server = urllib.parse.urlsplit(client.target.server)
        self._stop = stop
        self._idle: queue.SimpleQueue[socket.socket] = queue.SimpleQueue()

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def through_proxy(self, address: Address, path: str) -> Reply:
        target = f"{self._server.path}{address.pod_path}:{address.port}/proxy{_inside_the_pod(path)}"
        request = _request(target, self._server.netloc.rpartition("@")[2], self._client.identity_lines())
        with contextlib.ExitStack() as on_failure:
            opened = on_failure.enter_context(self._idle_connection() or self._client.open_socket())
            started = time.monotonic()
            limited = exec.LimitedSocket(opened, self._limits(PROXY_SECONDS), started)
            response = _begin(opened.sendall, limited.recv, request)
            limited.limit(self._limits(WHOLE_SECONDS), started)
            reply = _finish(response)
            if reply.status == 200 and not response.will_close:
                on_failure.pop_all()
                self._idle.put(opened)
        if reply.status >= 500 and _MALFORMED.search(reply.body):
            raise _not_http()
        if reply.status >= 500 and _NOT_REACHED.search(reply.body):
            raise NoAnswerError
        return reply

    def through_forwarded_port(self, address: Address, path: str) -> Reply:
        """Raises ApiError only for the API server's own refusal, which comes before the pod is involved."""
        request = _request(_inside_the_pod(path), f"localhost:{address.port}", ["Connection: close"])
        target, started = api.with_query(f"{address.pod_path}/portforward", {"ports": address.port}), time.monotonic()
        try:
            connection, limited = exec.connect(self._client, target, WHOLE_SECONDS, started)
        except exec.GivenUpError as error:
            raise NoAnswerError(timed_out=True) from error
        with contextlib.closing(limited):
            limited.limit(self._limits(WHOLE_SECONDS), started)
            response = _begin(lambda data: connection.send_binary(_DATA + data), _Forwarded(connection).recv, request)
            return _finish(response)

    def _limits(self, seconds: float) -> exec.Limits:
        return exec.Limits(seconds, _MOST_BYTES_SENT, self._stop)

    def _idle_connection(self) -> socket.socket | None:
        """Returns a connection that the API server has kept open, which saves a TLS handshake."""
        with contextlib.suppress(queue.Empty):
            while urllib3.util.wait_for_read(opened := self._idle.get_nowait(), timeout=0):
                opened.close()
            return opened
        return None


def _inside_the_pod(path: str) -> str:
    """Returns a path that stays below the pod's own. A tenant may have chosen it, and the user's token goes with it."""
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*/?", path, re.ASCII) or not path:
        raise BadAnswerError("the path of its metrics is not a plain one", "Correct its annotation.", "bad-reply")
    return path


def _request(target: str, host: str, more_lines: list[str]) -> bytes:
    lines = [f"GET {target} HTTP/1.1", f"Host: {host}", "Accept: text/plain", "Accept-Encoding: gzip", *more_lines]
    return "\r\n".join([*lines, "", ""]).encode()


def _begin(
    send: Callable[[bytes], object], receive: Callable[[int], bytes], request: bytes
) -> http.client.HTTPResponse:
    """Sends the request, and returns the response once its headers have come."""
    response = http.client.HTTPResponse(_Incoming(receive))  # type: ignore[arg-type]
    try:
        send(request)
        response.begin()
    except exec.TooSlowError as error:
        raise NoAnswerError(timed_out=True) from error
    except exec.BROKEN as error:
        raise NoAnswerError from error
    except (http.client.HTTPException, exec.TooLongError) as error:
        raise _not_http() from error
    return response


def _finish(response: http.client.HTTPResponse) -> Reply:
    """Reads the body. One that is cut short is refused, since its last number may lack digits."""
    body = bytearray()
    try:
        while len(body) <= MOST_BYTES and (piece := response.read1(1 << 16)):
            body += piece
        if len(body) > MOST_BYTES:
            raise _too_long()
        if response.length:
            raise http.client.IncompleteRead(b"")
        data = _unpacked(body) if response.getheader("Content-Encoding") == "gzip" else bytes(body)
    except exec.TooLongError as error:
        raise _too_long() from error
    except exec.TooSlowError as error:
        raise BadAnswerError(f"its reply did not end within {WHOLE_SECONDS:g}s", code="too-slow") from error
    except (http.client.HTTPException, zlib.error, ValueError, *exec.BROKEN) as error:
        raise errors.GpuTopError("its reply broke off", "Try again.", "bad-reply") from error
    return Reply(response.status, data, response.getheader("Location", ""))


def _unpacked(packed: bytearray) -> bytes:
    unpacker = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)  # This asks for gzip's framing.
    data = unpacker.decompress(packed, MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise _too_long()
    if not unpacker.eof:
        raise http.client.IncompleteRead(b"")
    return data


def _too_long() -> BadAnswerError:
    return BadAnswerError(f"its reply is longer than {MOST_BYTES >> 20} MiB", code="bad-reply")


def _not_http() -> BadAnswerError:
    return BadAnswerError(
        "its port did not answer in HTTP, and was left alone", "Check which port has its metrics.", "not-http"
    )
