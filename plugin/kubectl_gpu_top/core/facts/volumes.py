"""Defines what is known of the storage that waiting pods mount, and the API objects from which that is learned."""

from typing import Literal

import msgspec
from msgspec import field

from gpu_probe.text_kinds import ClaimName, Namespace
from kubectl_gpu_top.core.facts import objects

State = Literal["bound", "unbound", "missing", "deleting", "lost"]
# The scheduler says these of nodes that it rules out because of a volume.
NODE_REFUSALS = (
    "volume node affinity conflict|didn't match PersistentVolume's node affinity|no available volume zone"
    "|didn't find available persistent volumes to bind|exceed max volume count|did not have enough free storage"
    r"|pvc\(s\) bound to non-existent pv\(s\)"
)


class Claim(msgspec.Struct, omit_defaults=True):
    """Sums up a PersistentVolumeClaim with its volume or, while it has none, with its StorageClass."""

    namespace: Namespace
    name: ClaimName
    state: State
    volume: str | None = None
    storage_class: str | None = None
    lacks_class: bool = False  # The class that it names doesn't exist.
    waits_for_pod: bool | None = None  # It is bound only once its pod has a node. None: its class was not read.
    reach: list[objects.NodeSelector] | None = None  # A node must match all of these. None: that was not read.


class _ClaimSpec(objects.Raw):
    volume_name: str | None = None
    storage_class_name: str | None = None


class _ClaimStatus(objects.Raw):
    phase: str = ""


class PersistentVolumeClaim(objects.Object):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class _VolumeAffinity(objects.Raw):
    required: objects.NodeSelector | None = None


class _VolumeSpec(objects.Raw):
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)


class PersistentVolume(objects.Object):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)


class _Topology(objects.Raw):
    match_label_expressions: list[objects.NodeRequirement] = field(default_factory=list)


class StorageClass(objects.Object):
    volume_binding_mode: str = ""
    allowed_topologies: list[_Topology] = field(default_factory=list)


KINDS: dict[tuple[str, str], type[objects.Object]] = {
    ("", "PersistentVolumeClaim"): PersistentVolumeClaim,
    ("", "PersistentVolume"): PersistentVolume,
    ("storage.k8s.io", "StorageClass"): StorageClass,
}
