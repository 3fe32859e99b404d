"""Calls the pod-resources service."""

import os
import pkgutil
import time
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from gpu_probe.kubelet import transport

try:
    from gpu_probe.kubelet.over_grpcio import call
except ImportError:
    from gpu_probe.kubelet.over_h2 import call

# The kubelet has one rate limit for all its clients, and refills it within a tenth of a second.
_RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8)


class Client:
    def __init__(self, socket: Path, timeout_seconds: float) -> None:
        descriptors = descriptor_pb2.FileDescriptorSet.FromString(
            pkgutil.get_data(__name__, "podresources.binpb") or b""
        )
        self._messages = message_factory.GetMessages(descriptors.file)
        self._timeout_seconds = timeout_seconds
        # A socket's path may have 107 bytes at most. Through a descriptor of its directory, it is always short.
        self._directory = os.open(socket.parent, os.O_PATH)
        self._socket_path = f"/proc/self/fd/{self._directory}/{socket.name}"

    def close(self) -> None:
        os.close(self._directory)

    def pods(self) -> Any:
        """Returns each pod's devices, from the v1alpha1 service if the kubelet has no other."""
        try:
            return self._call("/v1.PodResourcesLister/List", "ListPodResourcesResponse").pod_resources
        except transport.CallError as error:
            if error.code != transport.UNIMPLEMENTED:
                raise
        return self._call("/v1alpha1.PodResourcesLister/List", "ListPodResourcesResponse").pod_resources

    def allocatable(self) -> Any:
        return self._call("/v1.PodResourcesLister/GetAllocatableResources", "AllocatableResourcesResponse").devices

    def _call(self, method: str, reply: str) -> Any:
        """Calls a method and decodes its reply. It tries again while the kubelet's rate limit refuses."""
        delays = iter(_RETRY_DELAYS_SECONDS)
        while True:
            try:
                return self._messages[f"v1.{reply}"].FromString(call(self._socket_path, method, self._timeout_seconds))
            except transport.CallError as error:
                delay = next(delays, None) if error.code == transport.RESOURCE_EXHAUSTED else None
                if delay is None:
                    raise
                time.sleep(delay)
