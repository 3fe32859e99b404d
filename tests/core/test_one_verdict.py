"""Every command says the same of each card, whatever is chosen and whatever could not be read."""

import copy
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, capacity, selection, summaries
from kubectl_gpu_top.core.attribution import faults, join
from kubectl_gpu_top.core.facts import cluster, selectors, snapshot
from kubectl_gpu_top.render import top
from kubectl_gpu_top.tui import frames, tabs
from tests.core import reported, served
from tests.core.clusters import clusters
from tests.fuzz.seeded import seeded_with

seeded = seeded_with(examples_in_ci=120)
HARDWARE = ("gpu-lost", "reset-required", "ecc", "row-remap", "wear", "throttled", "xid")
CHOICES = [
    selection.Selection(namespace="ml"),
    selection.Selection(selector=selectors.Selector("app=a")),
    selection.Selection(node=("node-0",)),
    selection.Selection(namespace="web", node=("node-0",)),
]


class Answers:
    """What each command would print."""

    def __init__(self, facts, chosen=selection.Selection()):  # noqa: B008
        whole = cluster.Cluster(chosen.narrow_snapshot(facts), facts)
        view = join.view(whole)
        self.top = chosen.narrow_view(whole, view)
        self.pods = summaries.pods(whole, self.top)
        self.nodes = {each.name: each for each in summaries.nodes(whole, chosen.narrow_to_nodes(whole, view))}
        self.capacity = {row.node: row for row in capacity.rows(whole)}
        self.audit = audit.run(whole, chosen)
        self.frame = frames.Builder(chosen, facts).build(whole.snapshot)

    def tui(self, title):
        [tab] = (tab for tab in tabs.TABS if tab.title == title)
        keys = [column.key for column in tab.columns]
        return [dict(zip(keys, line.cells, strict=True)) for line in self.frame.page(tab).lines()]


def card_of(device):
    return device.partition("/")[0]


def says_faulty(notes):
    return "faulty" in str(notes) or "lost" in str(notes)


@seeded
@given(clusters())
def test_the_same_cards_are_faulty_in_every_command(facts):
    said = Answers(facts)
    found = [each for each in said.audit.findings if each.code in HARDWARE and each.severity != "info"]
    faulty = {(each.node, each.device) for each in found}
    in_json = {
        (g.node, g.device, f.code, f.severity) for g in said.top.gpus if g.kind == "card" for f in g.serious_faults
    }
    assert in_json == {(each.node, each.device, each.code, each.severity) for each in found}
    for row in top.build(said.top).rows:
        if row["row"] in ("card", "slice") and row["device"]:
            assert says_faulty(row["notes"]) == ((row["node"], card_of(row["device"])) in faulty)
    assert {(r["node"], card_of(r["device"])) for r in said.tui("GPUs") if says_faulty(r["notes"])} == faulty
    at_risk = {pod for each in found for pod in each.pods}
    for pod, shown in zip(said.pods, said.tui("Pods"), strict=True):
        assert says_faulty(pod.notes) == says_faulty(shown["notes"]) == (f"{pod.namespace}/{pod.pod}" in at_risk)
    counts = Counter(node for node, _ in faulty)
    for node, shown in zip(said.nodes.values(), said.tui("Nodes"), strict=True):
        assert node.faulty == (counts[node.name] if node.status == "ok" else None)
        assert says_faulty(node.notes) == says_faulty(shown["notes"]) == bool(counts[node.name])
        row = said.capacity[node.name]
        assert bool(row.faulty) == bool(counts[node.name])
        assert (faults.NOTE in (row.reason or "")) == bool(row.faulty)


@seeded
@given(clusters())
def test_the_same_cards_are_free_in_every_command(facts):
    said = Answers(facts)
    assert [(c.node, c.device, c.state) for c in said.audit.inventory] == [
        (g.node, g.device, g.state) for g in said.top.gpus if g.id and g.kind == "card"
    ]
    free = sorted((g.node, g.device or "?") for g in said.top.gpus if g.state == "free")
    assert sorted((r["node"], r["device"]) for r in said.tui("GPUs") if r["notes"].startswith("free")) == free
    for node, shown in zip(said.nodes.values(), said.tui("Nodes"), strict=True):
        row, own = said.capacity[node.name], [gpu for gpu in said.top.gpus if gpu.node == node.name]
        cards = Counter(gpu.state for gpu in own if gpu.kind == "card")
        assert node.free == cards["free"] or (node.free is None and (cards["unknown"] or not cards))
        assert shown["free"] == ("?" if node.free is None else str(node.free))
        states = Counter(gpu.state for gpu in own if gpu.kind == "slice" or row.unit != "slice")
        if row.free is None:
            assert states["unknown"] or (row.unit == "replica" and node.status != "ok")
            assert not states["free"]
        elif row.unit == "replica":
            assert row.free >= states["free"]
            assert not row.free or states["free"] or states["allocated"] or states["unknown"]
        else:
            assert states["free"] <= row.free <= states["free"] + states["unknown"]


@seeded
@given(clusters(), st.sampled_from(CHOICES))
def test_a_filter_chooses_rows_and_changes_no_figure(facts, chosen):
    everything, some = Answers(facts), Answers(facts, chosen)
    assert all(each in everything.pods for each in some.pods)
    assert all(everything.nodes[name] == each for name, each in some.nodes.items())
    assert all(everything.capacity[name] == each for name, each in some.capacity.items())
    assert all(each in everything.audit.inventory for each in some.audit.inventory)
    assert all(each in everything.audit.findings for each in some.audit.findings)
    assert all(each in everything.tui("Nodes") for each in some.tui("Nodes"))
    assert {pod.node for pod in some.pods} <= some.nodes.keys()
    for gpu in some.top.gpus:
        same = [
            each for each in everything.top.gpus if (each.node, each.id, each.state) == (gpu.node, gpu.id, gpu.state)
        ]
        assert any(all(g in each.grants for g in gpu.grants) and each.notes == gpu.notes for each in same)
    if not chosen.narrows_pods:
        assert some.audit.findings == [each for each in everything.audit.findings if each.node == "node-0"]


@seeded
@given(clusters())
def test_the_report_has_each_serious_finding_once_and_no_other(facts):
    serious = [each for each in Answers(facts).audit.findings if each.severity != "info"]
    causes = [item.basis.incident for item in reported.report(facts).items if item.category == "fault"]
    listed = [finding for incident in causes for finding in incident.members]
    assert all(listed.count(each) == 1 for each in serious if each.code != "node-not-probed")
    assert all(any(member in serious for member in incident.members) for incident in causes)


def without(facts, source):
    facts = copy.deepcopy(facts)
    if source == "pods":
        facts.pods, facts.gaps = [], [snapshot.Gap("pods", errors.Problem("you may not list pods"))]
    for probe in (each for each in facts.probes.values() if each.report):
        report = probe.report
        if source == "probe":
            probe.report, probe.problem = None, errors.Problem("timed out")
        elif source == "kubelet":
            report.sample.holdings = report.allocatable = None
        elif source == "nvml":
            report.devices, report.sample.readings = [], []
        elif source == "kmsg":
            report.xids = []
        elif source == "processes":
            for reading in report.sample.readings:
                reading.processes = None
        if source in ("kubelet", "nvml", "kmsg"):
            report.sources = [*(s for s in report.sources if s.name != source), wire.Source(source, "failed", "broken")]
    return facts


@seeded
@given(clusters(), st.sampled_from(["pods", "probe", "kubelet", "nvml", "kmsg", "processes"]))
def test_a_source_that_is_removed_turns_figures_unknown_and_never_into_zero_or_free(facts, source):
    before, after = Answers(facts), Answers(without(facts, source))
    for name, node in after.nodes.items():
        old, row, old_row = before.nodes[name], after.capacity[name], before.capacity[name]
        for field in ("gpus", "allocated", "faulty", "utilization_percent", "memory_used_bytes"):
            assert getattr(node, field) != 0 or getattr(old, field) in (0, None), field
        assert row.reserved in (old_row.reserved, None)
        # Without the pods, a probe that ran is the evidence that its node has a pod slot.
        if not (source == "pods" and "pod slot" in (old_row.reason or "")):
            assert node.free in (old.free, None) or (old.free is None and node.free == 0)
            assert row.free in (old_row.free, None)
            was_free = {(g.node, g.id) for g in before.top.gpus if g.state == "free"}
            assert all((g.node, g.id) in was_free for g in after.top.gpus if g.node == name and g.state == "free")
    old_pods = {pod.pod: pod for pod in before.pods}
    for pod in after.pods:
        for field in ("processes", "utilization_percent", "memory_used_bytes"):
            assert getattr(pod, field) != 0 or getattr(old_pods[pod.pod], field) == 0, field


@pytest.mark.parametrize("cards", [0, 100])
@pytest.mark.parametrize("requests", ["never", "earlier", "now", "unread"])
def test_every_command_says_the_same_of_a_server(requests, cards):
    said = served.Answers(served.facts(requests, cards))
    is_listed = cards == 0 or requests in ("never", "earlier")
    may_be_ended = is_listed and requests in ("never", "unread")

    assert (said.server.verdict == "idle") == (requests in ("never", "earlier"))
    assert [replica.verdict for replica in said.page.replicas] == [said.server.verdict]
    assert len(said.rows) == said.bill.total.gpus_wasted == len(said.idle_grants) == is_listed
    assert len(said.named) == len(said.named_groups) == may_be_ended
    assert len(said.waste_alerts) == len(said.audit_alerts) == may_be_ended
    assert said.use.idle == said.page.uses[served.KEY].idle == may_be_ended
    assert any("release" in finding.remedy for finding in said.idle_grants) == may_be_ended
    assert any("Before you end" in line for line in said.footer) == may_be_ended
    items = reported.report(served.facts(requests, cards)).items
    severities = [item.severity for item in items if item.category == "waste"]
    assert (len(severities), severities.count("warning")) == (is_listed, may_be_ended)
