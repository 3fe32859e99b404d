"""Whole cards, and what the join makes of a node that answers only in part."""

import pytest

from gpu_probe import framing, wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import refresh
from kubectl_gpu_top.core.facts import cluster, nodes, quantities, selectors, snapshot
from kubectl_gpu_top.core.probe_runs import report_reader
from tests.core import build
from tests.core.build import GPU, MIB, A, B, card, holders, holding, joined, pod, process, reading, report

TRAIN = pod("ml/a", {GPU: "1"})


def test_a_held_card_has_its_pod_and_the_other_is_free():
    readings = [reading(A, process("ml/a", 3000, 90), busy=90)]
    held, free = joined(report([card(A), card(B, 1)], readings, [holding("ml/a", A)]), [TRAIN]).gpus
    assert (held.state, holders(held), held.grants[0].utilization_percent) == ("allocated", ["ml/a"], 90)
    assert (held.processes[0].container, held.processes[0].granted) == ("main", True)
    assert (free.state, free.grants) == ("free", [])


def test_a_lost_card_is_neither_idle_nor_free_and_keeps_its_holder():
    lost = wire.Device("nvidia-1", "nvidia", 1, lost=True, error="the GPU has fallen off the bus")
    healthy, gone = joined(report([card(A), lost], holdings=[holding("ml/a", B)]), [TRAIN]).gpus
    assert healthy.state == "free"
    assert (gone.state, gone.utilization_percent, holders(gone)) == ("lost", None, ["ml/a"])


def test_an_old_drivers_reservation_is_not_shown_as_use():
    (gpu,) = joined(report([card()], [reading(mib=450, memory_includes_reserved=True)])).gpus
    assert gpu.memory_used_bytes == 0


def test_without_the_kubelet_no_card_is_free_and_the_holder_is_still_listed():
    view = joined(report([card(A), card(B, 1)], [reading(A, process("ml/a"))], holdings=None), [TRAIN])
    assert [gpu.state for gpu in view.gpus] == ["unknown"] * 3
    assert holders(view.gpus[2]) == ["ml/a"]
    assert view.gpus[0].processes[0].granted is None
    assert view.nodes[0].status == "partial"
    assert "--kubelet-root" in view.nodes[0].remedy


def test_a_pid_that_proc_does_not_have_keeps_its_memory_and_blames_nobody():
    stranger = wire.Process(52000, 2000 * MIB)
    (gpu,) = joined(report([card()], [reading(A, stranger)], [holding("ml/a", A)]), [TRAIN]).gpus
    assert holders(gpu) == ["ml/a"]
    assert (gpu.processes[0].memory_used_bytes, gpu.processes[0].pod, gpu.processes[0].granted) == (
        2000 * MIB,
        None,
        None,
    )


def test_a_failed_node_keeps_its_api_counts_and_has_nothing_free():
    view = joined(snapshot.Probe(problem=errors.Problem("no pod slot")), [TRAIN])
    assert (view.nodes[0].status, view.nodes[0].reason) == ("failed", "no pod slot")
    assert [(gpu.state, gpu.utilization_percent) for gpu in view.gpus] == [("allocated", None), ("unknown", None)]


def test_the_api_alone_gives_holders_and_free_cards():
    assert [(gpu.state, holders(gpu)) for gpu in joined(pods=[TRAIN]).gpus] == [("allocated", ["ml/a"]), ("free", [])]


@pytest.mark.parametrize(
    ("node", "offered"),
    [(build.node(unschedulable=True), None), (build.node(offers={GPU: "0"}), None), (build.node(), [B])],
    ids=["cordoned", "device plugin down", "marked unhealthy"],
)
def test_a_card_that_no_pod_could_get_is_unavailable(node, offered):
    assert joined(report([card(A), card(B, 1)], offered=offered), nodes=[node]).gpus[0].state == "unavailable"


@pytest.mark.parametrize(
    ("offers", "labels", "vendors"),
    [
        ({GPU: "0"}, {}, {"nvidia"}),
        ({}, {"nvidia.com/gpu.present": "true"}, {"nvidia"}),
        ({}, {"cloud.google.com/gke-accelerator": "nvidia-l4"}, {"nvidia"}),
        ({}, {"karpenter.k8s.aws/instance-gpu-manufacturer": "amd"}, {"amd"}),
        ({"gpu.intel.com/xe": "1", "amd.com/cpx_nps4": "8"}, {}, {"intel", "amd"}),
        ({"nvidia.com/hostdev": "8", "devices.kubevirt.io/kvm": "1k"}, {"nvidia.com/gpu.present": "false"}, set()),
    ],
)
def test_gpu_nodes_are_found_by_resource_or_by_label(offers, labels, vendors):
    assert nodes.gpu_vendors(build.node(offers=offers, labels=labels)) == vendors


@pytest.mark.parametrize(
    ("text", "number"), [("1k", 1000), ("2Ki", 2048), ("1e3", 1000), ("1500m", 2), (8, 8), ("x", None)]
)
def test_quantities_are_read_as_the_scheduler_reads_them(text, number):
    assert quantities.count(text) == number


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("team=ml", True),
        ("team!=ml", False),
        ("team in (a, ml),!spot", True),
        ("tier notin (dev)", True),
        ("n>3", False),
    ],
)
def test_selectors_mean_what_they_mean_to_kubectl(selector, matches):
    assert selectors.Selector(selector).matches({"team": "ml", "n": "2"}) is matches


def test_a_report_of_another_format_names_both_versions():
    with pytest.raises(errors.GpuTopError, match=f"format 99, and this client reads format {framing.VERSION}"):
        report_reader.Reader().feed(b"GPU-TOP/99 anything\n")


def test_a_joined_node_keeps_each_card_with_its_slices_and_follows_a_narrowed_view():
    devices = [card(partitioned=True), build.mig("MIG-1"), card(B, 1)]
    view = joined(report(devices, holdings=[holding("ml/a", "MIG-1")]), [TRAIN])
    node = view.by_node["node-1"]
    split, whole = node.cards
    assert (split.device, [gpu.id for gpu in split.slices], split.holders) == (devices[0], ["MIG-1"], ["ml/a"])
    assert (whole.device, whole.slices, whole.holders) == (devices[2], [], [])
    assert node.card_of(split.slices[0]) is split.gpu
    narrowed = view.with_gpus([whole.gpu]).by_node["node-1"]
    assert (narrowed.cards, narrowed.card_count, len(node.gpus)) == ([whole], 2, 3)


def test_a_node_that_left_during_a_window_stays_with_its_failure_and_offers_no_room():
    facts = build.facts()
    facts.probes["node-1"] = snapshot.Probe(problem=errors.Problem("the node was deleted"))
    refresh.bring_up_to_date(facts, snapshot.new(build.NOW, "probes"))
    [node] = facts.nodes
    assert cluster.Cluster(facts).why_closed(node) == "node is not Ready"
