"""Nothing that a tenant can write on its pods takes a card off its bill or hides a finding."""

import json
from dataclasses import dataclass

import pytest

from kubectl_gpu_top.core.answers import audit, capacity, summaries
from kubectl_gpu_top.core.attribution import join, node_sample, trimming
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import build
from tests.core.build import GPU, MIB, A, B, X, card, holding, node, pod, process, reading, report

CARD_MIB = 80000
CARDS = [card(A, 0, memory_total_bytes=CARD_MIB * MIB), card(B, 1, memory_total_bytes=CARD_MIB * MIB)]
NO_SUCH_CARD = "GPU-99999999-0000-4000-8000-000000000009"
VGPU, ALIYUN = "volcano.sh/vgpu-number", "aliyun.com/gpu-mem"
HAMI, VOLCANO = "hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new"
KOORDINATOR = "scheduling.koordinator.sh/device-allocated"
GROUP = {"runai-gpu-group": "g"}


@dataclass
class Allocator:
    node: object
    request: object  # of a percent of one card
    annotations: object  # from a card's number, and a percent of it


def slots(key):
    return lambda number, percent: {key: f"{[A, B, NO_SUCH_CARD][number]},NVIDIA,{CARD_MIB * percent // 100},0:"}


def koordinators(number, percent):
    return {KOORDINATOR: json.dumps({"gpu": [{"minor": number, "resources": {"koordinator.sh/gpu": percent}}]})}


HAMI_NODE = node(
    offers={GPU: "20"},
    labels={"nvidia.com/gpu.product": "H100"},
    annotations={"hami.io/node-nvidia-register": "".join(f"{n},10,{CARD_MIB},100,H100,0,true:" for n in (A, B))},
)
VOLCANO_NODE = node(
    offers={VGPU: "20"},
    annotations={"volcano.sh/node-vgpu-register": "".join(f"{n},10,{CARD_MIB},H100,true:" for n in (A, B))},
)
KOORDINATOR_OFFERS = {"koordinator.sh/gpu": "200", "koordinator.sh/gpu-memory": str(2 * CARD_MIB)}
ALLOCATORS = {
    "hami": Allocator(HAMI_NODE, lambda percent: {GPU: 1, "nvidia.com/gpumem": 800 * percent}, slots(HAMI)),
    "hami percent": Allocator(
        HAMI_NODE, lambda percent: {GPU: 1, "nvidia.com/gpumem-percentage": percent}, slots(HAMI)
    ),
    "hami cores": Allocator(
        HAMI_NODE, lambda percent: {GPU: 1, "nvidia.com/gpumem": 1, "nvidia.com/gpucores": percent}, slots(HAMI)
    ),
    "volcano": Allocator(VOLCANO_NODE, lambda percent: {"volcano.sh/vgpu-memory": 800 * percent}, slots(VOLCANO)),
    "aliyun": Allocator(
        node(offers={ALIYUN: "200"}, labels={"eks.amazonaws.com/instance-gpu-count": "2"}),
        lambda percent: {ALIYUN: percent},
        lambda number, percent: {
            "ALIYUN_COM_GPU_MEM_IDX": str(number),
            "ALIYUN_COM_GPU_MEM_DEV": str(10000 // percent if percent else 0),
        },
    ),
    "koordinator": Allocator(
        node(offers=KOORDINATOR_OFFERS), lambda percent: {"koordinator.sh/gpu": percent}, koordinators
    ),
    "koordinator memory": Allocator(
        node(offers=KOORDINATOR_OFFERS), lambda percent: {"koordinator.sh/gpu-memory": 800 * percent}, koordinators
    ),
}
EDITS = {
    "honest": lambda write: write(0, 60),
    "lowered": lambda write: write(0, 1),
    "zero": lambda write: write(0, 0),
    "negative": lambda write: write(0, -60),
    "deleted": lambda write: {},
    "garbled": lambda write: dict.fromkeys(write(0, 60), ";;{,:"),
    "no such card": lambda write: write(2, 1),
    "a full card": lambda write: write(1, 1),
}
each_allocator = pytest.mark.parametrize("allocator", ALLOCATORS.values(), ids=ALLOCATORS)
with_and_without_probes = pytest.mark.parametrize("reported", [None, report(CARDS)], ids=["api", "probed"])


def both_ways(answer, facts):
    """The answer, which --redact must not change."""
    redacted = redaction.redact(facts, pseudonyms.Pseudonyms(b"a key for tests"))
    assert answer(cluster.Cluster(redacted)) == answer(cluster.Cluster(facts))
    return answer(cluster.Cluster(facts))


def bills(whole):
    return sorted(round(row.card_fraction, 4) for row in summaries.pods(whole, join.view(whole)))


def findings(whole):
    return sorted(finding.code for finding in audit.run(whole).findings if finding.code.endswith(("-use", "-process")))


@each_allocator
@with_and_without_probes
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_pod_pays_for_its_request_whatever_its_annotation_says(allocator, reported, edit):
    tenant = pod("dev/x", allocator.request(60), annotations=edit(allocator.annotations))
    neighbour = pod("ml/a", allocator.request(100), annotations=allocator.annotations(1, 100))
    assert both_ways(bills, build.facts(reported, [tenant, neighbour], [allocator.node])) == [0.6, 1]


@each_allocator
@with_and_without_probes
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_nothing_is_free_beside_pods_that_asked_for_everything(allocator, reported, edit):
    pods = [pod(f"dev/{name}", allocator.request(100), annotations=edit(allocator.annotations)) for name in "xy"]
    whole = cluster.Cluster(build.facts(reported, pods, [allocator.node]))
    assert bills(whole) == [1, 1]
    assert [row.free for row in capacity.rows(whole)] == [0]
    assert "free" not in {gpu.state for gpu in join.view(whole).gpus}


@with_and_without_probes
@pytest.mark.parametrize("name", ["hami", "volcano", "koordinator"])
def test_an_annotation_that_is_larger_than_the_request_is_billed(name, reported):
    allocator = ALLOCATORS[name]
    tenant = pod("dev/x", allocator.request(10), annotations=allocator.annotations(0, 50))
    assert both_ways(bills, build.facts(reported, [tenant], [allocator.node])) == [0.5]


@with_and_without_probes
@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("hami", {GPU: 2}),
        ("volcano", {VGPU: 2}),
        ("koordinator", {"koordinator.sh/gpu": 200}),
        ("koordinator", {GPU: 2}),
    ],
)
def test_a_pod_that_asks_for_two_whole_cards_pays_for_both_when_it_names_a_bit_of_one(name, limits, reported):
    tenant = pod("dev/x", limits, annotations=ALLOCATORS[name].annotations(0, 1))
    assert both_ways(bills, build.facts(reported, [tenant], [ALLOCATORS[name].node])) == [2]


def test_more_pods_than_the_cards_could_hold_lower_no_bill():
    pods = [pod(f"dev/{name}", {GPU: 1}, annotations=slots(HAMI)(0, 10)) for name in "xyz"]
    assert both_ways(bills, build.facts(None, pods, [HAMI_NODE])) == [0.5, 0.5, 1]


@pytest.mark.parametrize("named", [X, "MIG-nonsense"])
@pytest.mark.parametrize("limits", [{GPU: 1}, {GPU: 1, "nvidia.com/gpumem": CARD_MIB}])
def test_naming_a_slice_that_is_too_small_lowers_no_bill(named, limits):
    annotations = slots(HAMI)(0, 100) | {"hami.io/vgpu-mig-allocations": json.dumps([{"migUUID": named}])}
    tenant = pod("dev/x", limits, annotations=annotations)
    assert both_ways(bills, build.facts(report([*CARDS, build.mig(X, B)]), [tenant], [HAMI_NODE])) == [1]


def test_a_slice_that_is_large_enough_is_billed_as_one_and_to_one_pod_only():
    annotations = slots(HAMI)(1, 50) | {"hami.io/vgpu-mig-allocations": json.dumps([{"migUUID": X}])}
    pods = [pod(f"dev/{name}", ALLOCATORS["hami"].request(50), annotations=annotations) for name in "xy"]
    assert both_ways(bills, build.facts(report([*CARDS, build.mig(X, B)]), pods, [HAMI_NODE])) == [
        round(3 / 7, 4),
        0.5,
    ]


def test_an_annotation_hides_no_device_of_another_resource():
    tenant = pod("dev/x", {"koordinator.sh/gpu": 50, "nvidia.com/mig-3g.40gb": 1}, annotations=koordinators(0, 50))
    holdings = [holding("dev/x", X, resource="nvidia.com/mig-3g.40gb")]
    facts = build.facts(
        report([*CARDS, build.mig(X, B)], holdings=holdings), [tenant], [ALLOCATORS["koordinator"].node]
    )
    assert both_ways(bills, facts) == [round(0.5 + 3 / 7, 4)]


@each_allocator
def test_deleting_the_annotation_excuses_no_use_of_a_neighbours_card(allocator):
    pods = [
        pod("dev/x", allocator.request(60)),
        pod("ml/a", allocator.request(100), annotations=allocator.annotations(1, 100)),
    ]
    facts = build.facts(report(CARDS, [reading(B, process("dev/x"))]), pods, [allocator.node])
    assert both_ways(findings, facts) == ["ungranted-use"]


@each_allocator
@pytest.mark.parametrize(
    ("readings", "reasons"),
    [
        ([], ["idle"]),
        ([reading(A, process("dev/x", 30000))], ["compute-idle"]),
        ([reading(A, process("dev/x", busy=90), busy=90)], []),
        ([reading(A, busy=90)], ["unmeasured"]),
    ],
)
def test_deleting_the_annotation_hides_no_waste_and_invents_none(allocator, readings, reasons):
    facts = build.facts(build.steady(report(CARDS, readings)), [pod("dev/x", allocator.request(60))], [allocator.node])
    assert [row.reason for row in audit.run(cluster.Cluster(facts)).waste] == reasons


def under_kai(reservation, probed, readings=(), **annotations):
    pods = [pod(reservation, {GPU: 1}, labels=GROUP), pod("dev/x", labels=GROUP, annotations=annotations)]
    return build.facts(report(CARDS, readings, [holding(reservation, A)]) if probed else None, pods)


@pytest.mark.parametrize("probed", [False, True])
@pytest.mark.parametrize(
    ("reservation", "billed"),
    [
        ("kai-resource-reservation/r", 0.01),
        ("runai-reservation/r", 0.01),
        ("ml/gpu-reservation-r", 1),
        ("ml-reservation/gpu-reservation-r", 1),
        ("kube-system/gpu-reservation-r", 1),
    ],
)
def test_only_kais_own_namespace_has_reservations(reservation, billed, probed):
    assert both_ways(bills, under_kai(reservation, probed, **{"gpu-fraction": "0.01"})) == [billed]


def test_a_kai_share_belongs_to_a_container_that_the_pod_has():
    facts = under_kai("runai-reservation/r", True, **{"gpu-fraction": "0.5", "gpu-fraction-container-name": "$(id)"})
    assert [grant.container for gpu in join.view(cluster.Cluster(facts)).gpus for grant in gpu.grants] == ["main"]


def test_a_kai_pod_pays_for_the_most_that_it_states_or_takes():
    stated = {"gpu-fraction": "0.01", "gpu-memory": "20000"}
    assert both_ways(bills, under_kai("runai-reservation/r", True, **stated)) == [0.25]
    taken = [reading(A, process("dev/x", 60000))]
    assert both_ways(bills, under_kai("runai-reservation/r", True, taken, **stated)) == [0.75]


@pytest.mark.parametrize(("name", "mib", "busy"), [("dcgm-exporter", 300, 0), ("nvidia-cuda-mps-server", 9000, 50)])
@pytest.mark.parametrize(
    ("key", "spec", "expected"),
    [
        ("dev/x", {}, ["ungranted-use"]),
        ("my-gpu-operator/x", {}, ["ungranted-use"]),
        ("gpu-operator/x", {}, []),
        ("monitoring/x", {"hostPID": True}, []),
        ("monitoring/x", {"volumes": [{"hostPath": {"path": "/var/lib/kubelet/pod-resources"}}]}, []),
        ("monitoring/x", {"containers": [build.container(securityContext={"privileged": True})]}, []),
    ],
)
def test_a_daemon_is_known_by_its_namespace_or_host_access_and_not_by_its_owner(name, mib, busy, key, spec, expected):
    pods = [pod("ml/a", {GPU: 1}), pod(key, spec=spec, ownerReferences=build.owned_by("DaemonSet", "dcgm-exporter"))]
    processes = process("ml/a", pid=1, mps_client=True), process(key, mib, busy, name=name)
    facts = build.facts(report(CARDS, [reading(A, *processes)], [holding("ml/a", A)]), pods)
    assert both_ways(findings, facts) == expected


@pytest.mark.parametrize(
    ("old_name", "annotation"), [("dev/x", "kubernetes.io/config.hash"), ("dev/old", "kubernetes.io/config.mirror")]
)
def test_a_pod_cannot_adopt_the_process_that_another_left_behind(old_name, annotation):
    tenant = pod("dev/x", {GPU: 1}, annotations={annotation: "uid-old"})
    reported = report(CARDS, [reading(A, process(old_name, uid="uid-old"))], [holding("dev/x", A)])
    assert both_ways(findings, build.facts(reported, [tenant])) == ["leftover-process"]


@pytest.mark.parametrize(("spec", "is_ours"), [({}, True), ({"resourceClaims": [{"name": "gpu"}]}, False)])
def test_a_pod_that_wants_a_gpu_is_not_left_out_as_our_probe(spec, is_ours):
    labels = {"app.kubernetes.io/name": "gpu-top", "app.kubernetes.io/component": "probe"}
    assert trimming.is_probe(pod("dev/x", spec={"hostPID": True} | spec, labels=labels)) == is_ours


def test_a_pod_does_not_escape_a_drain_by_naming_its_node_as_its_owner():
    forged = {"ownerReferences": build.owned_by("Node", "node-1"), "annotations": {"kubernetes.io/config.hash": "f"}}
    assert not node_sample.is_tied_to_node(pod("dev/x", **forged))
    assert node_sample.is_tied_to_node(pod("kube-system/x", annotations={node_sample.MIRROR: "f"}))
