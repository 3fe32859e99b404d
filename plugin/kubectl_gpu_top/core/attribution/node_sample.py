"""One node at one moment: its devices, and its pods as the API, the kubelet and /proc each name them.

The three are read at different moments, and only the API has both a pod's name and its UID. A name can pass to a new
pod in between, so every match here considers which pod existed when the sample was taken. A node's clock may be
off by any amount, so a sample's time is compared only with times that the same clock gave: the kubelet's.
"""

import functools
from collections import defaultdict

from gpu_probe import wire
from kubectl_gpu_top.core.facts import nodes, objects, resources, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

# This has the UID that a static pod has on its node. A tenant can write it too, but the kubelet runs no such pod.
MIRROR = "kubernetes.io/config.mirror"
STATIC_POD_ANNOTATIONS = ("kubernetes.io/config.hash", MIRROR)
_SLACK_SECONDS = 2  # A pod's timestamps are whole seconds, and the kubelet is asked a moment after the sample's time.
# A node's clock can also be set back, which puts the past after the sample. These tell that from real events.
_NEW_POD_SECONDS = 60
_LONGEST_WAIT_SECONDS = 600  # The last list of pods comes at most this long after a node's last sample.


class NodeSample:
    def __init__(self, cluster: Cluster, node: objects.Node, report: wire.Report, sample: wire.Sample) -> None:
        self.cluster = cluster
        self.node = node
        self.report = report
        self.sample = sample
        self.devices = sorted(report.devices, key=device_order)
        self.by_id = {device.id: device for device in self.devices}
        self.readings = {reading.device_id: reading for reading in sample.readings}
        self._children: dict[str | None, list[wire.Device]] = defaultdict(list)
        for device in self.devices:
            self._children[device.parent_id].append(device)
        pods = cluster.pods_on.get(node.metadata.name, [])
        processes = processes_in(sample)
        self._by_uid = _index_by_uid(pods, processes)
        self._uids_with_process: set[str] = set()
        self._names_with_unknown_uid: set[tuple[str | None, str | None]] = set()
        for process in processes:
            if pod := self.pod_with_uid(process.pod_uid):
                self._uids_with_process.add(pod.metadata.uid)
            else:
                self._names_with_unknown_uid.add((process.namespace, process.pod))
        self._listed_by_kubelet = {(holding.namespace, holding.pod) for holding in sample.holdings or ()}
        self._by_name = self._index_by_name(pods)
        self._workloads: dict[str, str | None] = {}

    @classmethod
    def latest(cls, cluster: Cluster, node: objects.Node) -> "NodeSample | None":
        """Returns the node's last sample, or None if it has no report."""
        probe = cluster.snapshot.probes.get(node.metadata.name)
        return cls(cluster, node, probe.report, probe.report.sample) if probe and probe.report else None

    def pod_with_uid(self, uid: str | None) -> objects.Pod | None:
        return self._by_uid.get(uid or "")

    def pod_named(self, namespace: str, name: str) -> objects.Pod | None:
        """Returns the pod that had this name when the sample was taken."""
        return self._by_name.get((namespace, name))

    def workload(self, pod: objects.Pod) -> str | None:
        """Returns `Cluster.workload`, which is worked out once for a pod that holds many devices."""
        if pod.metadata.uid not in self._workloads:
            self._workloads[pod.metadata.uid] = self.cluster.workload(pod)
        return self._workloads[pod.metadata.uid]

    @functools.cached_property
    def why_closed(self) -> str | None:
        return self.cluster.why_closed(self.node)

    @functools.cached_property
    def live_pods(self) -> list[objects.Pod]:
        """Lists the pods that held their resources when the sample was taken."""
        return [
            pod
            for pod in self._by_name.values()
            if not self.had_finished(pod) and (not pod.gone or pod.metadata.uid in self._uids_with_process)
        ]

    @functools.cached_property
    def requests(self) -> list[tuple[objects.Pod, dict[str, int]]]:
        """Lists the live pods that ask for extended resources, each with its request. Most pods ask for none."""
        return [(pod, request) for pod in self.live_pods if (request := resources.pod_request(pod))]

    @functools.cached_property
    def requesting_pods(self) -> list[objects.Pod]:
        return [pod for pod, _ in self.requests]

    @functools.cached_property
    def unknown_resources(self) -> list[str]:
        """Returns `Cluster.unknown_resources`, which is worked out once for all of the node's devices."""
        return self.cluster.unknown_resources(self.node)

    def had_finished(self, pod: objects.Pod) -> bool:
        """Tells whether the pod had already finished when the sample was taken."""
        if not pod.finished:
            return False
        ends = (status.state.terminated and status.state.terminated.finished_at for status in pod.statuses)
        finished_at = max((end.timestamp() for end in ends if end), default=0.0)
        may_have_run = (
            self.sample.holdings is None
            or pod.metadata.key in self._listed_by_kubelet
            or pod.metadata.uid in self._uids_with_process
        )
        finished_later = self.sample.taken_at - 1 < finished_at < self.report.sample.taken_at + _LONGEST_WAIT_SECONDS
        return not (may_have_run and finished_later)

    def _index_by_name(self, pods: list[objects.Pod]) -> dict[tuple[str, str], objects.Pod]:
        namesakes = defaultdict(list)
        for pod in pods:
            namesakes[pod.metadata.key].append(pod)
        return {name: bearer for name, candidates in namesakes.items() if (bearer := self._pod_at_the_time(candidates))}

    def _pod_at_the_time(self, namesakes: list[objects.Pod]) -> objects.Pod | None:
        """Chooses, among pods that have had one name, the newest that existed when the sample was taken."""
        if len(namesakes) == 1 and self._existed(namesakes[0], 0):  # This is nearly always so.
            return namesakes[0]
        # The slack may let in a successor, so those that certainly existed come first.
        for slack in (0, _SLACK_SECONDS):
            if existed := [pod for pod in namesakes if self._existed(pod, slack)]:
                return max(existed, key=lambda pod: (_created_at(pod), not pod.gone))
        # What the kubelet lists did exist, unless a process shows that it was another pod.
        name = namesakes[0].metadata.key
        if name in self._listed_by_kubelet and name not in self._names_with_unknown_uid:
            return min(namesakes, key=_created_at)
        return None

    def _existed(self, pod: objects.Pod, slack_seconds: float) -> bool:
        if pod.metadata.uid in self._uids_with_process:
            return True
        started_at = pod.status.start_time.timestamp() if pod.status.start_time else None
        if started_at is not None and started_at <= self.sample.taken_at + slack_seconds:
            return True
        last_sample_at = self.report.sample.taken_at
        age = self.cluster.snapshot.taken_at.timestamp() - (last_sample_at - self.sample.taken_at) - _created_at(pod)
        if started_at is None:  # The kubelet has not taken it on, so there is only the API's clock to go by.
            return age >= -slack_seconds
        return started_at > last_sample_at and age > _NEW_POD_SECONDS

    def expected_vendors(self) -> set[str]:
        """Returns the vendors whose GPUs the node is meant to offer. A server's on-board graphics is left out."""
        offered = nodes.gpu_vendors(self.node) | self.cluster.claims.vendors_on(self.node.metadata.name)
        return offered | ({"nvidia"} if self.cluster.snapshot.source == "local" else set())

    def was_read(self, vendor: str) -> bool:
        """Tells whether the probe could ask this vendor's driver."""
        if vendor not in vendors.ALL:
            return False
        name = vendors.ALL[vendor].source
        return any(source.name == name and source.status == "ok" for source in self.report.sources)

    def card_with_minor(self, minor: int) -> wire.Device | None:
        return next((card for card in self._children[None] if card.minor == minor), None)

    def cards_of(self, vendor: str) -> list[wire.Device]:
        return [card for card in self._children[None] if card.vendor == vendor]

    def slices_of(self, card: wire.Device) -> list[wire.Device]:
        return self._children.get(card.id, [])

    def cards_with_slices(self) -> list[list[wire.Device]]:
        """Returns a list for each card, which has the card and then its slices."""
        return [[card, *self.slices_of(card)] for card in self.devices if card.parent_id not in self.by_id]

    def in_same_instance(self, device: wire.Device) -> list[wire.Device]:
        """Returns the compute instances of a MIG slice's GPU instance, itself included. Other devices have none."""
        if device.gpu_instance is None or device.parent_id not in self.by_id:
            return []
        return [other for other in self._children[device.parent_id] if other.gpu_instance == device.gpu_instance]

    def instance(self, card: wire.Device | None, gpu_instance: int, compute_instance: int = 0) -> wire.Device | None:
        """Returns the card's MIG slice that has these instance numbers."""
        wanted = (gpu_instance, compute_instance)
        slices = self.slices_of(card) if card else []
        return next((part for part in slices if (part.gpu_instance, part.compute_instance or 0) == wanted), None)

    def device_called(self, name: str) -> wire.Device | None:
        """Finds a device by UUID, PCI address or kernel name. A slice wins a name that it shares with its card."""
        named = [dev for dev in self.devices if name in (dev.id, dev.uuid, dev.pci_address) or name in dev.aliases]
        return min(named, key=lambda device: device.partitioned, default=None)


def processes_in(sample: wire.Sample) -> list[wire.Process]:
    return [process for reading in sample.readings for process in reading.processes or ()]


def is_tied_to_node(pod: objects.Pod) -> bool:
    """Tells whether it is a DaemonSet's pod or a static one, by the marks that `kubectl drain` goes by."""
    owner = pod.metadata.controller
    return MIRROR in pod.metadata.annotations or (owner is not None and owner.kind == "DaemonSet")


def _index_by_uid(pods: list[objects.Pod], processes: list[wire.Process]) -> dict[str, objects.Pod]:
    """Maps UIDs to pods. A real UID wins over a static pod's annotation, which a tenant can write."""
    by_uid = {pod.metadata.uid: pod for pod in pods}
    names = {process.pod_uid: (process.namespace, process.pod) for process in processes if process.pod}
    for pod in pods:
        uid = pod.metadata.annotations.get(MIRROR)
        if uid and names.get(uid, pod.metadata.key) == pod.metadata.key:
            by_uid.setdefault(uid, pod)
    return by_uid


def _created_at(pod: objects.Pod) -> float:
    return pod.metadata.creation_timestamp.timestamp() if pod.metadata.creation_timestamp else 0.0


def device_order(device: wire.Device) -> tuple[str, bool, int, str]:
    return device.vendor, device.index is None, device.index or 0, device.id
