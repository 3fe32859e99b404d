"""Weighs what cluster-autoscaler or Karpenter has said: that a node is coming, or that a limit forbids one."""

from collections.abc import Collection
from datetime import timedelta

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.why.workloads import Workload
from kubectl_gpu_top.core.facts import backlog
from kubectl_gpu_top.core.facts.cluster import Cluster

_TIME_TO_ADD_A_NODE = timedelta(minutes=15)  # By default, both autoscalers give a node up after this long.
_BEFORE_SCHEDULING = ("quota", "queued", "gated")
_LACK_OF_GPUS = ("no-free-gpu", "fragmented")
_MORE_NODES_HELP = (*_LACK_OF_GPUS, "cpu-or-memory", "own-pods", "no-such-resource", "selector", "too-large")


def leading_event(workload: Workload, named_pods: Collection[str]) -> backlog.Event | None:
    """Returns the latest refusal to add a node, since that pod will go on waiting, or else the latest promise.

    If the user has named pods, what was said of their siblings doesn't count.
    """
    remarks = (event for event in workload.events if event.autoscaler)
    remarks = (event for event in remarks if not named_pods or event.about.name in named_pods)
    return max(
        remarks, key=lambda event: (not event.promises_a_node, event.at.timestamp() if event.at else 0), default=None
    )


def revise(found: Cause, event: backlog.Event | None, cluster: Cluster) -> Cause:
    """Returns the cause as it stands after the autoscaler's answer."""
    if event is None or found.reason in _BEFORE_SCHEDULING:
        return found
    if _is_adding_a_node(event, cluster):
        remedy = f"Wait for the node. If none has come in {_TIME_TO_ADD_A_NODE.seconds // 60} minutes, ask again."
        return Cause("scaling-up", "a node is being added for it", remedy)
    if not event.at_limit or found.reason not in _MORE_NODES_HELP:
        return found
    remedy = _raise_the_limit(event.full_pools)
    if not cluster.snapshot.knows_nodes:
        remedy = f"Have an administrator {remedy[0].lower()}{remedy[1:]}"
    if found.reason not in _LACK_OF_GPUS:  # Their remedy is to add a node, which is the autoscaler's job.
        remedy += f" Or {found.remedy[0].lower()}{found.remedy[1:]}"
    return found._replace(remedy=remedy)


def is_node_coming(workload: Workload, cluster: Cluster) -> bool:
    """Tells whether an autoscaler is adding a node for the workload, so that today's nodes set it no limit."""
    return any(_is_adding_a_node(event, cluster) for event in workload.events)


def _is_adding_a_node(event: backlog.Event, cluster: Cluster) -> bool:
    """Tells whether a promise is recent. Karpenter also nominates nodes that came long ago, which adds nothing."""
    if not (event.promises_a_node and event.at):
        return False
    node = cluster.nodes.get(event.node or "")
    since = min(event.at, (node and node.metadata.creation_timestamp) or event.at)
    return cluster.snapshot.taken_at - since <= _TIME_TO_ADD_A_NODE


def _raise_the_limit(pools: list[str]) -> str:
    if not pools:
        return "Raise the autoscaler's limit, if it is that of a pool with these GPUs."
    edit = shell.command("kubectl edit nodepool {}", pools[0])
    return f"Raise the limits of the {text.noun_for(len(pools), 'NodePool')} {text.some(pools)}: {edit}."
