"""Joins each node's devices, grants and processes, and chooses which evidence the node is read from."""

from collections.abc import Sequence

from kubectl_gpu_top.core.attribution import (
    api_only,
    card_count,
    checks,
    faults,
    in_pods,
    model,
    node_status,
    placements,
    probed,
    reconcile,
    supply,
)
from kubectl_gpu_top.core.attribution.checks.base import Defect, all_defects
from kubectl_gpu_top.core.attribution.node_sample import NodeSample
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.cluster import Cluster


def view(cluster: Cluster, only_counts: bool = False, checker: checks.Checker | None = None) -> model.View:
    """Checks and joins every node of the cluster.

    With `only_counts`, only the supply and the statuses are complete: what they don't depend on is left out.
    """
    checker = checker or checks.Checker(cluster)
    if cluster.snapshot.read_by_exec:
        nodes = [_join_pods(cluster, node, checker) for node in cluster.nodes.values()]
    else:
        nodes = [_join_node(cluster, node, checker, only_counts) for node in cluster.nodes.values()]
    return model.View(cluster.snapshot.taken_at, {node.name: node for node in nodes})


def gpus_in(sample: NodeSample) -> list[model.Gpu]:
    """Joins the devices of an earlier sample of a window. The view has only the last one."""
    if sample.cluster.snapshot.read_by_exec:
        return in_pods.gpus(sample)
    return probed.gpus(sample, placements.offers(sample))


def _join_pods(cluster: Cluster, node: objects.Node, checker: checks.Checker) -> model.JoinedNode:
    """Joins a node under --exec. Pods can't tell what else their node has, so it gets no counts."""
    sample = NodeSample.latest(cluster, node)
    results = checker.run(node, sample)
    gpus = in_pods.gpus(sample, all_defects(results)) if sample else []
    status = node_status.after_exec(node, list(in_pods.problems(cluster, node)), gpus)
    return model.JoinedNode(status, gpus, results=results, report=sample.report if sample else None)


def _join_node(cluster: Cluster, node: objects.Node, checker: checks.Checker, only_counts: bool) -> model.JoinedNode:
    """Joins a node from its probe's report, or from the API where no report lists a device."""
    sample = NodeSample.latest(cluster, node)
    results = checker.run(node, sample)
    defects = all_defects(results)
    if sample and sample.devices:
        gpus, node_supply, count = _count_with_probe(sample, defects, only_counts)
    else:
        gpus, node_supply, count = _count_with_api(cluster, node, only_counts)
        faults.mark_unprobed(gpus, defects)
    faults.mark_supply(gpus, node_supply.rows, defects)
    physical_cards = card_count.total(count, gpus)
    gpus += faults.node_placeholder(node.metadata.name, gpus, defects)
    gpus += faults.placeholders(node.metadata.name, sample, defects)
    status = node_status.status(cluster.snapshot, node)
    status.warnings = count.warnings
    return model.JoinedNode(status, gpus, physical_cards, node_supply.rows, results, sample.report if sample else None)


def _count_with_probe(
    sample: NodeSample, defects: Sequence[Defect], only_counts: bool
) -> tuple[list[model.Gpu], supply.Supply, card_count.NodeCount]:
    offers = placements.offers(sample)
    gpus = probed.gpus(sample, offers, defects, only_states=only_counts)
    node_supply = supply.count_resources(sample.cluster, sample.node, reconcile.meanings(sample, offers))
    reconcile.with_report(sample, gpus, node_supply, offers)
    return gpus, node_supply, card_count.count_cards(sample.cluster, sample.node, node_supply, sample)


def _count_with_api(
    cluster: Cluster, node: objects.Node, only_counts: bool
) -> tuple[list[model.Gpu], supply.Supply, card_count.NodeCount]:
    node_supply = supply.count_resources(cluster, node)
    probe_failed = node.metadata.name in cluster.snapshot.probes
    if probe_failed:
        reconcile.without_report(node_supply.rows)
    count = card_count.count_cards(cluster, node, node_supply, None)
    gpus = [] if only_counts else api_only.gpus(cluster, node, node_supply, not probe_failed)
    return card_count.limit_devices(count, gpus), node_supply, count
