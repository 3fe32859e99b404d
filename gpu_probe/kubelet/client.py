"""Calls the pod-resources service."""

import os
import pkgutil
import time
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory

# Device plugins with an ID per MiB push replies past gRPC's default limit of 4 MiB.
_OPTIONS = [("grpc.max_receive_message_length", 256 * 1024 * 1024), ("grpc.default_authority", "localhost")]
# The kubelet has one rate limit for all its clients, and refills it within a tenth of a second.
_RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8)


class CallError(Exception):
    def __init__(self, error: grpc.RpcError) -> None:
        super().__init__("nothing listens there" if error.code() == grpc.StatusCode.UNAVAILABLE else error.details())
        self.unimplemented = error.code() == grpc.StatusCode.UNIMPLEMENTED


class Client:
    def __init__(self, socket: Path, timeout_seconds: float) -> None:
        descriptors = descriptor_pb2.FileDescriptorSet.FromString(
            pkgutil.get_data(__name__, "podresources.binpb") or b""
        )
        self._messages = message_factory.GetMessages(descriptors.file)
        self._timeout_seconds = timeout_seconds
        # A socket's path may have 107 bytes at most. Through a descriptor of its directory, it is always short.
        self._directory = os.open(socket.parent, os.O_PATH)
        self._channel = grpc.insecure_channel(f"unix:/proc/self/fd/{self._directory}/{socket.name}", _OPTIONS)

    def close(self) -> None:
        self._channel.close()
        os.close(self._directory)

    def pods(self) -> Any:
        try:
            return self._call("/v1.PodResourcesLister/List", "ListPodResourcesResponse").pod_resources
        except CallError as error:
            if not error.unimplemented:
                raise
        return self._call("/v1alpha1.PodResourcesLister/List", "ListPodResourcesResponse").pod_resources

    def allocatable(self) -> Any:
        return self._call("/v1.PodResourcesLister/GetAllocatableResources", "AllocatableResourcesResponse").devices

    def _call(self, method: str, reply: str) -> Any:
        delays = iter(_RETRY_DELAYS_SECONDS)
        while True:
            try:
                call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(method)
                data = call(b"", timeout=self._timeout_seconds)
                return self._messages[f"v1.{reply}"].FromString(data)
            except grpc.RpcError as error:
                delay = next(delays, None) if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED else None
                if delay is None:
                    raise CallError(error) from error
                time.sleep(delay)
