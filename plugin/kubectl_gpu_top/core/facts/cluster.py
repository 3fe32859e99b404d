"""A snapshot's API objects, indexed once."""

import re
from collections import defaultdict
from collections.abc import Iterable

from kubectl_gpu_top.core.facts import claims, objects, resources, snapshot

_MAX_OWNERS = 8
_NUMBER = re.compile(r"(\d{1,18})", re.ASCII)


class Cluster:
    def __init__(self, facts: snapshot.Snapshot) -> None:
        self.facts = facts
        self.nodes = {
            node.metadata.name: node for node in sorted(facts.nodes, key=lambda node: natural(node.metadata.name))
        }
        self.pods_by_uid = {pod.metadata.uid: pod for pod in facts.pods}
        self.pods_on: dict[str | None, list[objects.Pod]] = defaultdict(list)
        for pod in sorted(facts.pods, key=lambda pod: (pod.metadata.key, pod.metadata.uid)):
            self.pods_on[pod.spec.node_name].append(pod)
        self.claims = claims.Index(facts.claims, facts.resource_slices)
        self._passed_through = gpu_resources(facts.vmis)
        self._owners = {each.metadata.uid: each.metadata for each in (*facts.owners, *facts.vmis)}

    def is_gpu(self, resource: str) -> bool:
        return resource in self._passed_through or resources.classify(resource) is not None

    def workload(self, pod: objects.Pod) -> str | None:
        """`Kind/name` of the outermost controller that is known, or None for a bare pod."""
        owner = pod.metadata.controller
        if owner is None or owner.kind == "Node":  # a static pod's mirror
            return None
        revision = pod.metadata.labels.get("pod-template-hash")
        if owner.uid not in self._owners and owner.kind == "ReplicaSet" and owner.name.endswith(f"-{revision}"):
            return f"Deployment/{owner.name.rpartition('-')[0]}"
        for _ in range(_MAX_OWNERS):
            known = self._owners.get(owner.uid)
            if known is None or known.controller is None:
                break
            owner = known.controller
        return f"{owner.kind}/{owner.name}"


def natural(name: str) -> list[str | int]:
    """A sort key by which gpu-2 comes before gpu-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(name))]


def gpu_resources(vmis: Iterable[objects.Vmi]) -> set[str]:
    """An administrator can give a passed-through GPU any name. Being listed under `gpus` gives it away."""
    return {each.device_name for vmi in vmis for each in vmi.spec.domain.devices.gpus if each.device_name}


def vm_name(pod: objects.Pod) -> str | None:
    """The virtual machine that a KubeVirt launcher pod runs."""
    owners = (owner.name for owner in pod.metadata.owner_references if owner.kind == "VirtualMachineInstance")
    if pod.metadata.labels.get("kubevirt.io") != "virt-launcher":
        return None
    return next(owners, None) or pod.metadata.name.removeprefix("virt-launcher-").rpartition("-")[0] or None
