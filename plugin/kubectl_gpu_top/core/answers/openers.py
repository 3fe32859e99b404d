"""Lists who has a card's device file open without the driver listing them on it. Any of them blocks a reset."""

from collections import defaultdict

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.attribution import model, node_sample
from kubectl_gpu_top.core.facts.cluster import Cluster

_RESET_WORDS = ("nvidia-smi -r", "reset the GPU")
_MOST_NAMED = 5


class Opener(msgspec.Struct, kw_only=True, gc=False):
    node: str
    devices: list[str]
    pid: int
    name: str | None
    namespace: str | None
    pod: str | None
    workload: str | None
    survives_drain: bool | None  # It runs outside any pod, or in one that a drain leaves.


def on_node(cluster: Cluster, node: model.JoinedNode, only: set[str | None] | None = None) -> list[Opener]:
    """Returns the openers of a node's cards, or of `only` those so named. Those that survive a drain come first."""
    if not (node.report and node.report.openers and node.report.openers.processes):
        return []
    sample = node_sample.NodeSample(cluster, cluster.nodes[node.name], node.report, node.report.sample)
    unlisted_on = defaultdict(list)
    for card in node.cards:
        if card.device.vendor == "nvidia" and card.gpu.device and (only is None or card.gpu.device in only):
            listed = {process.pid for gpu in card.with_slices for process in gpu.processes}
            for opener in node.report.openers.processes:
                if card.device.minor in opener.minors and opener.process.pid not in listed:
                    unlisted_on[opener.process.pid].append(card.gpu.device)
    processes = (opener.process for opener in node.report.openers.processes)
    rows = [_row(sample, process, unlisted_on[process.pid]) for process in processes if process.pid in unlisted_on]
    return sorted(rows, key=lambda row: (not row.survives_drain, row.pid))


def _row(node: node_sample.NodeSample, process: wire.Process, devices: list[str]) -> Opener:
    pod = node.pod_with_uid(process.pod_uid)
    namespace, name = pod.metadata.key if pod else (process.namespace, process.pod)
    survives_drain = None if process.pod_uid else True
    return Opener(
        node=node.node.metadata.name,
        devices=devices,
        pid=process.pid,
        name=process.name,
        namespace=namespace,
        pod=name,
        workload=node.workload(pod) if pod else None,
        survives_drain=node_sample.is_tied_to_node(pod) if pod else survives_drain,
    )


def warnings(view: model.View) -> list[str]:
    """Says on which nodes the list of openers may lack some."""
    reports = ((name, node.report) for name, node in view.by_node.items() if node.report)
    cut_short = [name for name, report in reports if report.openers and not report.openers.is_complete]
    return [f"{text.some(cut_short)}: not all open files were read, so others may have a GPU open"] if cut_short else []


def add_to_remedy(cluster: Cluster, node: model.JoinedNode, finding: findings.Finding) -> None:
    """Adds a step to a remedy that needs a reset, which names those who would make the driver refuse it as in use."""
    if not any(words in finding.remedy for words in _RESET_WORDS):
        return
    card = findings.card_name(finding.device)
    is_about_one_card = any(other.gpu.device == card for other in node.cards)
    if blockers := on_node(cluster, node, {card} if is_about_one_card else None):
        named = text.some([_describe(opener) for opener in blockers], _MOST_NAMED)
        finding.remedy += f" A reset is refused until these close the device: {named}."


def _describe(opener: Opener) -> str:
    where = f" in {opener.namespace}/{opener.pod}" if opener.pod else ""
    outlasts = ", which a drain leaves running" if opener.survives_drain else ""
    return f"{opener.name or 'a process'} (pid {opener.pid}{where}{outlasts})"
