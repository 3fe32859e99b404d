"""Where the facts leave room for doubt, nothing is called free, idle or healthy."""

import json

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, capacity, selection
from kubectl_gpu_top.core.facts import cluster, resources, snapshot
from tests.core import build
from tests.core.build import GPU, A, B, card, holders, holding, joined, node, pod, process, reading, report

H200 = "nvidia.com/NVIDIA-H200-SXM"
PODS = [pod("ml/a", {GPU: "1"}), pod("web/b", {GPU: "1"})]
OWNED = [holding("ml/a", A)]


def gap(resource, *listed):
    return [snapshot.Gap(resource, errors.Problem("forbidden"), list(listed))]


def rows(*arguments, **fields):
    found = capacity.rows(cluster.Cluster(build.facts(None, *arguments, **fields)))
    return [(row.capacity, row.reserved, row.free) for row in found]


def codes(facts, **options):
    return [each.code for each in audit.run(cluster.Cluster(facts), **options).findings if each.severity != "info"]


def test_load_of_no_listed_process_makes_no_sharer_idle():
    holdings = [holding("ml/a", f"{A}::0"), holding("web/b", f"{A}::1")]
    (gpu,) = joined(report([card()], [reading(A, process("ml/a", busy=3), busy=95)], holdings), PODS).gpus
    assert [grant.utilization_percent for grant in gpu.grants] == [None, None]


def test_another_pods_load_is_not_the_holders_even_if_that_pod_cannot_be_listed():
    readings = [reading(A, process("x/b", busy=90), busy=90)]
    (gpu,) = joined(report([card()], readings, OWNED), PODS[:1], gaps=gap("pods", "ml")).gpus
    assert gpu.grants[0].utilization_percent == 0


def test_a_pod_that_cannot_be_listed_does_not_share_a_live_pods_whole_card():
    (gpu,) = joined(report([card()], holdings=[holding("ci/done", A), *OWNED]), PODS[:1], gaps=gap("pods", "ml")).gpus
    assert holders(gpu) == ["ml/a"]


def test_no_card_is_free_beside_a_claim_that_nobody_will_show():
    claimant = pod("ml/a", spec={"resourceClaims": [{"name": "gpu"}]})
    assert joined(report([card()]), [claimant], gaps=gap("resourceclaims")).gpus[0].state == "unknown"


def test_a_busy_card_with_no_visible_process_is_not_free_on_a_lone_machine():
    reported = report([card()], [reading(A, busy=100, mib=60000)], None, sources=[wire.Source("kubelet", "absent")])
    assert joined(reported, source="local").gpus[0].state == "unknown"


@pytest.mark.parametrize("offered", ["2", "1", "0"])
def test_declared_cards_are_the_plugins_cards_however_many_it_has_lost(offered):
    nodes = [node(offers={GPU: offered}, labels={H200: "2"})]
    assert rows(PODS, nodes) == [(2, 2, 0)]
    assert [gpu.state for gpu in joined(None, PODS, nodes).gpus] == ["allocated"] * 2


@pytest.mark.parametrize("offers", [{}, {GPU: "0"}])
def test_a_node_whose_plugin_is_down_keeps_its_cards_as_unavailable(offers):
    nodes = [node(offers=offers, labels={"nvidia.com/gpu.count": "2"})]
    assert rows([], nodes) == [(2, 0, 0)]
    assert [gpu.state for gpu in joined(nodes=nodes).gpus] == ["unavailable"] * 2
    assert codes(build.facts(nodes=nodes)) == ["count-mismatch"]


@pytest.mark.parametrize(
    "register",
    [
        json.dumps([{"id": each, "count": 10, "devmem": 81559} for each in (A, B)]),
        f"{A},10,81559,100:{B},10,81559,100:",
    ],
)
def test_hami_slots_on_a_full_card_are_not_free(register):
    greedy = pod("ml/a", {GPU: "1"}, annotations={"hami.io/vgpu-devices-allocated": f"{A},NVIDIA,81559,0:;"})
    assert rows([greedy], [node(offers={GPU: "20"}, annotations={"hami.io/node-nvidia-register": register})]) == [
        (20, 1, 10)
    ]


def test_cards_that_no_plugin_offers_are_unknown_while_dra_is_unread():
    nodes = [node(offers={}, labels={"nvidia.com/gpu.count": "2"})]
    gaps = [snapshot.Gap("resourceslices", errors.Problem("not in the dump"))]
    [row] = capacity.rows(cluster.Cluster(build.facts(nodes=nodes, gaps=gaps)))
    assert (row.capacity, row.reserved, row.free) == (2, None, None)
    assert [gpu.state for gpu in joined(None, [], nodes, gaps=gaps).gpus] == ["unknown", "unknown"]


def test_a_hami_request_fits_only_as_many_gpus_as_there_are_cards_with_room():
    register = json.dumps([{"id": each, "count": 10, "devmem": 81559} for each in (A, B)])
    nodes = [node(offers={GPU: "20"}, annotations={"hami.io/node-nvidia-register": register})]
    for mib, expected in ((1000, (19, 2)), (81559, (10, 1))):
        granted = {"hami.io/vgpu-devices-allocated": f"{A},NVIDIA,{mib},0:;"}
        holder = pod("ml/a", {GPU: "1", "nvidia.com/gpumem": mib}, annotations=granted)
        [total] = capacity.totals(capacity.rows(cluster.Cluster(build.facts(pods=[holder], nodes=nodes))))
        assert (total.free, total.largest_fit) == expected


@pytest.mark.parametrize(
    "name", ["intel.com/intel_fec_ACC100", "intel.com/E810_port0", "nvidia.com/TU104_USB_3_1_HOST_CONTROLLER"]
)
def test_the_vendors_other_devices_are_no_gpus(name):
    assert resources.classify(name) is None


def test_without_a_probe_vms_of_any_resource_name_and_kai_workloads_are_holders():
    group, custom = {"runai-gpu-group": "g"}, "example.com/t4"
    pods = [
        build.launcher("vms/v", {custom: "1"}),
        pod("kai-resource-reservation/r", {GPU: "1"}, labels=group),
        pod("ml/a", labels=group),
    ]
    view = joined(None, pods, [node(offers={custom: "1", GPU: "1"})], vmis=[build.vmi("vms/v", [custom])])
    assert [holders(gpu) for gpu in view.gpus] == [["vms/virt-launcher-v-x"], ["ml/a"]]


def test_an_audits_window_catches_what_was_over_by_its_end():
    def sample(reasons, *processes):
        return report([card(health=wire.Health(throttle_reasons=reasons))], [reading(A, *processes)])

    probe = build.window(sample([], process("dev/x")), sample(["hw_thermal"], process("dev/x", pid=2)), sample([]))
    assert codes(build.facts(probe, [pod("dev/x")], [node(offers={GPU: "1"})])) == ["throttled", "ungranted-use"]


def test_a_namespaces_audit_has_the_findings_on_its_own_card():
    facts = build.facts(report([card()], [reading(A, mib=59000)], OWNED), PODS[:1])
    assert codes(facts, selection=selection.Selection(namespace="ml")) == ["unaccounted-memory"]
