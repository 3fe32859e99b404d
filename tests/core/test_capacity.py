"""Reserved is what the scheduler counts, and free is what a new pod could get."""

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import capacity, demand, selection
from kubectl_gpu_top.core.facts import cluster, snapshot
from kubectl_gpu_top.render import metrics
from tests.core import build
from tests.core.build import GPU, container, launcher, node, pod, vmi
from tests.core.test_allocators import claim, published

H200 = "nvidia.com/NVIDIA-H200-SXM"


def whole(nodes=None, pods=(), **fields):
    return cluster.Cluster(build.facts(pods=pods, nodes=nodes, **fields))


def counts(*arguments, **fields):
    return [(row.capacity, row.reserved, row.free) for row in capacity.rows(whole(*arguments, **fields))]


def test_finished_pods_reserve_nothing():
    assert counts(pods=[pod("ml/a", {GPU: "1"}, phase="Succeeded"), pod("ml/b", {GPU: "1"}, phase="Failed")]) == [
        (2, 0, 2)
    ]


def test_a_bound_pod_reserves_before_it_starts_and_a_nominated_one_only_waits():
    nominated = pod("ml/b", {GPU: "1"}, node=None, phase="Pending", status={"nominatedNodeName": "node-1"})
    facts = whole([node(offers={GPU: "4"})], [pod("ml/a", {GPU: "4"}, phase="Pending"), nominated])
    (row,) = capacity.rows(facts)
    (waiting,) = demand.pending(facts, [row], selection.Selection()).demands
    assert (row.reserved, row.free, waiting.waiting, waiting.largest_fit) == (4, 0, ["ml/b"], 0)


@pytest.mark.parametrize(
    ("inits", "reserved"),
    [
        ([(4, None)], 4),
        ([(1, None)], 2),
        ([(1, "Always")], 3),
        ([(1, "Always"), (4, None)], 5),
        ([(4, None), (1, "Always")], 4),
    ],
)
def test_init_containers_and_sidecars_count_as_the_scheduler_counts_them(inits, reserved):
    spec = {
        "initContainers": [
            container(f"i{n}", {GPU: count}, restartPolicy=policy) for n, (count, policy) in enumerate(inits)
        ]
    }
    assert counts([node(offers={GPU: "8"})], [pod("ml/a", {GPU: "2"}, spec=spec)]) == [(8, reserved, 8 - reserved)]


@pytest.mark.parametrize(
    ("offers", "labels", "expected"),
    [
        ({"nvidia.com/gpu.shared": "1k", "devices.kubevirt.io/kvm": "1k"}, {}, [("replica", 1000)]),
        ({GPU: "0", "nvidia.com/gpu.shared": "12"}, {}, [("replica", 12)]),
        ({GPU: "0", "nvidia.com/mig-1g.10gb": "7"}, {}, [("slice", 7)]),
        ({GPU: "7"}, {"nvidia.com/gpu.product": "A100-MIG-1g.5gb", "nvidia.com/gpu.count": "7"}, [("slice", 7)]),
        ({GPU: "8"}, {"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "1"}, [("replica", 8)]),
        (
            {"amd.com/gpu": "8", "gpu.intel.com/i915": "1", "gpu.intel.com/millicores": "1k"},
            {},
            [("gpu", 8), ("gpu", 1)],
        ),
        (
            {},
            {H200: "8", "amd.com/INSTINCT-MI300X": "4", "nvidia.com/cuda.driver.major": "580"},
            [("gpu", 4), ("gpu", 8)],
        ),
    ],
)
def test_each_resource_is_counted_in_its_own_unit(offers, labels, expected):
    totals = capacity.totals(capacity.rows(whole([node(offers=offers, labels=labels)])))
    assert [(each.unit, each.capacity) for each in totals] == expected


@pytest.mark.parametrize(
    "closed",
    [
        {"ready": "Unknown"},
        {"unschedulable": True},
        {"labels": {"gpu-workload": "false"}},
        {"taints": [{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]},
        {"offers": {GPU: "8", "pods": "0"}},
        {"offers": {GPU: "0"}, "capacity": {GPU: "8"}},
    ],
)
def test_gpus_that_no_new_pod_could_get_are_unavailable(closed):
    reserved_for_gpus = [{"key": GPU, "effect": "NoSchedule"}]
    nodes = [node(offers={GPU: "8"}, taints=reserved_for_gpus), node("node-2", **{"offers": {GPU: "8"}} | closed)]
    (total,) = capacity.totals(capacity.rows(whole(nodes)))
    assert (total.capacity, total.free, total.unavailable, total.largest_fit) == (16, 8, 8, 8)


@pytest.mark.parametrize("resource", ["nvidia.com/EXAMPLE_MODEL", "example.com/big-card"])
def test_a_vm_and_its_launcher_count_once(resource):
    nodes, vmis = [node(offers={resource: "2"})], [vmi("vms/vm1", [resource])]
    assert counts(nodes, [launcher("vms/vm1", {resource: "1"})], vmis=vmis) == [(2, 1, 1)]


def test_declared_capacity_counts_both_device_lists_but_no_finished_vm():
    vmis = [vmi("vms/a", [H200], [H200, "intel.com/qat"]), vmi("vms/done", [H200], phase="Succeeded")]
    assert counts([node(offers={}, labels={H200: "8"})], vmis=vmis) == [(8, 2, 6)]


def test_cards_that_are_both_declared_and_offered_count_once():
    assert counts([node(offers={GPU: "8"}, labels={H200: "8"})], [pod("ml/a", {GPU: "3"})]) == [(8, 3, 5)]


def test_dra_claims_reserve():
    assert counts([node(offers={})], claims=[claim("gpu-0", "ml/a")], resource_slices=published()) == [(2, 1, 1)]


def test_without_every_pod_nothing_is_called_free():
    assert counts(gaps=[snapshot.Gap("pods", errors.Problem("forbidden"), ["ml"])]) == [(2, None, None)]


def test_the_exporters_five_metrics_keep_their_names_and_labels():
    facts = whole([node(offers={}, labels={H200: "8"})], vmis=[vmi("vms/a", [H200, H200], address=None)])
    families = metrics.capacity_gauges(capacity.rows(facts), capacity.instances(facts, selection.Selection()))
    where = f'gpu_type="{H200}",node="node-1"'
    assert [line for line in metrics.exposition(families).splitlines() if line[0] != "#"] == [
        f"kubevirt_gpu_capacity{{{where}}} 8.0",
        f"kubevirt_gpu_reserved{{{where}}} 2.0",
        f"kubevirt_gpu_free{{{where}}} 6.0",
        f'kubevirt_gpu_total_cluster_capacity{{gpu_type="{H200}"}} 8.0',
        f'kubevirt_gpu_instance{{address="unknown",gpu_type="{H200}",instance="a",namespace="vms",node="node-1"}} 2.0',
    ]
