"""Load goes to the pod that makes it, whenever the API, the kubelet and /proc were read."""

import itertools

import msgspec
import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.attribution import join, stale_pods
from kubectl_gpu_top.core.facts import cluster, objects, snapshot
from kubectl_gpu_top.render import top
from tests.core import build
from tests.core.build import (
    GPU,
    MIB,
    A,
    B,
    X,
    Y,
    card,
    facts,
    holders,
    holding,
    joined,
    mig,
    pod,
    process,
    reading,
    report,
)

PODS = [pod("ml/a", {GPU: "2"}), pod("ml/b", {GPU: "1"})]
REPLICAS = [holding("ml/a", f"{A}::0", f"{A}::1"), holding("ml/b", f"{A}::2")]
OWNER, OWNED = pod("ml/a", {GPU: "1"}), [holding("ml/a", A)]


def use(gpu):
    return [(each.utilization_percent, each.memory_used_bytes and each.memory_used_bytes // MIB) for each in gpu.grants]


def test_each_sharer_has_its_own_figures_and_power_appears_once():
    view = joined(report([card()], [reading(A, process("ml/a", 3000, 85), busy=90, power_watts=60)], REPLICAS), PODS)
    assert use(view.gpus[0]) == [(90, 3000), (0, 0)]
    assert [row.get("power_watts") for row in top.build(view).rows] == [60, None, None]


def test_mps_clients_have_unknown_utilisation_and_their_server_is_no_intruder():
    processes = [
        process("ml/a", 3000, pid=1, mps_client=True),
        process("ml/b", 500, pid=2, mps_client=True),
        process("gpu-operator/mps", 30, 80, pid=3, name="nvidia-cuda-mps-server"),
    ]
    pods = [*PODS, pod("gpu-operator/mps")]
    (gpu,) = joined(report([card()], [reading(A, *processes, busy=80)], REPLICAS), pods).gpus
    assert use(gpu) == [(None, 3000), (None, 500)]
    assert [each.granted for each in gpu.processes] == [True, True, None]


def test_load_with_no_visible_process_makes_no_sharer_idle():
    assert use(joined(report([card()], [reading(A, busy=70, mib=9000)], REPLICAS), PODS).gpus[0]) == [(None, None)] * 2


def test_a_busy_slice_without_gpm_is_unknown_and_its_memory_is_the_slices():
    readings = [reading(A, busy=None, memory_used_bytes=None), reading(X, process("ml/a", 6000, None), busy=None)]
    whole, held = joined(report([card(partitioned=True), mig(X)], readings, [holding("ml/a", X)]), [OWNER]).gpus
    assert (use(held), whole.memory_used_bytes) == ([(None, 6000)], 6000 * MIB)


def test_compute_instances_that_share_memory_count_it_once():
    devices = [card(partitioned=True), mig(X, gi=2, ci=0), mig(Y, gi=2, ci=1)]
    readings = [reading(A, memory_used_bytes=None), reading(X, process("ml/a", 900), mib=1000), reading(Y, mib=1000)]
    view = joined(report(devices, readings, [holding("ml/a", X), holding("ml/b", Y)]), [OWNER, PODS[1]])
    assert [use(gpu) for gpu in view.gpus[1:]] == [[(0, 900)], [(0, 0)]]
    assert summaries.nodes(cluster.Cluster(facts()), view)[0].memory_used_bytes == 1000 * MIB


def test_a_pod_without_a_request_is_flagged_on_a_free_card():
    (gpu,) = joined(
        report([card()], [reading(A, process("dev/notebook", busy=80), busy=80)]), [pod("dev/notebook")]
    ).gpus
    assert (gpu.grants, gpu.processes[0].granted, gpu.notes) == ([], False, ["used without a grant by dev/notebook"])


@pytest.mark.parametrize(
    ("intruder", "relation"), [("dev/notebook", "ungranted"), (None, "host"), ("old/job", "leftover")]
)
def test_an_intruders_load_is_not_credited_to_the_holder(intruder, relation):
    readings = [reading(A, process("ml/a", 500, 0, pid=1), process(intruder, 7000, 80, pid=2), busy=80)]
    (gpu,) = joined(report([card()], readings, OWNED), [OWNER, pod("dev/notebook")]).gpus
    assert (use(gpu), gpu.processes[1].relation) == ([(0, 500)], relation)


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_finished_pod_that_an_old_kubelet_still_lists_holds_nothing(phase):
    assert joined(report([card()], holdings=OWNED), [pod("ml/a", {GPU: "1"}, phase=phase)]).gpus[0].state == "free"


def test_a_pod_that_finished_after_the_sample_still_held_its_card_then():
    ended = {"containerStatuses": [{"name": "main", "state": {"terminated": {"finishedAt": build.at(1)}}}]}
    pods = [pod("ml/a", {GPU: "1"}, phase="Succeeded", status=ended)]
    (gpu,) = joined(report([card()], [reading(A, process("ml/a"))], OWNED), pods).gpus
    assert (holders(gpu), gpu.processes[0].granted) == (["ml/a"], True)


def test_a_restarted_container_is_still_its_pods():
    (gpu,) = joined(report([card()], [reading(A, process("ml/a", container="newer"))], OWNED), [OWNER]).gpus
    assert (gpu.processes[0].pod, gpu.processes[0].container, gpu.processes[0].granted) == ("a", None, True)


def test_the_process_of_a_re_created_pods_predecessor_is_a_leftover():
    (gpu,) = joined(report([card()], [reading(A, process("ml/a", uid="older"))], OWNED), [OWNER]).gpus
    assert (gpu.processes[0].relation, use(gpu)) == ("leftover", [(0, 0)])


@pytest.mark.parametrize(("created", "uid"), [(-5, "new"), (20, "old")])
def test_a_name_means_the_pod_that_had_it_when_the_sample_was_taken(created, uid):
    before, after = pod("ml/a", {GPU: "1"}, uid="old"), pod("ml/a", {GPU: "1"}, uid="new", created=created)
    pods = stale_pods.merge_pods([before], [after], {"node-1"})
    (gpu,) = joined(report([card()], holdings=OWNED), pods).gpus
    assert gpu.grants[0].pod_uid == uid


def test_pods_are_listed_again_only_where_the_probe_saw_others():
    reported = report([card()], [reading(A, process("ml/a"))], OWNED)
    assert stale_pods.nodes_out_of_step(cluster.Cluster(build.facts(reported, [OWNER]))) == set()
    assert stale_pods.nodes_out_of_step(cluster.Cluster(build.facts(reported))) == {"node-1"}


def test_an_init_container_which_the_kubelet_never_lists_is_found_by_its_process():
    init = pod("ml/a", phase="Pending", spec={"initContainers": [build.container("warm", {GPU: "1"})]})
    held, other = joined(report([card(A), card(B, 1)], [reading(A, process("ml/a"))]), [init]).gpus
    assert (held.grants[0].container, held.processes[0].granted, other.state) == ("warm", True, "free")
    assert [gpu.state for gpu in joined(report([card(A), card(B, 1)]), [init]).gpus] == ["unknown"] * 3


def test_a_static_pod_is_found_by_its_mirrors_annotation():
    static = pod("kube-system/s", {GPU: "1"}, annotations={"kubernetes.io/config.mirror": "f" * 32})
    readings = [reading(A, process("kube-system/s", uid="f" * 32))]
    assert joined(report([card()], readings, [holding("kube-system/s", A)]), [static]).gpus[0].processes[0].granted


def test_a_pod_that_the_user_may_not_list_is_never_called_gone():
    gaps = [snapshot.Gap("pods", errors.Problem("forbidden"), ["web"])]
    readings = [reading(A, process("ml/a", pid=1), process("dev/x", pid=2))]
    (gpu,) = joined(report([card()], readings, OWNED), gaps=gaps).gpus
    assert [(each.pod, each.relation) for each in gpu.processes] == [("a", "granted"), ("x", "unknown")]


@pytest.mark.parametrize(
    ("chain", "workload"),
    [
        ([("ReplicaSet", "web-5d8f")], "Deployment/web"),
        ([("ReplicaSet", "web-5d8f"), ("Rollout", "web")], "Rollout/web"),
        ([("Job", "night-1"), ("CronJob", "night")], "CronJob/night"),
        ([("PyTorchJob", "llm")], "PyTorchJob/llm"),
        ([("VirtualMachineInstance", "vm1"), ("VirtualMachine", "vm1")], "VirtualMachine/vm1"),
    ],
)
def test_pods_names_the_outermost_controller(chain, workload):
    owners = [
        msgspec.convert(
            {"metadata": {"uid": f"uid-{kind}-{name}", "ownerReferences": build.owned_by(*outer)}}, objects.Object
        )
        for (kind, name), outer in itertools.pairwise(chain)
    ]
    owned = pod("ml/a", {GPU: "1"}, labels={"pod-template-hash": "5d8f"}, ownerReferences=build.owned_by(*chain[0]))
    whole = cluster.Cluster(build.facts(pods=[owned], owners=owners))
    assert summaries.pods(whole, join.view(whole))[0].workload == workload


def test_merging_a_newer_list_leaves_the_pods_that_a_live_view_is_reading():
    earlier = [pod("ml/a")]
    assert [each.gone for each in stale_pods.merge_pods(earlier, [], {"node-1"})] == [True]
    assert not earlier[0].gone
