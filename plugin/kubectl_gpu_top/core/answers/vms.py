"""KubeVirt's virtual machines. A launcher pod requests its VM's devices, so the two must count once."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.facts import cluster, objects, resources


class Instance(msgspec.Struct, kw_only=True):
    node: str
    namespace: str
    name: str
    resource: str
    count: int
    address: str | None


class Index:
    def __init__(self, whole: cluster.Cluster) -> None:
        self._whole = whole
        self._launchers: dict[tuple[str, str | None], list[objects.Pod]] = defaultdict(list)
        for pod in whole.facts.pods:
            if pod.active and (name := cluster.vm_name(pod)):
                self._launchers[pod.metadata.namespace, name].append(pod)
        self._on_node: dict[str | None, list[objects.Vmi]] = defaultdict(list)
        for vmi in sorted(whole.facts.vmis, key=lambda each: each.metadata.key):
            if vmi.status.phase not in ("Succeeded", "Failed"):
                launched_on = (pod.spec.node_name for pod in self._launchers[vmi.metadata.key])
                self._on_node[vmi.status.node_name or next(launched_on, None) or None].append(vmi)

    def request(self, vmi: objects.Vmi) -> Counter[str]:
        devices = vmi.spec.domain.devices
        return Counter(
            filter(self._whole.is_gpu, (each.device_name for each in (*devices.gpus, *devices.host_devices)))
        )

    def unlaunched(self, node: str | None) -> list[tuple[objects.Vmi, Counter[str]]]:
        """Each VM on a node (None: on none yet), with the devices that no launcher pod there requests for it."""
        found = []
        for vmi in self._on_node.get(node, ()):
            missing = self.request(vmi)
            for pod in self._launchers[vmi.metadata.key]:
                missing -= resources.pod_request(pod) if (pod.spec.node_name or None) == node else Counter()
            found.append((vmi, missing))
        return found

    def beyond_launchers(self, node: str) -> Counter[str]:
        return sum((missing for _, missing in self.unlaunched(node)), Counter())

    def instances(self, nodes: Iterable[str], chosen: selection.Selection) -> list[Instance]:
        return [
            Instance(
                node=node,
                namespace=vmi.metadata.namespace,
                name=vmi.metadata.name,
                resource=resource,
                count=count,
                address=next((each.ip_address for each in vmi.status.interfaces if each.ip_address), None),
            )
            for node in nodes
            for vmi in self._on_node.get(node, ())
            if chosen.wants_labels(vmi.metadata.namespace, vmi.metadata.labels)
            for resource, count in sorted(self.request(vmi).items())
        ]
