"""A device plugin for any resource: `python device_plugin.py RESOURCE`, run on a node.

Each line of standard input is a JSON object from device ID to health, and replaces the list. Each is answered with a
line once it has been sent to the kubelet. The messages are so few and flat that they are encoded here, from
https://github.com/kubernetes/kubelet/blob/master/pkg/apis/deviceplugin/v1beta1/api.proto
"""

import contextlib
import json
import os
import queue
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

# The kubelet uses this directory wherever its root is.
DIRECTORY = "/var/lib/kubelet/device-plugins"

# While the node has this file, every allocation fails with its text.
ALLOCATION_ERROR = "/run/allocation-error"

OPTIONS = b"\x10\x01"  # get_preferred_allocation_available = true


def field(number: int, value: bytes | str) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    head, size = [number << 3 | 2], len(data)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + data


def values(message: bytes, number: int) -> list:
    """Every value of one field, in a message that holds only integers, strings and messages."""
    found, position = [], 0
    while position < len(message):
        tag, position = _varint(message, position)
        value, position = _varint(message, position)
        if tag & 7 == 2:
            value, position = message[position : position + value], position + value
        if tag >> 3 == number:
            found.append(value)
    return found


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while data[position] & 0x80:
        value |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return value | data[position] << shift, position + 1


class Plugin:
    def __init__(self) -> None:
        self.updates: queue.Queue[dict[str, str]] = queue.Queue()
        self._rank: dict[bytes, int] = {}

    def list_and_watch(self, _request: bytes, _context: object) -> Iterator[bytes]:
        while True:
            devices = self.updates.get()
            self._rank = {name.encode(): rank for rank, name in enumerate(devices)}
            yield b"".join(field(1, field(1, name) + field(2, health)) for name, health in devices.items())
            print("sent", flush=True)

    def prefer(self, request: bytes, _context: object) -> bytes:
        """Free devices go out in the order offered. The kubelet's own choice is random, which no test can assert."""
        reply = b""
        for container in values(request, 1):
            candidates = [*values(container, 2), *self._in_order(values(container, 1))]
            chosen = list(dict.fromkeys(candidates))[: values(container, 3)[0]]
            reply += field(1, b"".join(field(1, name) for name in chosen))
        return reply

    def allocate(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            error = Path(ALLOCATION_ERROR).read_text()
            time.sleep(0.5)  # A ReplicaSet replaces a refused pod at once, and would make hundreds during a test.
            context.abort(grpc.StatusCode.UNKNOWN, error)
        grants = (b",".join(self._in_order(values(container, 1))) for container in values(request, 1))
        return b"".join(field(1, field(1, field(1, "SIM_GRANTED") + field(2, grant))) for grant in grants)

    def _in_order(self, names: list[bytes]) -> list[bytes]:
        return sorted(names, key=lambda name: self._rank.get(name, len(self._rank)))


def main(resource: str) -> None:
    plugin = Plugin()
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: OPTIONS),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(plugin.list_and_watch),
        "GetPreferredAllocation": grpc.unary_unary_rpc_method_handler(plugin.prefer),
        "Allocate": grpc.unary_unary_rpc_method_handler(plugin.allocate),
    }
    endpoint = f"lab-{os.getpid()}.sock"
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix:{DIRECTORY}/{endpoint}")
    server.start()

    # Older kubelets refuse grpcio's default authority for a Unix socket, which is its escaped path.
    with grpc.insecure_channel(f"unix:{DIRECTORY}/kubelet.sock", [("grpc.default_authority", "localhost")]) as channel:
        registration = field(1, "v1beta1") + field(2, endpoint) + field(3, resource) + field(4, OPTIONS)
        channel.unary_unary("/v1beta1.Registration/Register")(registration, timeout=30, wait_for_ready=True)
    for line in sys.stdin:
        plugin.updates.put(json.loads(line))


if __name__ == "__main__":
    main(sys.argv[1])
