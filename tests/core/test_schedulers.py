"""Schedulers that keep their own account of the cards, and nodes whose labels and resources disagree."""

import json

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import audit, capacity, demand, selection, summaries
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster, gpu_nodes, instance_types, resources
from tests.core import build
from tests.core.build import GPU, A, B, card, container, holders, holding, node, pod, process, reading, report

VGPU, MEMORY = "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory"
KOORDINATOR = {"koordinator.sh/gpu-core": "200", "koordinator.sh/gpu-memory-ratio": "200"}
COUNT, REPLICAS = "nvidia.com/gpu.count", "nvidia.com/gpu.replicas"


def whole(one, pods=(), reported=None):
    return cluster.Cluster(build.facts(reported, pods, [one]))


def figures(facts):
    return [(row.unit, row.free, row.largest_fit) for row in capacity.rows(facts)]


def cards(facts):
    return summaries.nodes(facts, join.view(facts))[0].gpus


def fractions(facts):
    return [each.card_fraction for each in summaries.pods(facts, join.view(facts))]


def warnings(facts):
    return " ".join(join.view(facts).nodes[0].warnings)


def waiting(facts):
    return [
        (d.resource, d.requested, d.largest_fit)
        for d in demand.pending(facts, capacity.rows(facts), selection.Selection()).demands
    ]


@pytest.mark.parametrize(
    ("offered", "labels", "unit", "count", "fraction", "warning"),
    [
        (5, {COUNT: "4", REPLICAS: "1"}, "gpu", 5, 1, "several models"),
        (8, {COUNT: "4", REPLICAS: "1"}, "replica", None, None, "may be replicas"),
        (11, {COUNT: "2", REPLICAS: "1"}, "replica", None, None, "may be replicas"),
        (8, {COUNT: "4", REPLICAS: "2"}, "replica", 4, 0.5, ""),
        (10, {COUNT: "4", REPLICAS: "2"}, "replica", 5, 0.5, "several models"),
        (4, {"eks.amazonaws.com/instance-gpu-count": "1"}, "replica", 1, 0.25, ""),
        (8, {"node.kubernetes.io/instance-type": "Standard_NC48ads_A100_v4"}, "replica", 2, 0.25, ""),
        (8, {"node.kubernetes.io/instance-type": "p5.48xlarge", COUNT: "7"}, "gpu", 8, 1, ""),
        (4, {"node.kubernetes.io/instance-type": "g5.xlarge", COUNT: "4"}, "replica", None, None, "cloud's labels"),
        (14, {COUNT: "14", "nvidia.com/gpu.product": "A100-MIG-1g.5gb"}, "slice", None, 1 / 7, ""),
    ],
)
def test_labels_say_what_a_unit_is_or_a_warning_says_why_not(offered, labels, unit, count, fraction, warning):
    facts = whole(node(offers={GPU: str(offered)}, labels=labels), [pod("ml/a", {GPU: "1"})])
    assert (figures(facts)[0][:2], cards(facts), fractions(facts)) == ((unit, offered - 1), count, [fraction])
    assert warning in warnings(facts)
    assert bool(warning) == bool(warnings(facts))


def test_a_probe_settles_what_labels_leave_open():
    offered = [f"{each}::{n}" for each in (A, B) for n in range(2)]
    facts = whole(node(offers={GPU: "4"}, labels={COUNT: "2"}), reported=report([card(), card(B, 1)], offered=offered))
    assert (figures(facts), cards(facts), warnings(facts)) == ([("replica", 4, 4)], 2, "")


@pytest.mark.parametrize(
    ("labels", "free"),
    [
        ({REPLICAS: "0", "nvidia.com/mig-1g.10gb.count": "7"}, [None, 7]),
        ({REPLICAS: "1"}, [1, None]),
        ({}, [None, None]),
    ],
)
def test_after_a_mig_change_the_labels_tell_which_resource_is_stale(labels, free):
    facts = whole(node(offers={GPU: "1", "nvidia.com/mig-1g.10gb": "7"}, labels={COUNT: "1"} | labels))
    assert ([row.free for row in capacity.rows(facts)], cards(facts)) == (free, 1)
    assert "would take 2 cards" in warnings(facts)


def test_whole_cards_beside_sliced_ones_are_no_conflict():
    facts = whole(node(offers={GPU: "3", "nvidia.com/mig-1g.10gb": "7"}, labels={COUNT: "4"}))
    assert ([row.free for row in capacity.rows(facts)], cards(facts), warnings(facts)) == ([3, 7], 4, "")


@pytest.mark.parametrize(
    ("labels", "count"),
    [({"node.kubernetes.io/instance-type": "g6.24xlarge"}, 4), ({"nvidia.com/gpu.present": "true"}, 0)],
)
def test_a_node_whose_plugin_never_registered_is_listed_and_found(labels, count):
    facts = whole(node(offers={}, labels=labels))
    assert gpu_nodes.marked(facts.snapshot.nodes, facts.snapshot)
    assert [(row.capacity, row.free) for row in capacity.rows(facts)] == [(count, 0)]
    assert [each.severity for each in audit.run(facts).findings if each.code == "count-mismatch"] == ["warning"]


@pytest.mark.parametrize("name", ["m5.xlarge", "g5.3xlarge", "a2-highgpu", "Standard_D4s_v3", "g2-standard-2"])
def test_an_instance_type_that_is_not_listed_has_no_count(name):
    assert instance_types.cards(name) is None


@pytest.mark.parametrize(
    ("name", "strange"),
    [
        *((each, True) for each in ("tke.example.com/qgpu-core", "volcano.sh/gpu-memory", "example.com/vcuda-memory")),
        *((each, False) for each in ("rdma/gpu_shared", "networking.gke.io.networks/gpu-0", "example.com/gpudirect")),
        *((each, False) for each in (GPU, "amd.com/gpumem", "koordinator.sh/gpu-memory", "vpc.amazonaws.com/efa")),
    ],
)
def test_a_resource_that_looks_like_a_gpu_is_told_from_the_network_cards_beside_them(name, strange):
    assert resources.looks_like_a_gpu(name) == strange


def volcano(*registered):
    register = "".join(f"{each},10,2400,NVIDIA-A10,{health},hami-core:" for each, health in registered)
    offers = {VGPU: str(10 * len(registered)), MEMORY: str(2400 * len(registered))}
    return node(offers=offers, annotations={"volcano.sh/node-vgpu-register": register})


@pytest.mark.parametrize(
    ("record", "health", "expected", "fraction"),
    [
        ("600,0", "true", (19, 2), 0.25),
        ("2400,0", "true", (10, 1), 1),
        ("600,100", "true", (10, 1), 1),
        ("600,0", "false", (9, 1), 0.25),
    ],
)
def test_volcanos_slots_need_memory_cores_and_health(record, health, expected, fraction):
    holder = pod("ml/a", {MEMORY: "600"}, annotations={"volcano.sh/vgpu-ids-new": f"{A},NVIDIA,{record}:"})
    facts = whole(volcano((A, "true"), (B, health)), [holder])
    assert (figures(facts), fractions(facts), cards(facts)) == ([("replica", *expected)], [fraction], 2)


def test_without_its_register_what_volcano_has_left_is_unknown():
    assert figures(whole(node(offers={VGPU: "10"}), [pod("ml/a", {VGPU: "1"})])) == [("replica", None, None)]


def test_volcanos_records_are_of_the_containers_that_ask_and_in_its_own_unit():
    spec = {"containers": [container("logs"), container("main", {VGPU: "1", MEMORY: "1200"})]}
    holder = pod("ml/a", spec=spec, annotations={"volcano.sh/vgpu-ids-new": f"{A},NVIDIA,1200,0:"})
    [gpu] = join.view(whole(volcano((A, "true")), [holder], report([card()]))).gpus
    assert [(each.container, each.card_fraction) for each in gpu.grants] == [("main", 0.5)]


def hami(vendor="nvidia", annotations=None, **second):
    first = {"id": A, "count": 4, "devmem": 1000, "devcore": 200, "type": "GPU", "health": True}
    register = json.dumps([first, {key: value for key, value in (first | {"id": B} | second).items() if value}])
    return node(
        offers={f"{vendor}.com/gpu": "8"},
        annotations={f"hami.io/node-{vendor}-register": register} | (annotations or {}),
    )


@pytest.mark.parametrize("one", [hami(health=False), hami(annotations={"hami.io/device-cordon": B})])
def test_a_card_that_hami_withholds_is_free_in_no_command(one):
    assert figures(whole(one)) == [("replica", 4, 1)]
    assert [gpu.state for gpu in join.view(whole(one, reported=report([card(), card(B, 1)]))).gpus] == [
        "free",
        "unavailable",
    ]


@pytest.mark.parametrize(("vendor", "annotation"), [("nvidia", "vgpu"), ("amd", "amd")])
def test_hamis_cores_and_memory_qualify_a_request_and_count_in_the_cards_units(vendor, annotation):
    limits = {f"{vendor}.com/gpu": "1", f"{vendor}.com/gpumem": "100", f"{vendor}.com/gpucores": "75"}
    facts = whole(
        hami(vendor),
        [pod("ml/a", limits, annotations={f"hami.io/{annotation}-devices-allocated": f"{A},GPU,100,150:;"})],
    )
    [holder] = summaries.pods(facts, join.view(facts))
    assert (holder.gpus, holder.replicas, holder.card_fraction, figures(facts)) == (0, 1, 0.75, [("replica", 7, 2)])


def test_an_annotation_places_no_more_cards_than_its_pod_asked_for():
    greedy = pod("ml/a", {GPU: "1"}, annotations={"hami.io/vgpu-devices-allocated": f"{A},GPU,1,1:{B},GPU,1,1:;"})
    gpus = join.view(whole(hami(), [greedy], report([card(), card(B, 1)], [reading(B, process("ml/a"))]))).gpus
    assert ([holders(gpu) for gpu in gpus], gpus[1].processes[0].relation) == ([["ml/a"], []], "ungranted")


def koordinated(key, percent, minor=None):
    limits = {"koordinator.sh/gpu-core": str(percent), "koordinator.sh/gpu-memory-ratio": str(percent)}
    given = {"scheduling.koordinator.sh/device-allocated": json.dumps({"gpu": [{"minor": minor, "resources": limits}]})}
    return pod(key, limits, annotations={} if minor is None else given)


@pytest.mark.parametrize("plugin", [{}, {GPU: "2"}])
@pytest.mark.parametrize("reported", [None, report([card(), card(B, 1)], [reading(B, process("ml/a"))])])
def test_koordinators_sharers_hold_one_card_and_leave_the_other_free(plugin, reported):
    facts = whole(node(offers=KOORDINATOR | plugin), [koordinated("ml/a", 50, 1), koordinated("ml/b", 25, 1)], reported)
    result = audit.run(facts)
    assert sorted((gpu.state, holders(gpu)) for gpu in result.view.gpus) == [
        ("allocated", ["ml/a", "ml/b"]),
        ("free", []),
    ]
    assert (figures(facts), fractions(facts), cards(facts)) == ([("gpu", 1, 1)], [0.5, 0.25], 2)
    assert [each.code for each in result.findings if each.severity != "info"] == []


@pytest.mark.parametrize(
    ("readings", "states"), [([], ["unknown", "unknown"]), ([reading(B, process("ml/a"))], ["free", "allocated"])]
)
def test_a_koordinator_pod_without_its_annotation_may_hold_any_card_until_it_uses_one(readings, states):
    reported = report([card(), card(B, 1)], readings)
    gpus = join.view(whole(node(offers=KOORDINATOR), [koordinated("ml/a", 100)], reported)).gpus
    assert [gpu.state for gpu in gpus[:2]] == states


def test_pods_that_wait_for_a_part_of_a_card_are_pending():
    kai = pod("ml/a", node=None, phase="Pending", annotations={"gpu-memory": "2000", "gpu-fraction-num-devices": "2"})
    koordinator = pod("ml/b", {"koordinator.sh/gpu": "200"}, node=None, phase="Pending")
    facts = whole(node(offers=KOORDINATOR | {GPU: "2"}), [kai, koordinator])
    assert waiting(facts) == [("gpu-fraction", 2, 2), ("koordinator.sh/gpu", 2, 2)]


def test_partitions_that_no_plugin_offers_are_a_finding():
    address = "0000:19:00.0"
    parts = [
        wire.Device(f"p{n}", "amd", n, parent_id=address, aliases=[name])
        for n, name in enumerate((address, "amdgpu_xcp_0"))
    ]
    reported = report([wire.Device(address, "amd", 0, pci_address=address, partitioned=True), *parts])
    reported.allocatable = [wire.DeviceIds("amd.com/gpu", 1, {address: 1})]
    found = audit.run(whole(node(offers={"amd.com/gpu": "1"}), reported=reported)).findings
    assert [(each.severity, each.message) for each in found] == [("warning", "no device plugin offers GPU 0/p1")]


def test_a_daemons_name_and_host_access_excuse_no_real_work():
    owned = pod("dev/x", spec={"hostPID": True})
    for mib, busy, relation in ((300, 0, "system"), (30000, 0, "ungranted"), (300, 90, "ungranted")):
        reported = report([card()], [reading(A, process("dev/x", mib, busy, name="dcgm-exporter"))])
        assert join.view(whole(node(), [owned], reported)).gpus[0].processes[0].relation == relation


def test_a_grant_that_cannot_be_placed_excuses_no_use_of_another_pods_card():
    pods = [pod("ml/a", {GPU: "1"}), pod("dev/x", spec={"initContainers": [container("first", {GPU: "1"})]})]
    reported = report([card(), card(B, 1)], [reading(A, process("dev/x"))], [holding("ml/a", A)])
    assert join.view(whole(node(), pods, reported)).gpus[0].processes[0].relation == "ungranted"


@pytest.mark.parametrize("one", [node(), hami()], ids=["init container", "no annotation"])
def test_a_grant_that_cannot_be_placed_excuses_no_more_cards_than_it_counts(one):
    thief = pod("dev/x", spec={"initContainers": [container("first", {GPU: "1"})]})
    reported = report([card(), card(B, 1)], [reading(each, process("dev/x")) for each in (A, B)])
    assert [gpu.processes[0].relation for gpu in join.view(whole(one, [thief], reported)).gpus[:2]] == [
        "unknown",
        "ungranted",
    ]


@pytest.mark.parametrize("reported", [None, report([card(), card(B, 1)])])
def test_hamis_resource_may_be_renamed(reported):
    renamed = node(offers={"nvidia.com/vgpu": "8"}, annotations=hami().metadata.annotations)
    holder = pod("ml/a", {"nvidia.com/vgpu": "1"}, annotations={"hami.io/vgpu-devices-allocated": f"{A},GPU,1000,0:;"})
    facts = whole(renamed, [holder], reported)
    assert (figures(facts), fractions(facts)) == ([("replica", 4, 1)], [1])


def test_koordinators_annotations_for_cards_that_do_not_exist_hide_no_holder():
    pods = [koordinated("dev/x", 1, 7), koordinated("dev/y", 1, 8), koordinated("ml/a", 100, 0)]
    assert fractions(whole(node(offers=KOORDINATOR), pods))[2] == 1


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (node(offers=dict.fromkeys(KOORDINATOR, "100"), capacity=KOORDINATOR), ("gpu", 1, 1)),
        (node(offers=KOORDINATOR | {GPU: "8"}, labels={COUNT: "2", REPLICAS: "4"}), ("replica", 8, 8)),
    ],
    ids=["unhealthy", "time-sliced"],
)
def test_koordinator_neither_frees_an_unhealthy_card_nor_overrules_a_plugin_that_shares(one, expected):
    assert figures(whole(one)) == [expected]


@pytest.mark.parametrize("name", ["mellanox.com/gpu0", "openshift.io/gpu0_vf", "nvidia.com/IB", "rdma/hca"])
def test_a_network_card_is_no_gpu_whatever_it_is_called_and_whichever_vm_says_so(name):
    facts = build.facts(nodes=[node(offers={GPU: "2", name: "8"})], vmis=[build.vmi("dev/x", [name], node=None)])
    assert (figures(cluster.Cluster(facts)), warnings(cluster.Cluster(facts))) == ([("gpu", 2, 2)], "")


def test_a_count_left_behind_on_cards_that_went_to_vms_adds_none():
    assert cards(whole(node(offers={"nvidia.com/GA102GL_A10": "2"}, labels={COUNT: "2"}))) == 2


def test_cards_that_only_an_unknown_allocator_offers_are_unknown_and_no_fault():
    facts = whole(node(offers={"volcano.sh/gpu-number": "2"}, labels={COUNT: "2"}))
    assert figures(facts) == [("gpu", None, None)]
    assert [each.code for each in audit.run(facts).findings] == ["node-not-probed"]
