"""Gives each item of a report its commands to paste: first those that look closer, and then those that act.

Whatever acts can be undone, and is offered only on firm evidence. Nothing here deletes a pod or drains a node.
"""

import shlex
from collections.abc import Iterable, Sequence

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import findings, incidents, waste
from kubectl_gpu_top.core.answers.jobs import card_faults, ranks
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.report import safe_stops
from kubectl_gpu_top.core.answers.report.model import Item, Step
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import gpu_stack
from kubectl_gpu_top.core.facts.cluster import Cluster

# A critical finding with one of these codes would harm the node's next pod too. The others are a tenant's doing,
# concern one container, or are only a difference from what was ordered.
_HARM_NEW_PODS = frozenset(
    {"node-down", "node-condition", "refuses-pods", "count-mismatch", "peer-mismatch", "driver-error", "vgpu-license"}
    | {"gpu-lost", "reset-required", "ecc", "row-remap", "wear", "xid", "sxid", "throttled", "nvlink", "fabric", "rdma"}
)
_LOG_LINES = 100
_CORDON = "To keep new pods off the node until it is repaired:"
_RESUME = "To let the stopped process go on:"
_STOP_STALLED = "If it stays stalled, end its pods, and with them any unsaved work:"
_STOP_WASTED = "If its owner agrees, end its pods, and with them any unsaved work:"
_SHRINK = "If this load is typical, run fewer replicas:"


class Actions:
    def __init__(
        self, cluster: Cluster, view: model.View, holdings: Iterable[waste.Judged], rules: waste.Rules
    ) -> None:
        """`holdings` must have every pod's, selected or not, since stopping a workload ends all of its pods."""
        self._cluster, self._stops = cluster, safe_stops.SafeStops(cluster, holdings, rules)
        self._described = {(gpu.node, gpu.device) for gpu in view.gpus if gpu.id}

    def steps(self, item: Item) -> list[Step]:
        basis = item.basis
        if basis.incident:
            return self._for_fault(basis.incident)
        if basis.judged:
            return self._for_job(basis.judged)
        if basis.wasted:
            return self._for_waste(basis.wasted, basis.server)
        if basis.server:
            return _for_server(basis.server)
        if basis.waiting:  # If a pod in its way may be stopped, that pod's own item says how.
            return [Step(shell.command("kubectl gpu-top why {} -n {}", item.name, item.namespace))]
        if basis.fit:
            return [
                Step(shell.command("kubectl gpu-top pods -n {} --group-by workload --duration 30m", item.namespace))
            ]
        return [Step(self._describe(item.name, None))]  # It says what a drain would end. A cordon hides free cards.

    def _for_fault(self, incident: incidents.Incident) -> list[Step]:
        lead = incident.lead
        commands = [self._describe(lead.node, lead.device)]
        if lead.code in ("node-down", "node-condition"):
            commands.append(shell.command("kubectl describe node {}", lead.node))
        if lead.code == gpu_stack.CODE and (look := gpu_stack.command_of(lead.remedy)):
            commands.insert(0, look)
        if lead.code == "ungranted-use" and lead.pod:
            commands.append(shell.command("kubectl describe pod {} -n {}", lead.pod, lead.namespace))
        # A remedy that quotes a command would repeat one of these, and without the user's --context.
        has_plain_remedy = incident.severity == "critical" and "kubectl" not in lead.remedy
        steps = [Step(commands[0], lead.remedy if has_plain_remedy else ""), *map(Step, commands[1:])]
        return steps + (self._cordon(lead.node) if any(map(_harms_new_pods, incident.members)) else [])

    def _for_job(self, job: job_rows.Judged) -> list[Step]:
        """Cordons a suspect's faulty node before it stops the job, or a restart could land there again."""
        group = job.group
        if group.namespace is None:
            return [Step(shell.command("kubectl gpu-top jobs {} --local --stacks", group.name))]
        steps = [Step(shell.command("kubectl gpu-top jobs {} -n {} --stacks", group.name, group.namespace))]
        suspects = [rank for judgement in job.judgements for rank in judgement.suspects]
        if suspects:
            steps.append(Step(self._look_at(suspects[0])))
        on_broken_cards = (rank for rank in suspects if rank.gpu and any(map(_harms_new_pods, rank.gpu.faults)))
        for node in dict.fromkeys(rank.node for rank in on_broken_cards):
            steps += self._cordon(node)
        resume = _resume(suspects[0]) if len(suspects) == 1 else None
        return [*steps, *_if_any(resume, _RESUME), *_if_any(self._stops.for_stalled(job), _STOP_STALLED)]

    def _for_waste(self, rows: Sequence[waste.Row], server: server_rows.Server | None) -> list[Step]:
        first = rows[0]
        if first.reason == "not-running":
            look = shell.command("kubectl describe pod {} -n {}", first.pod, first.namespace)
        elif server:
            look = _look_at_server(server)
        else:
            look = shell.command("kubectl gpu-top describe pod {} -n {} --duration 5m", first.pod, first.namespace)
        pod = self._cluster.pods_by_uid.get(first.pod_uid or "")
        return [Step(look), *_if_any(self._stops.for_wasted(pod, server) if pod else None, _STOP_WASTED)]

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

    def _cordon(self, name: str | None) -> list[Step]:
        node = self._cluster.nodes.get(name or "")
        return [Step(shell.command("kubectl cordon {}", name), _CORDON)] if node and not node.spec.unschedulable else []


def with_flags(command: str, flags: Sequence[str]) -> str:
    """Adds flags such as `--context=prod`. kubectl reads none before a plugin's name, and none after `--`."""
    words = shlex.split(command)
    end = words.index("--") if "--" in words else len(words)
    return shlex.join([*words[:end], *flags, *words[end:]])


def _if_any(command: str | None, caption: str) -> list[Step]:
    return [Step(command, caption)] if command else []


def _harms_new_pods(fault: model.Fault | findings.Finding) -> bool:
    return fault.severity == "critical" and fault.code in _HARM_NEW_PODS


def _for_server(server: server_rows.Server) -> list[Step]:
    """Returns the commands for a server that has requests, and so may get fewer replicas but is never stopped."""
    commands = [_look_at_server(server)]
    if stuck := next((replica for replica in server.pods if replica.mark == "stuck"), None):
        commands.append(_logs(stuck.pod, stuck.namespace))
    return [*map(Step, commands), *_if_any(server.command if server.verdict == "light" else None, _SHRINK)]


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
    if rank.host.state != "stopped" or not (pid and container and rank.pod and rank.pod.metadata.controller):
        return None
    template = "kubectl exec {} -n {} -c {} -- sh -c {}"
    return shell.command(template, rank.pod_name, rank.namespace, container, f"kill -CONT {pid}")
