"""Makes a unary call through grpcio, wherever that is installed."""

import grpc

from gpu_probe.kubelet import transport

_OPTIONS = [
    ("grpc.max_receive_message_length", transport.MAX_REPLY_BYTES),
    ("grpc.default_authority", transport.AUTHORITY),
]


def call(socket_path: str, method: str, timeout_seconds: float) -> bytes:
    with grpc.insecure_channel(f"unix:{socket_path}", _OPTIONS) as channel:
        send: grpc.UnaryUnaryMultiCallable[bytes, bytes | None] = channel.unary_unary(method)
        try:
            message = send(b"", timeout=timeout_seconds)
        except grpc.RpcError as error:
            raise transport.CallError(error.code().value[0], error.details()) from error
    if message is None:
        raise transport.CallError(transport.INTERNAL, transport.NOT_WHOLE)
    return message
