"""Decides whether the evidence is firm enough to offer stopping a workload. `stopping.py` says how to stop it."""

import functools
from collections import defaultdict
from collections.abc import Iterable

from kubectl_gpu_top.core.answers import stopping, waste
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.names import ObjectRef
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.attribution import trimming
from kubectl_gpu_top.core.facts import gangs, objects, serving
from kubectl_gpu_top.core.facts.cluster import Cluster


class SafeStops:
    def __init__(self, cluster: Cluster, holdings: Iterable[waste.Judged], rules: waste.Rules) -> None:
        self._cluster, self._rules, self._stopper = cluster, rules, stopping.Stopper(cluster)
        self._holdings: dict[str | None, list[waste.Judged]] = defaultdict(list)
        for holding in holdings:
            self._holdings[holding.held.grants[0].pod_uid].append(holding)

    def for_stalled(self, job: job_rows.Judged) -> str | None:
        """Returns the command that stops a job, if all that it would end is known to be stalled."""
        if not all(judgement.verdict == "stalled" and not judgement.needs_longer_look for judgement in job.judgements):
            return None
        stalled = {rank.pod.metadata.uid: rank.pod for rank in job.group.members if rank.pod}
        pod = next(iter(stalled.values()), None)
        if pod is None or (target := self._stopper.target(pod)) is None or job.group.kind == "SlurmJob":
            return None  # The pods of a Slurm job are Slurm's nodes, which outlive the job.
        if any(other.metadata.uid not in stalled or self._serves(other) for other in self._gpu_pods[target]):
            return None
        # No rank of a stalled gang gets on. Replicas are independent, so unseen ones may, as may those on sound cards.
        is_gang = job.group.is_gang and stopping.is_batch(target.kind)
        return self._stopper.command(pod) if is_gang or (self._sees_all(target) and not job.fault) else None

    def for_wasted(self, pod: objects.Pod, server: server_rows.Server | None) -> str | None:
        """Returns the command that stops the pod's workload, if each of its GPU pods wastes all that it holds."""
        target, member = self._stopper.target(pod), gangs.member(pod)
        if target is None or not self._sees_all(target) or (member and member.key[1].has_spare_cards):
            return None
        pods = self._gpu_pods[target]
        if not pods or not all(self._wastes_all(other, stopping.is_batch(target.kind)) for other in pods):
            return None
        if server:  # `servers` offers this only for one that has had no request for long.
            return server.command if server.verdict == "idle" else None
        return None if any(map(self._serves, pods)) else self._stopper.command(pod)

    @functools.cached_property
    def _gpu_pods(self) -> dict[ObjectRef | None, list[objects.Pod]]:
        """Has the GPU pods that stopping each target would end, with those that wait for a node."""
        by_target = defaultdict(list)
        for pod in self._cluster.snapshot.pods:
            has_gpu = pod.metadata.uid in self._holdings or trimming.wants_gpu(pod)
            if has_gpu and pod.active and not pod.metadata.deletion_timestamp:
                by_target[self._stopper.target(pod)].append(pod)
        return by_target

    def _wastes_all(self, pod: objects.Pod, is_batch: bool) -> bool:
        holdings = self._holdings.get(pod.metadata.uid, [])
        return bool(holdings) and all(self._is_firm(holding, is_batch) for holding in holdings)

    def _is_firm(self, holding: waste.Judged, is_batch: bool) -> bool:
        """Tells whether a holding is waste by its pod's own doing, and not just in a pause between two bursts."""
        row = holding.row
        if row is None or not row.may_be_ended or holding.held.gpu.serious_faults:
            return False
        if row.reason == "not-running":
            return holding.held.was_watched
        if row.never_served:
            return True
        may_be_saving = is_batch and row.reason != "idle"  # A job that has its model loaded may write a checkpoint.
        return not may_be_saving and (row.peak_utilization_percent or 0) < self._rules.util_threshold

    def _serves(self, pod: objects.Pod) -> bool:
        """Tells whether the pod serves requests, by its marks or by the names of its processes."""
        gpus = (holding.held.gpu for holding in self._holdings.get(pod.metadata.uid, ()))
        names = [process.name for gpu in gpus for process in gpu.processes if process.pod_uid == pod.metadata.uid]
        return any(serving.is_server(pod, name) for name in (None, *names))

    def _sees_all(self, target: ObjectRef) -> bool:
        """Tells whether no pod of the target can have been left out."""
        snapshot = self._cluster.snapshot
        return snapshot.knows_pods(target.namespace) and not (snapshot.node_scope or snapshot.pod_scope)
