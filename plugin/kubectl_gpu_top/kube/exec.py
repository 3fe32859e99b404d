"""Runs a command in a container, over the API server's WebSocket protocol.

The handshake runs on a socket that `Api` opens, so that it has the same TLS, proxy, credentials and impersonation as
any other request. `kubernetes.stream` would drop the impersonation.

A closed connection doesn't end a command. So the command gets a terminal, on which Ctrl-C ends it with no help from any
program in the container.
"""

import contextlib
import socket
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

import msgspec
import websocket

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.kube import api

_PROTOCOL_HEADER = "Sec-WebSocket-Protocol: v4.channel.k8s.io"  # Each message starts with the number of its channel.
_STDIN, _STDOUT, _STDERR, _STATUS = b"\x00", b"\x01", b"\x02", b"\x03"
_CTRL_C = b"\x03"
_POLL_SECONDS = 0.2
SECONDS_TO_END = 2.0  # A command has this long to end after Ctrl-C.
_BYTES_UNDER_WAY = 64 << 20  # The buffers on the way from a container hold less than this.
_MOST_HANDSHAKE_BYTES = 1 << 20
_CHECK_PROXY = "Try again, and check that any proxy in between lets WebSockets through."
BROKEN = (websocket.WebSocketException, msgspec.MsgspecError, UnicodeDecodeError, OSError)


class GivenUpError(errors.GpuTopError):
    """We stopped waiting for the command, because it passed one of its `Limits`."""

    left_running = False  # The command was started, and was not seen to end.


class TooSlowError(GivenUpError):
    pass


class TooLongError(GivenUpError):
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
    failure: str | None  # This is in the container runtime's words.


class _Status(msgspec.Struct):
    status: str = ""
    message: str = "the runtime gave no reason"


class LimitedSocket:
    """Wraps a socket, and raises GivenUpError from `recv` once a limit is passed, even in the middle of a frame."""

    def __init__(self, opened: socket.socket, limits: Limits, started: float) -> None:
        opened.settimeout(_POLL_SECONDS)
        self._socket = opened
        self.send, self.gettimeout, self.close = opened.send, opened.gettimeout, opened.close
        self.limit(limits, started)

    def limit(self, limits: Limits, started: float) -> None:
        self._limits, self._deadline, self._bytes_left = limits, started + limits.seconds, limits.most_bytes

    def recv(self, size: int) -> bytes:
        while True:
            self._check_limits()
            with contextlib.suppress(TimeoutError):
                data = self._socket.recv(size)
                self._bytes_left -= len(data)
                return data

    def _check_limits(self) -> None:
        if self._limits.stop.is_set():
            raise GivenUpError("sampling was interrupted")
        if time.monotonic() >= self._deadline:
            raise _too_slow(self._limits)
        if self._bytes_left < 0:
            raise TooLongError("its output is too long")


def _too_slow(limits: Limits) -> TooSlowError:
    return TooSlowError(f"no answer within {limits.seconds:g}s")


def run(
    client: api.Api, namespace: str, pod: str, container: str, command: list[str], limits: Limits, terminal: bool
) -> Result:
    """Returns what the command printed. On a terminal, what it writes to stderr is part of `stdout`."""
    started = time.monotonic()
    streams = ("stdin", "stdout", "tty") if terminal else ("stdout", "stderr")
    query: api.Query = {"container": container, "command": command, **dict.fromkeys(streams, "true")}
    path = api.with_query(f"/api/v1/namespaces/{namespace}/pods/{pod}/exec", query)
    connection, limited = connect(client, path, limits.seconds, started)
    try:
        limited.limit(limits, started)
        return _read(connection)
    except GivenUpError as error:
        error.left_running = not (terminal and _interrupt(connection, limited))
        raise
    except BROKEN as error:
        raise api.UnreachableError("the connection broke off before the command had ended", "Try again.") from error
    finally:
        limited.close()


def connect(client: api.Api, path: str, seconds: float, started: float) -> tuple[websocket.WebSocket, LimitedSocket]:
    """Opens the WebSocket. A stop doesn't cut this short, since only an open connection can end a command again."""
    limits = Limits(seconds, _MOST_HANDSHAKE_BYTES)
    url = "ws" + client.target.server.removeprefix("http") + path

    def handshake(opened: socket.socket, headers: list[str]) -> tuple[websocket.WebSocket, LimitedSocket]:
        connection, limited = websocket.WebSocket(), LimitedSocket(opened, limits, started)
        try:  # The library would follow a redirect with the token.
            connection.connect(  # type: ignore[no-untyped-call]
                url, socket=limited, header=[*headers, _PROTOCOL_HEADER], redirect_limit=0, suppress_origin=True
            )
        except websocket.WebSocketBadStatusException as error:
            raise client.refusal(error.status_code, error.resp_body or b"") from error
        except (websocket.WebSocketException, ValueError, IndexError) as error:
            if connection.status is None:
                raise api.UnreachableError("the server opened no WebSocket", _CHECK_PROXY) from error
        if connection.status != 101:
            limited.close()
            raise client.refusal(connection.status or 0, b"")
        return connection, limited

    try:
        return client.upgrade(handshake, seconds)
    except api.UnreachableError as error:
        if time.monotonic() < started + seconds:
            raise
        raise _too_slow(limits) from error


def _interrupt(connection: websocket.WebSocket, limited: LimitedSocket) -> bool:
    """Types Ctrl-C, and tells whether the command then ended."""
    limited.limit(Limits(SECONDS_TO_END, _BYTES_UNDER_WAY), time.monotonic())
    with contextlib.suppress(GivenUpError, *BROKEN):
        connection.send_binary(_STDIN + _CTRL_C)
        while True:
            opcode, message = connection.recv_data()
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                return False
            if message[:1] == _STATUS and message[1:]:
                return True
    return False


def _read(connection: websocket.WebSocket) -> Result:
    """Reads until the command's status, which comes last. Without it, the output may be only a part."""
    channels: dict[bytes, bytearray] = defaultdict(bytearray)
    while not channels[_STATUS]:
        opcode, message = connection.recv_data()
        if opcode == websocket.ABNF.OPCODE_CLOSE:
            break
        channels[message[:1]] += message[1:]
    ended = msgspec.json.decode(channels[_STATUS], type=_Status)
    failure = None if ended.status == "Success" else ended.message
    return Result(bytes(channels[_STDOUT]), bytes(channels[_STDERR]), failure)
