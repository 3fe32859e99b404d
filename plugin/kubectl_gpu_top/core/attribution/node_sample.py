"""One node at one moment: its devices, and its pods as the API, the kubelet and /proc each name them.

The three are read at different moments, and only the API has both a pod's name and its UID. A name can pass to a new
pod in between, so every match here considers which pod existed when the sample was taken. A node's clock may be
off by any amount, so a sample's time is compared only with times that the same clock gave: the kubelet's.
"""

import functools
from collections import defaultdict

from gpu_probe import wire
from kubectl_gpu_top.core.facts import nodes, objects, vendors
from kubectl_gpu_top.core.facts.cluster import Cluster

# The UID that a static pod has on its node. A tenant can write it too, but the kubelet runs no pod that has it.
MIRROR = "kubernetes.io/config.mirror"
STATIC_POD_ANNOTATIONS = ("kubernetes.io/config.hash", MIRROR)
_SLACK_SECONDS = 2  # a pod's timestamps are whole seconds, and the kubelet is asked a moment after the sample's time
# A node's clock can also be set back, which puts the past after the sample. These tell that from real events.
_NEW_POD_SECONDS = 60
_LONGEST_WAIT_SECONDS = 600  # from a node's last sample to the last list of pods


class NodeSample:
    def __init__(self, cluster: Cluster, node: objects.Node, report: wire.Report, sample: wire.Sample) -> None:
        self.cluster = cluster
        self.node = node
        self.report = report
        self.sample = sample
        self.devices = sorted(report.devices, key=_order)
        self.by_id = {device.id: device for device in self.devices}
        self.readings = {reading.device_id: reading for reading in sample.readings}
        self._by_uid: dict[str, objects.Pod] = {}
        processes = [process for reading in sample.readings for process in reading.processes or ()]
        pod_names = {process.pod_uid: (process.namespace, process.pod) for process in processes if process.pod}
        named = defaultdict(list)
        for pod in cluster.pods_on.get(node.metadata.name, ()):
            named[pod.metadata.key].append(pod)
            self._by_uid[pod.metadata.uid] = pod  # before any annotation's claim to it, which a tenant can write
            uid = pod.metadata.annotations.get(MIRROR)
            if uid and pod_names.get(uid, pod.metadata.key) == pod.metadata.key:
                self._by_uid.setdefault(uid, pod)
        self._working = {own.metadata.uid for each in processes if (own := self.pod_with_uid(each.pod_uid))}
        self._listed = {(each.namespace, each.pod) for each in sample.holdings or ()}
        self._of_unknown_pods = {
            (each.namespace, each.pod) for each in processes if not self.pod_with_uid(each.pod_uid)
        }
        self._by_name = {key: own for key, pods in named.items() if (own := self._incarnation(pods))}

    def pod_with_uid(self, uid: str | None) -> objects.Pod | None:
        return self._by_uid.get(uid or "")

    def pod_named(self, namespace: str, name: str) -> objects.Pod | None:
        return self._by_name.get((namespace, name))

    @functools.cached_property
    def live_pods(self) -> list[objects.Pod]:
        """The pods that held their resources when the sample was taken."""
        return [
            pod
            for pod in self._by_name.values()
            if not self.had_finished(pod) and (not pod.gone or pod.metadata.uid in self._working)
        ]

    def had_finished(self, pod: objects.Pod) -> bool:
        if not pod.finished:
            return False
        ends = (each.state.terminated and each.state.terminated.finished_at for each in pod.statuses)
        end = max((each.timestamp() for each in ends if each), default=0.0)
        was_seen = self.sample.holdings is None or pod.metadata.key in self._listed or pod.metadata.uid in self._working
        return not (was_seen and self.sample.taken_at - 1 < end < self.report.sample.taken_at + _LONGEST_WAIT_SECONDS)

    def _incarnation(self, pods: list[objects.Pod]) -> objects.Pod | None:
        """Of the pods that have had one name, the newest that existed."""
        if len(pods) == 1 and self._existed(pods[0], 0):  # nearly all
            return pods[0]
        # The slack may let in a successor, so those that certainly existed come first.
        for slack in (0, _SLACK_SECONDS):
            if existed := [pod for pod in pods if self._existed(pod, slack)]:
                return max(existed, key=lambda pod: (_created(pod), not pod.gone))
        key = pods[0].metadata.key  # what the kubelet lists did exist, unless a process shows that it was another pod
        return min(pods, key=_created) if key in self._listed and key not in self._of_unknown_pods else None

    def _existed(self, pod: objects.Pod, slack_seconds: float) -> bool:
        if pod.metadata.uid in self._working:
            return True
        started = pod.status.start_time.timestamp() if pod.status.start_time else None
        if started is not None and started <= self.sample.taken_at + slack_seconds:
            return True
        last = self.report.sample.taken_at
        age = self.cluster.snapshot.taken_at.timestamp() - (last - self.sample.taken_at) - _created(pod)
        if started is None:  # the kubelet has not taken it on, so there is only the API's clock to go by
            return age >= -slack_seconds
        return started > last and age > _NEW_POD_SECONDS

    def expected_vendors(self) -> set[str]:
        """Those that the node is meant to offer: a server's on-board graphics is nobody's concern."""
        found = nodes.gpu_vendors(self.node) | self.cluster.claims.vendors_on(self.node.metadata.name)
        return found | ({"nvidia"} if self.cluster.snapshot.source == "local" else set())

    def was_read(self, vendor: str) -> bool:
        return any(each.name == vendors.ALL[vendor].source and each.status == "ok" for each in self.report.sources)

    def card_with_minor(self, minor: int) -> wire.Device | None:
        return next((each for each in self.devices if each.minor == minor and each.parent_id is None), None)

    def cards_of(self, vendor: str) -> list[wire.Device]:
        return [device for device in self.devices if device.vendor == vendor and device.parent_id is None]

    def slices_of(self, card: wire.Device) -> list[wire.Device]:
        return [device for device in self.devices if device.parent_id == card.id]

    def instance(self, card: wire.Device | None, gpu_instance: int, compute_instance: int = 0) -> wire.Device | None:
        wanted = (gpu_instance, compute_instance)
        slices = self.slices_of(card) if card else []
        return next((each for each in slices if (each.gpu_instance, each.compute_instance or 0) == wanted), None)

    def device_called(self, name: str) -> wire.Device | None:
        """By UUID, PCI address or kernel name. A partitioned card shares some of these with its first slice."""
        found = [each for each in self.devices if name in (each.id, each.uuid, each.pci_address, *each.aliases)]
        return min(found, key=lambda device: device.partitioned, default=None)


def is_tied_to_node(pod: objects.Pod) -> bool:
    """Whether it is a DaemonSet's pod or a static one, by the marks that `kubectl drain` goes by."""
    owner = pod.metadata.controller
    return MIRROR in pod.metadata.annotations or (owner is not None and owner.kind == "DaemonSet")


def _created(pod: objects.Pod) -> float:
    return pod.metadata.creation_timestamp.timestamp() if pod.metadata.creation_timestamp else 0.0


def _order(device: wire.Device) -> tuple[str, bool, int, str]:
    return device.vendor, device.index is None, device.index or 0, device.id
