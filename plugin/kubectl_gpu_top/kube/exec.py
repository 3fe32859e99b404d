"""Runs a command in a container, over the API server's WebSocket protocol.

The connection is upgraded by an ordinary request, so that it has the same TLS, proxy, credentials and impersonation as
any other. The library would follow a redirect with the token, and `kubernetes.stream` drops impersonation.

A closed connection doesn't end a command. So the command gets a terminal, on which Ctrl-C ends it with no help from any
program in the container.
"""

import base64
import contextlib
import http.client
import secrets
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec
import urllib3
import websocket

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.kube import api

_PROTOCOL = "v4.channel.k8s.io"  # each message starts with the number of its channel
_STDIN, _STDOUT, _STDERR, _STATUS = b"\x00", b"\x01", b"\x02", b"\x03"
_CTRL_C = b"\x03"
_POLL_SECONDS = 0.2
SECONDS_TO_END = 2.0  # A command has this long to end after Ctrl-C.
_BYTES_UNDER_WAY = 64 << 20  # The buffers on the way from a container hold less than this.
_BROKEN = (
    websocket.WebSocketException,
    msgspec.MsgspecError,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    UnicodeDecodeError,
    OSError,
)


class GivenUpError(errors.GpuTopError):
    left_running = False  # The command was started, and was not seen to end.


class TooSlowError(GivenUpError):
    pass


class TooLongError(GivenUpError):
    pass


class StoppedError(GivenUpError):
    pass


@dataclass(frozen=True)
class Limits:
    seconds: float
    most_bytes: int
    stop: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class Result:
    stdout: bytes
    stderr: bytes
    failure: str | None  # in the runtime's words


class _Status(msgspec.Struct):
    status: str = ""
    message: str = "the runtime gave no reason"


class _Socket:
    """An upgraded connection, which gives only so many bytes and for only so long."""

    def __init__(self, response: Any, limits: Limits, started: float) -> None:
        self._socket = response.connection.sock
        self._receive = response._fp.fp.read1  # It may have read the first frames along with the headers.
        self._unread = b""
        self.limit(limits, started)
        self.send, self.gettimeout, self.close = self._socket.send, self._socket.gettimeout, response.close

    def limit(self, limits: Limits, started: float) -> None:
        self._limits, self._deadline, self._left = limits, started + limits.seconds, limits.most_bytes

    def recv(self, size: int) -> bytes:
        while not self._unread:
            self._check_limits()
            receive, self._receive = self._receive, self._socket.recv  # The file is of no use after a timeout.
            self._socket.settimeout(_POLL_SECONDS)
            with contextlib.suppress(TimeoutError):
                self._unread = receive(1 << 18)
                self._left -= len(self._unread)
                break
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def _check_limits(self) -> None:
        if self._limits.stop.is_set():
            raise StoppedError("sampling was interrupted")
        if time.monotonic() >= self._deadline:
            raise _too_slow(self._limits)
        if self._left < 0:
            raise TooLongError("its output is too long")


def _too_slow(limits: Limits) -> TooSlowError:
    return TooSlowError(f"no answer within {limits.seconds:g}s")


def run(
    client: api.Api, namespace: str, pod: str, container: str, command: list[str], limits: Limits, terminal: bool
) -> Result:
    """On a terminal, what the command writes to stderr is part of `stdout`."""
    started = time.monotonic()
    streams = ("stdin", "stdout", "tty") if terminal else ("stdout", "stderr")
    query: api.Query = {"container": container, "command": command, **dict.fromkeys(streams, "true")}
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(secrets.token_bytes(16)).decode(),
        "Sec-WebSocket-Protocol": _PROTOCOL,
    }
    try:
        response = client.upgrade(f"/api/v1/namespaces/{namespace}/pods/{pod}/exec", query, headers, limits.seconds)
    except api.UnreachableError as error:
        if time.monotonic() < started + limits.seconds:
            raise
        raise _too_slow(limits) from error  # the API server waits for the kubelet before it answers
    try:
        connection, socket = websocket.WebSocket(enable_multithread=False), _Socket(response, limits, started)
        connection.sock, connection.connected = socket, True  # type: ignore[assignment]
        return _read(connection)
    except GivenUpError as error:
        error.left_running = not (terminal and _interrupt(connection, socket))
        raise
    except _BROKEN as error:
        raise api.UnreachableError("the connection broke off before the command had ended", "Try again.") from error
    finally:
        response.close()


def _interrupt(connection: websocket.WebSocket, socket: _Socket) -> bool:
    """Types Ctrl-C, and says whether the command then ended."""
    socket.limit(Limits(SECONDS_TO_END, _BYTES_UNDER_WAY), time.monotonic())
    with contextlib.suppress(GivenUpError, *_BROKEN):
        connection.send_binary(_STDIN + _CTRL_C)
        while (frame := connection.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
            if frame[1][:1] == _STATUS and frame[1][1:]:
                return True
    return False


def _read(connection: websocket.WebSocket) -> Result:
    """The status comes last. Without it, the output may be only a part."""
    channels: dict[bytes, bytearray] = defaultdict(bytearray)
    while not channels[_STATUS]:
        opcode, message = connection.recv_data()
        if opcode == websocket.ABNF.OPCODE_CLOSE:
            break
        channels[message[:1]] += message[1:]
    ended = msgspec.json.decode(channels[_STATUS], type=_Status)
    failure = None if ended.status == "Success" else ended.message
    return Result(bytes(channels[_STDOUT]), bytes(channels[_STDERR]), failure)
