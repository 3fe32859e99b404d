"""Makes a unary call in pure Python, for the stock image: grpcio is compiled, and far larger than a ConfigMap.

https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md
"""

import socket
import struct
import time
import urllib.parse
from collections.abc import Iterator

from h2 import config, connection, events, exceptions, settings

from gpu_probe.kubelet import transport

_PREFIX = struct.Struct(">BI")  # Each message begins with whether it is compressed, and its length.
_WINDOW_BYTES = 2 * transport.MAX_REPLY_BYTES  # The window is so wide that it never has to be reopened.
_STREAM = 1


def call(socket_path: str, method: str, timeout_seconds: float) -> bytes:
    try:
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(timeout_seconds)
            deadline = time.monotonic() + timeout_seconds
            peer.connect(socket_path)
            return _reply(_exchange(peer, _request(method), deadline))
    except TimeoutError as error:
        raise transport.CallError(transport.DEADLINE_EXCEEDED) from error
    except (OSError, exceptions.H2Error) as error:
        raise transport.CallError(transport.UNAVAILABLE) from error


def _request(method: str) -> connection.H2Connection:
    """Returns a connection with an empty request queued on it."""
    http = connection.H2Connection(config.H2Configuration(client_side=True))
    http.initiate_connection()
    http.update_settings({settings.SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW_BYTES})
    http.increment_flow_control_window(_WINDOW_BYTES)
    target = {":method": "POST", ":scheme": "http", ":path": method, ":authority": transport.AUTHORITY}
    http.send_headers(_STREAM, [*target.items(), ("content-type", "application/grpc"), ("te", "trailers")])
    http.send_data(_STREAM, _PREFIX.pack(0, 0), end_stream=True)
    return http


def _exchange(peer: socket.socket, http: connection.H2Connection, deadline: float) -> Iterator[events.Event]:
    """Sends what is queued, and yields the server's events until it hangs up."""
    while (remaining := deadline - time.monotonic()) > 0:
        peer.settimeout(remaining)
        if pending := http.data_to_send():
            peer.sendall(pending)
        if not (received := peer.recv(1 << 16)):
            return
        yield from http.receive_data(received)
    raise TimeoutError


def _reply(received: Iterator[events.Event]) -> bytes:
    """Gathers the events into the reply's message."""
    fields: dict[bytes, bytes] = {}
    body = bytearray()
    for event in received:
        if isinstance(event, events.ResponseReceived | events.TrailersReceived):
            fields.update((name, value) for name, value in event.headers)
        elif isinstance(event, events.DataReceived):
            body += event.data
            if len(body) > _PREFIX.size + transport.MAX_REPLY_BYTES:
                raise transport.CallError(transport.INTERNAL, "its reply is too large")
        elif isinstance(event, events.StreamEnded):
            return _message(fields, body)
        elif isinstance(event, events.StreamReset | events.ConnectionTerminated):
            break
    raise transport.CallError(transport.UNAVAILABLE)


def _message(fields: dict[bytes, bytes], body: bytearray) -> bytes:
    """Returns the message if it is whole. A reply that was cut to nothing would say that nobody holds a device."""
    if not (status := fields.get(b"grpc-status", b"")).isdigit():
        raise transport.CallError(transport.INTERNAL, "its reply has no gRPC status")
    if code := int(status):
        raise transport.CallError(code, urllib.parse.unquote(fields.get(b"grpc-message", b"")))
    message = bytes(body[_PREFIX.size :])
    if not body.startswith(_PREFIX.pack(0, len(message))):
        raise transport.CallError(transport.INTERNAL, transport.NOT_WHOLE)
    return message
