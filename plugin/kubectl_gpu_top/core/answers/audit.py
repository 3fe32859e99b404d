"""Runs every check on a snapshot."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gpu_probe import wire
from kubectl_gpu_top.core.answers import checklist, findings, inventory, prices, waste
from kubectl_gpu_top.core.answers.checks import counts, dra_taints, drift, expectations, health, use
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import inspections, join, model, node_sample, node_status
from kubectl_gpu_top.core.facts.cluster import Cluster

T = TypeVar("T", model.Gpu, waste.Row, findings.Finding)


@dataclass
class Audit:
    view: model.View
    joined: model.View  # as it was before the selection
    whole_nodes: model.View  # all devices of the nodes that `view` has any of
    findings: list[findings.Finding]  # worst first
    list_checks: Callable[[], list[checklist.Check]] = field(compare=False)
    inventory: list[inventory.Card]
    waste: list[waste.Row]
    scope: str  # the flags that left pods or findings out
    unchecked: list[str]  # what could not be judged, and why

    @functools.cached_property
    def checks(self) -> list[checklist.Check]:
        """Made on demand: the live view and `diff` don't show them."""
        return self.list_checks()


def run(
    cluster: Cluster,
    selection: Selection = Selection(),  # noqa: B008 (frozen)
    rules: waste.Rules = waste.Rules(),  # noqa: B008
    table: prices.Table = prices.Table(),  # noqa: B008
    ignore: Collection[str] = (),
    expected: Sequence[expectations.Expectation] = (),
) -> Audit:
    inspected = join.inspect(cluster)
    view = joined = join.view(cluster, inspected)
    on_node = _by_node(view.gpus)
    found: list[findings.Finding] = []
    cards: list[inventory.Card] = []
    for status in view.nodes:
        probe, node, gpus = cluster.snapshot.probes.get(status.name), cluster.nodes[status.name], on_node[status.name]
        report = probe.report if probe else None
        found += _coverage(status, report)
        if status.code == "exec":
            found += _devices(status.name, report, gpus) if report else ()
        elif report and (report.devices or report.pci or report.xids or report.sxids):
            cards += inventory.cards(status.name, report, gpus)
            found += _devices(status.name, report, gpus)
            last = node_sample.NodeSample(cluster, node, report, report.sample)
            found += _earlier_intruders(last, probe.earlier if probe else [])
            found += [*counts.probed(last, gpus), *health.inspected(status.name, inspected[status.name], gpus)]
        else:
            found += counts.unprobed(cluster, node)
        found += list(dra_taints.check(cluster, status.name, gpus, found))
    wasted = waste.find(cluster, view, selection, rules, table)
    drifting, unchecked = drift.check(cluster)
    found += [*drifting, *use.idle_grants(wasted)]
    outcomes = {status.name: dict(inspected[status.name]) for status in view.nodes}
    for name, own in outcomes.items() if expected else ():
        machine = inspections.machine(cluster.nodes[name], cluster.snapshot.probes.get(name))
        for wanted in expected:
            own[expectations.check_name(wanted)], finding = expectations.judge(wanted, name, machine)
            found += [finding] if finding else []
    whole_nodes = selection.narrow_to_nodes(cluster, view)
    checks = functools.partial(_checks, cluster, whole_nodes, outcomes, wasted, found, ignore)
    if selection.narrows_pods:
        view = selection.narrow_view(cluster, view)
        pods = {each.holder for gpu in view.gpus for each in gpu.grants} | {
            p.owner for gpu in view.gpus for p in gpu.processes
        }
        devices = {(gpu.node, gpu.device) for gpu in view.gpus if gpu.device and gpu.grants}
        found = [
            each
            for each in found
            if each.code in ("node-not-probed", expectations.CODE)
            or (pods.intersection(each.pods) if each.pods else (each.node, each.device) in devices)
        ]
        cards = [card for card in cards if pods.intersection(card.holders)]
    scope = [*selection.pod_flags, *(f"--ignore {code}" for code in sorted(ignore))]
    found = findings.worst_first([each for each in found if each.code not in ignore])
    unchecked = [] if drift.CODE in ignore else unchecked
    return Audit(view, joined, whole_nodes, found, checks, cards, wasted, " ".join(scope), unchecked)


def _checks(
    cluster: Cluster,
    view: model.View,
    inspected: join.Inspected,
    wasted: list[waste.Row],
    found: list[findings.Finding],
    ignore: Collection[str],
) -> list[checklist.Check]:
    gpus, rows, own = _by_node(view.gpus), _by_node(wasted), _by_node(found)
    checks: list[checklist.Check] = []
    uncompared = drift.uncompared(cluster)
    for status in view.nodes:
        name = status.name
        machine = inspections.machine(cluster.nodes[name], cluster.snapshot.probes.get(name))
        seen = checklist.Seen(cluster.snapshot, status, machine, gpus[name], rows[name], uncompared.get(name))
        checks += [each for each in checklist.of_node(seen, inspected[name], own[name]) if each.code not in ignore]
    return checks


def _by_node(items: list[T]) -> defaultdict[str, list[T]]:
    found = defaultdict(list)
    for each in items:
        found[each.node].append(each)
    return found


def _coverage(status: model.NodeStatus, report: wire.Report | None) -> Iterator[findings.Finding]:
    if status.code == "exec":
        message = "only pods were read, so free cards, intruders and Xid errors are unknown"
        yield findings.new("node-not-probed", "info", status.name, message, "", remedy="Run it without --exec.")
    elif status.status != "ok":
        severity: findings.Severity = "info" if node_status.is_complete(status) else "warning"
        message = "the node was read only in part" if status.status == "partial" else "the node's GPUs were not read"
        remedy = status.remedy or ("Run it without --api-only." if node_status.is_complete(status) else None)
        yield findings.new("node-not-probed", severity, status.name, message, status.reason or "", remedy=remedy)
    elif report and any(device.driver == "nvidia" for device in report.devices):
        for source in report.sources:
            if source.name == "kmsg" and source.status != "ok":
                message = "the kernel log was not read, so Xid errors are unknown"
                remedy = "Run as root, or look for Xid in dmesg on the node."
                yield findings.new(
                    "node-not-probed", "info", status.name, message, source.detail or "", subject="kmsg", remedy=remedy
                )


def _earlier_intruders(last: node_sample.NodeSample, earlier: list[wire.Sample]) -> Iterator[findings.Finding]:
    """Those that left before the window ended. A pod that came and went is in no list, so it is not called gone."""

    def users(sample: wire.Sample) -> set[tuple[str, str | None]]:
        return {(r.device_id, each.pod_uid or each.name) for r in sample.readings for each in r.processes or ()}

    seen = users(last.sample)
    for sample in reversed(earlier):
        if new := users(sample) - seen:
            seen |= new
            for gpu in join.gpus_in(node_sample.NodeSample(last.cluster, last.node, last.report, sample)):
                gpu.processes = [
                    each
                    for each in gpu.processes
                    if each.relation != "leftover" and (gpu.id, each.pod_uid or each.name) in new
                ]
                yield from use.intruders(gpu)


def _devices(node: str, report: wire.Report, gpus: list[model.Gpu]) -> Iterator[findings.Finding]:
    devices = {device.id: device for device in report.devices}
    families = inventory.families(gpus)
    for family in families:
        yield from health.on_card(family[0], devices[family[0].id or ""], inventory.holders(family))
        for gpu in family:
            yield from use.on_device(gpu, family, devices)
    yield from health.in_kernel_log(node, report, gpus)
