"""Indexes KubeVirt's virtual machines. A launcher pod requests its VM's devices, so the two must count once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from kubectl_gpu_top.core.facts import objects, resources
from kubectl_gpu_top.core.facts.snapshot import Snapshot


class Index:
    def __init__(self, snapshot: Snapshot, is_gpu: Callable[[str], bool]) -> None:
        self._is_gpu = is_gpu
        self._launchers: dict[tuple[str, str | None], list[objects.Pod]] = defaultdict(list)
        if snapshot.vmis:
            for pod in snapshot.pods:
                if pod.active and (name := vm_name(pod)):
                    self._launchers[pod.metadata.namespace, name].append(pod)
        self.on_node: dict[str | None, list[objects.Vmi]] = defaultdict(list)
        for vmi in sorted(snapshot.vmis, key=lambda vmi: vmi.metadata.key):
            if vmi.status.phase not in ("Succeeded", "Failed"):
                launched_on = (pod.spec.node_name for pod in self._launchers[vmi.metadata.key])
                self.on_node[vmi.status.node_name or next(launched_on, None) or None].append(vmi)

    def request(self, vmi: objects.Vmi) -> Counter[str]:
        """Returns how many GPUs the VM asks for, by resource."""
        devices = vmi.spec.domain.devices
        return Counter(filter(self._is_gpu, (device.device_name for device in (*devices.gpus, *devices.host_devices))))

    def unlaunched(self, node: str | None) -> list[tuple[objects.Vmi, Counter[str]]]:
        """Returns each VM on the node (None: on none yet), with the devices that no launcher pod there asks for."""
        vms = []
        for vmi in self.on_node.get(node, ()):
            missing = self.request(vmi)
            for pod in self._launchers[vmi.metadata.key]:
                if (pod.spec.node_name or None) == node:
                    missing -= Counter(resources.pod_request(pod))
            vms.append((vmi, missing))
        return vms

    def beyond_launchers(self, node: str) -> Counter[str]:
        """Returns the devices that the node's VMs hold and that no pod's request accounts for."""
        return sum((missing for _, missing in self.unlaunched(node)), Counter())


def gpu_resources(vmis: Iterable[objects.Vmi]) -> set[str]:
    """Returns the resources that VMs list under `gpus`. An administrator can give a passed-through GPU any name."""
    named = {gpu.device_name for vmi in vmis for gpu in vmi.spec.domain.devices.gpus if gpu.device_name}
    return {name for name in named if not resources.is_another_device(name)}


def vm_name(pod: objects.Pod) -> str | None:
    """Returns the virtual machine that a KubeVirt launcher pod runs, or None for any other pod."""
    if pod.metadata.labels.get("kubevirt.io") != "virt-launcher":
        return None
    owners = (owner.name for owner in pod.metadata.owner_references if owner.kind == "VirtualMachineInstance")
    return next(owners, None) or pod.metadata.name.removeprefix("virt-launcher-").rpartition("-")[0] or None
