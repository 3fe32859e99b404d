"""The API objects of a fleet in which work waits for many reasons. Each node has 2 GPUs and 152 cores free."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import audit
from tests.lab import fleet_objects
from tests.lab.fleet_objects import GPU, Manifest

PODS_PER_NODE = 2
_SERVING_EVERY = 10  # One workload runs on every tenth node, and as many of its replicas wait.
_QUEUES = 5
_HOST, _ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_KUEUE = "kueue.x-k8s.io"


class Work(NamedTuple):
    name: str
    number: int
    pods: int
    reason: str
    freed: int  # the fewest GPUs that its blockers must hold
    limits: dict[str, str]
    spec: Manifest

    @property
    def namespace(self) -> str:
        return fleet_objects.pod_key(self.number, "")[0]

    @property
    def owner(self) -> Manifest:
        kind = "StatefulSet" if self.name == "serving" else "Job"
        return {"kind": kind, "name": self.name, "uid": fleet_objects.uid(self.name), "controller": True}


def planted(nodes: int) -> Iterator[Work]:
    """Yields one workload of many replicas, and then jobs of one to four pods, no two of one shape."""
    replicas = nodes // _SERVING_EVERY
    yield Work("serving", 0, replicas, "own-pods", 0, {GPU: "6"}, {"nodeSelector": {"pool": "serving"}})
    left = PODS_PER_NODE * nodes - replicas
    for number in itertools.count(1):
        name, host = f"job-{number}", {"nodeSelector": {_HOST: fleet_objects.node_name(number % nodes)}}
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
        kinds: list[tuple[str, int, dict[str, str], Manifest]] = [
            ("fragmented", 2, {GPU: "4"}, {}),
            ("fragmented", 6, {GPU: "8"}, {}),
            ("no-free-gpu", 1, {GPU: "3"}, host),
            ("cpu-or-memory", 0, {GPU: "1", "cpu": str(153 + number % 20)}, {}),
            ("selector", 0, {GPU: "1"}, {"nodeSelector": {"pool": f"pool-{number}"}}),
            ("no-such-resource", 0, {"amd.com/gpu": "1"}, {}),
            ("gated", 0, {GPU: "1"}, {"schedulingGates": [{"name": "example.com/approval"}]}),
            ("own-pods", 0, {GPU: "6"}, host),
            ("too-large", 0, {GPU: "16"}, {}),
            ("queued", 0, {GPU: "1"}, {"schedulingGates": [{"name": f"{_KUEUE}/admission"}]}),
            ("volume", 0, {GPU: "1"}, {"volumes": [volume]}),
        ]
        reason, freed, limits, spec = kinds[number % len(kinds)]
        if reason == "own-pods" and number % _SERVING_EVERY == 0:  # That node is taken by the many replicas.
            continue
        pods = min(left, 1 + number % 4)
        yield Work(name, number, pods, reason, freed, {"memory": f"{1024 + number}Mi", **limits}, spec)
        if not (left := left - pods):
            return


def cluster(nodes: int) -> Iterator[Manifest]:
    serving, *jobs = planted(nodes)
    owners = {job.number: job for job in jobs if job.reason == "own-pods"}
    owners |= dict.fromkeys(range(0, nodes, _SERVING_EVERY), serving)
    for number in range(nodes):
        node = fleet_objects.node(number, nodes, 10250)
        node["metadata"]["labels"] |= {_ZONE: "east", "pool": "serving" if owners.get(number) is serving else "batch"}
        yield node
        yield from _running_pods(number, owners.get(number))
    for work in (serving, *jobs):
        yield from _waiting_pods(work)
        if work.reason in ("queued", "too-large"):
            yield _queue_entry(work)
        if work.reason == "volume":
            yield from _volume_in_another_zone(work)


def _running_pods(number: int, owner: Work | None) -> Iterator[Manifest]:
    """Yields a node's pods. The largest belongs to `owner`."""
    for role in fleet_objects.roles(audit.PODS_PER_NODE):
        pod = fleet_objects.pod(number, role)
        if owner and role == "train":
            pod["metadata"] |= {"namespace": owner.namespace, "ownerReferences": [owner.owner]}
        yield pod


def _object(version: str, kind: str, work: Work, name: str, **parts: Manifest) -> Manifest:
    metadata = {"name": name, "namespace": work.namespace, "uid": fleet_objects.uid(kind, name)}
    return {"apiVersion": version, "kind": kind, "metadata": metadata | {"ownerReferences": [work.owner]}, **parts}


def _pod_spec(work: Work) -> Manifest:
    return {"containers": [{"name": "main", "resources": {"limits": work.limits}}], **work.spec}


def _waiting_pods(work: Work) -> Iterator[Manifest]:
    for place in range(work.pods):
        yield _object("v1", "Pod", work, f"{work.name}-{place}", spec=_pod_spec(work), status={"phase": "Pending"})


def _queue_entry(work: Work) -> Manifest:
    """Returns Kueue's Workload. Each queue has admitted the work that is too large, and holds the rest back."""
    queue, is_admitted = f"queue-{work.number % _QUEUES}", work.reason != "queued"
    spec = {"queueName": queue, "podSets": [{"count": work.pods, "template": {"spec": _pod_spec(work)}}]}
    conditions = [{"type": kind, "status": str(is_admitted)} for kind in ("QuotaReserved", "Admitted")]
    status = {"conditions": conditions, "admission": {"clusterQueue": queue} if is_admitted else None}
    return _object(f"{_KUEUE}/v1beta1", "Workload", work, f"entry-{work.name}", spec=spec, status=status)


def _volume_in_another_zone(work: Work) -> Iterator[Manifest]:
    bound = {"phase": "Bound"}
    yield _object("v1", "PersistentVolumeClaim", work, work.name, spec={"volumeName": work.name}, status=bound)
    term = {"matchExpressions": [{"key": _ZONE, "operator": "In", "values": ["west"]}]}
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    yield {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": work.name}, "spec": spec}
