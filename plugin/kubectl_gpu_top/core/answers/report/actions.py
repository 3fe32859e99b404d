"""Gives each item of a report its commands to paste: first those that look closer, and then those that act.

Whatever acts can be undone, and is offered only on firm evidence. Nothing here deletes a pod or drains a node.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import findings, stopping, waste
from kubectl_gpu_top.core.answers.jobs import card_faults, ranks
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.answers.why import families
from kubectl_gpu_top.core.answers.why import rows as why_rows
from kubectl_gpu_top.core.attribution import model, trimming
from kubectl_gpu_top.core.facts import objects, serving
from kubectl_gpu_top.core.facts.cluster import Cluster

# A critical finding with one of these codes would harm the node's next pod too. The others are a tenant's doing,
# concern one container, or are only a difference from what was ordered.
_HARM_NEW_PODS = frozenset(
    {"node-down", "node-condition", "refuses-pods", "count-mismatch", "peer-mismatch", "driver-error", "vgpu-license"}
    | {"gpu-lost", "reset-required", "ecc", "row-remap", "wear", "xid", "sxid", "throttled", "nvlink", "fabric", "rdma"}
)
_LOG_LINES = 100


class Actions:
    def __init__(self, cluster: Cluster, view: model.View, holdings: Iterable[waste.Judged], rules: waste.Rules):
        """`holdings` must have every pod's, selected or not, since stopping a workload ends all of its pods."""
        self._cluster, self._rules = cluster, rules
        self._families, self._stopper = families.Families(cluster), stopping.Stopper(cluster)
        self._described = {(gpu.node, gpu.device) for gpu in view.gpus if gpu.id}
        self._holdings: dict[str | None, list[waste.Judged]] = defaultdict(list)
        for holding in holdings:
            self._holdings[holding.held.grants[0].pod_uid].append(holding)

    def for_fault(self, found: Sequence[findings.Finding]) -> list[str]:
        """Returns the commands for the findings of one card or node, of which the first leads."""
        lead = found[0]
        commands = [self._describe(lead.node, lead.device)]
        if lead.code in ("node-down", "node-condition"):
            commands.append(shell.command("kubectl describe node {}", lead.node))
        if any(finding.severity == "critical" and finding.code in _HARM_NEW_PODS for finding in found):
            commands += self._cordon(lead.node)
        return commands

    def for_job(self, job: job_rows.Judged) -> list[str]:
        """Returns the commands for a stalled or slow job. A faulty node is cordoned, or a restart could land there."""
        group = job.group
        if group.namespace is None:
            return [shell.command("kubectl gpu-top jobs {} --local --stacks", group.name)]
        commands = [shell.command("kubectl gpu-top jobs {} -n {} --stacks", group.name, group.namespace)]
        suspects = [rank for judgement in job.judgements for rank in judgement.suspects]
        if suspects:
            commands.append(self._look_at(suspects[0]))
        on_broken_cards = [rank for rank in suspects if card_faults.is_critical(rank) and _harms_new_pods(rank)]
        for node in dict.fromkeys(rank.node for rank in on_broken_cards):
            commands += self._cordon(node)
        if len(suspects) == 1 and (resume := _resume(suspects[0])):
            commands.append(resume)
        if all(judgement.verdict == "stalled" and not judgement.needs_longer_look for judgement in job.judgements):
            commands += self._stop_stalled(job)
        return commands

    def for_waste(self, rows: Sequence[waste.Row], server: server_rows.Server | None = None) -> list[str]:
        """Returns the commands for the wasted holdings of one workload. `server` is its row in `servers`, if any."""
        if server:
            commands = [_look_at_server(server)]
            return [*commands, server.command] if server.command and self._is_all_waste(rows) else commands
        first = rows[0]
        commands = [shell.command("kubectl gpu-top describe pod {} -n {} --duration 5m", first.pod, first.namespace)]
        if first.reason == "not-running":
            commands = [shell.command("kubectl describe pod {} -n {}", first.pod, first.namespace)]
        pod = self._cluster.pods_by_uid.get(first.pod_uid or "")
        if pod and self._is_all_waste(rows) and not self._serves(pod):
            commands += filter(None, [self._stopper.command(pod)])
        return commands

    def for_server(self, server: server_rows.Server) -> list[str]:
        """Returns the commands for a server that has requests, and so is never stopped."""
        commands = [_look_at_server(server)]
        if stuck := next((replica for replica in server.pods if replica.mark == "stuck"), None):
            commands.append(_logs(stuck.pod, stuck.namespace))
        return [*commands, server.command] if server.command and server.verdict == "light" else commands

    def for_unheld(self, node: str) -> list[str]:
        """Only looks: the node's page says what a drain would end, and a cordon would take free cards away."""
        return [self._describe(node, None)]

    def for_waiting(self, row: why_rows.Row) -> list[str]:
        """Only looks: if a pod in its way may be stopped, that pod's own item says how."""
        return [shell.command("kubectl gpu-top why {} -n {}", row.name, row.namespace)]

    def _describe(self, node: str, device: str | None) -> str:
        if device and (node, device) in self._described:
            return shell.command("kubectl gpu-top describe gpu {}/{}", node, device)
        return shell.command("kubectl gpu-top describe node {}", node)

    def _look_at(self, suspect: ranks.Rank) -> str:
        if suspect.absence == "unread":
            return shell.command("kubectl describe node {}", suspect.node)
        if suspect.node and suspect.gpu and card_faults.describe(suspect):
            return self._describe(suspect.node, suspect.gpu.device)
        if suspect.absence == "not-running":
            return shell.command("kubectl describe pod {} -n {}", suspect.pod_name, suspect.namespace)
        return _logs(suspect.pod_name, suspect.namespace, _container(suspect))

    def _cordon(self, name: str | None) -> list[str]:
        node = self._cluster.nodes.get(name or "")
        return [shell.command("kubectl cordon {}", name)] if node and not node.spec.unschedulable else []

    def _stop_stalled(self, job: job_rows.Judged) -> list[str]:
        """Stops a stalled job, unless that would end other work too, such as a LeaderWorkerSet's other groups."""
        pods = {rank.pod.metadata.uid: rank.pod for rank in job.group.members if rank.pod}
        pod = next(iter(pods.values()), None)
        target = pod and self._stopper.target(pod)
        if not (pod and target) or self._serves(pod) or (job.group.kind == "SlurmJob"):
            return []
        if any(other.metadata.uid not in pods for other in self._gpu_pods(pod)):
            return []
        is_whole_job = job.group.is_gang and stopping.is_batch(target.kind)
        if not is_whole_job and (job.fault or not self._sees_all(pod)):
            return []
        return list(filter(None, [self._stopper.command(pod)]))

    def _is_all_waste(self, rows: Sequence[waste.Row]) -> bool:
        """Tells whether every GPU pod of the rows' workload was seen, and wastes all that it holds."""
        pod = self._cluster.pods_by_uid.get(rows[0].pod_uid or "")
        target = pod and self._stopper.target(pod)
        if not (pod and target) or not self._sees_all(pod) or self._families.of(pod).waiting:
            return False
        held = [self._holdings.get(other.metadata.uid, []) for other in self._gpu_pods(pod)]
        is_batch = stopping.is_batch(target.kind)
        return bool(held) and all(held) and all(self._is_firm(one, is_batch) for own in held for one in own)

    def _is_firm(self, holding: waste.Judged, is_batch: bool) -> bool:
        """Tells whether a holding is waste by its pod's own doing, and not just in a pause between two bursts."""
        row = holding.row
        if row is None or not row.may_be_ended or holding.held.gpu.serious_faults:
            return False
        if row.never_served or row.reason == "not-running":
            return True
        may_be_saving = is_batch and row.reason != "idle"  # A job that has its model loaded may write a checkpoint.
        return not may_be_saving and (row.peak_utilization_percent or 0) < self._rules.util_threshold

    def _gpu_pods(self, pod: objects.Pod) -> list[objects.Pod]:
        """Returns the pods with GPUs that stopping this pod's workload may end."""
        return list(filter(trimming.wants_gpu, self._families.of(pod).staying))

    def _serves(self, pod: objects.Pod) -> bool:
        """Tells whether the pod's workload serves requests, by the marks on its pods or by their processes."""
        for other in self._families.of(pod).staying:
            gpus = (holding.held.gpu for holding in self._holdings.get(other.metadata.uid, ()))
            own = (process for gpu in gpus for process in gpu.processes if process.pod_uid == other.metadata.uid)
            if serving.is_server(other) or any(serving.is_server(None, process.name) for process in own):
                return True
        return False

    def _sees_all(self, pod: objects.Pod) -> bool:
        """Tells whether no pod of its namespace can have been left out."""
        snapshot = self._cluster.snapshot
        return snapshot.knows_pods(pod.metadata.namespace) and not (snapshot.node_scope or snapshot.pod_scope)


def with_flags(command: str, flags: Sequence[str]) -> str:
    """Adds flags such as `--context=prod`. kubectl reads none before a plugin's name, and none after `--`."""
    words = shlex.split(command)
    end = words.index("--") if "--" in words else len(words)
    return shlex.join([*words[:end], *flags, *words[end:]])


def _harms_new_pods(rank: ranks.Rank) -> bool:
    faults = rank.gpu.serious_faults if rank.gpu else []
    return any(fault.severity == "critical" and fault.code in _HARM_NEW_PODS for fault in faults)


def _look_at_server(server: server_rows.Server) -> str:
    return shell.command("kubectl gpu-top servers {} -n {} --duration 5m", server.name, server.namespace)


def _logs(pod: str | None, namespace: str | None, container: str | None = None) -> str:
    choice = [f"--container={container}"] if container else []
    return with_flags(shell.command("kubectl logs {} -n {} --tail={}", pod, namespace, _LOG_LINES), choice)


def _container(rank: ranks.Rank) -> str | None:
    processes = rank.gpu.processes if rank.gpu else []
    return next((each.container for each in processes if rank.process and each.pid == rank.process.pid), None)


def _resume(rank: ranks.Rank) -> str | None:
    """Returns the command that continues a stopped process. Few images have `kill` outside their shell."""
    pid, container = rank.process and rank.process.container_pid, _container(rank)
    if rank.host.state != "stopped" or not (pid and container):
        return None
    template = "kubectl exec {} -n {} -c {} -- sh -c {}"
    return shell.command(template, rank.pod_name, rank.namespace, container, f"kill -CONT {pid}")
