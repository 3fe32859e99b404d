"""Each item of a report has commands that look closer, and one that acts only where the evidence is firm."""

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.answers.report import actions, gather
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts.cluster import Cluster
from tests.core import build, served, test_gpu_stack, training
from tests.core.build import GPU, A, B

SCALE = "kubectl scale deployment chat -n ml --replicas=0"
SUSPEND = """kubectl patch job train -n ml --type merge -p '{"spec":{"suspend":true}}'"""
REPLICA = {"ownerReferences": build.owned_by("ReplicaSet", "chat-5d"), "labels": {"pod-template-hash": "5d"}}
IN_JOB = {"ownerReferences": build.owned_by("Job", "train")}
BROKEN = wire.Health(ecc_uncorrected=2)


def commands(snapshot, category):
    report = gather.build(Cluster(snapshot), Selection(), waste.Rules(), prices.Table())
    return next(item.commands for item in report.items if item.category == category)


def acts(snapshot, category="waste"):
    looks = ("kubectl gpu-top ", "kubectl describe ", "kubectl logs ")
    found = commands(snapshot, category)
    assert found[0].startswith(looks)
    return [command for command in found if not command.startswith(looks)]


def two_pods(marks=REPLICA, busy=(0, 0), mib=100, process="python3", **card):
    keys = ["ml/pod-0", "ml/pod-1"]
    readings = [
        build.reading(device, build.process(key, mib, load, pid=4100 + number, name=process), busy=load)
        for number, (device, key, load) in enumerate(zip((A, B), keys, busy, strict=True))
    ]
    report = build.report([build.card(A, **card), build.card(B, 1)], readings, map(build.holding, keys, (A, B)))
    return build.facts(build.steady(report), [build.pod(key, {GPU: "1"}, **marks) for key in keys])


def test_a_deployment_that_wastes_all_it_holds_is_scaled_to_zero():
    assert acts(two_pods()) == [SCALE]


def test_a_workload_with_a_working_pod_is_not_stopped():
    assert acts(two_pods(busy=(0, 90))) == []


@pytest.mark.parametrize("node", ["node-2", None])
def test_a_workload_with_a_pod_that_was_not_measured_is_not_stopped(node):
    snapshot = two_pods()
    snapshot.nodes.append(build.node("node-2"))
    snapshot.pods.append(build.pod("ml/pod-2", {GPU: "1"}, node, "Running" if node else "Pending", **REPLICA))
    assert acts(snapshot) == []


def test_nothing_is_stopped_for_waste_if_nodes_were_left_out():
    snapshot = two_pods()
    snapshot.node_scope = "--node node-1"
    assert acts(snapshot) == []


def test_a_workload_that_works_in_short_bursts_is_not_stopped():
    snapshot = two_pods()
    quiet = [two_pods().probes["node-1"].report for _ in range(9)]
    snapshot.probes["node-1"] = build.window(*quiet, two_pods(busy=(20, 0)).probes["node-1"].report)
    assert acts(snapshot) == []


def test_a_pod_that_rests_on_a_faulty_card_is_not_stopped():
    assert acts(two_pods(health=BROKEN)) == []


def test_a_server_that_only_its_process_gives_away_is_not_stopped():
    assert acts(two_pods(process="tritonserver")) == []


@pytest.mark.parametrize(("requests", "count"), [("never", 1), ("earlier", 0), ("unread", 0)])
def test_only_a_server_that_nobody_has_used_is_stopped(requests, count):
    assert len(acts(served.facts(requests, 0, **REPLICA))) == count


def test_a_bare_pod_gets_only_a_look():
    assert acts(two_pods({})) == []


def test_a_job_is_suspended_for_waste_only_if_it_has_nothing_loaded():
    assert acts(two_pods(IN_JOB)) == [SUSPEND]
    assert acts(two_pods(IN_JOB, mib=60000)) == []


def test_a_job_that_only_seems_stalled_is_not_suspended():
    assert commands(training.job([training.SPIN] * 8), "stalled") == ["kubectl gpu-top jobs train -n ml --stacks"]


def test_a_job_with_a_dead_rank_is_suspended_after_a_look_at_its_log():
    _, log, stop = commands(training.job(training.one_odd(training.IDLE.but(state="dead"))), "stalled")
    assert log.startswith("kubectl logs train-1 -n ml")
    assert stop == SUSPEND


def test_the_node_of_a_lost_card_is_cordoned_before_its_job_is_suspended():
    snapshot = training.job(training.one_odd(training.IDLE.but(lost=True)))
    assert acts(snapshot, "stalled") == ["kubectl cordon node-1", SUSPEND]


def test_a_critical_fault_cordons_its_node_unless_that_is_cordoned_already():
    snapshot = two_pods(busy=(90, 90), health=BROKEN)
    assert commands(snapshot, "fault") == ["kubectl gpu-top describe gpu node-1/0", "kubectl cordon node-1"]
    snapshot.nodes = [build.node(unschedulable=True)]
    assert acts(snapshot, "fault") == []


def test_a_failing_gpu_stack_gets_the_log_of_its_pod_first():
    driver = test_gpu_stack.member(test_gpu_stack.DRIVER, test_gpu_stack.LOOPING)
    assert commands(build.facts(pods=[driver], nodes=[test_gpu_stack.node()]), "fault") == [
        "kubectl logs nvidia-driver-daemonset-x7k2p -n gpu-operator -c main --previous",
        "kubectl gpu-top describe node node-1",
    ]


def test_a_warning_cordons_nothing():
    assert acts(two_pods(busy=(90, 90), health=wire.Health(remap_pending=True)), "fault") == []


def test_a_tenant_that_uses_anothers_card_gets_no_node_cordoned():
    snapshot = two_pods(busy=(90, 90))
    snapshot.pods.append(build.pod("dev/shell"))
    snapshot.probes["node-1"].report.sample.readings[0].processes.append(build.process("dev/shell", 900, 5, pid=7))
    report = gather.build(Cluster(snapshot), Selection(), waste.Rules(), prices.Table())
    assert [item.severity for item in report.items if item.category == "fault"] == ["critical"]
    assert acts(snapshot, "fault") == []


def test_flags_go_after_a_plugins_name_and_before_a_containers_command():
    flags = ["--context=my prod"]
    assert actions.with_flags("kubectl gpu-top why a", flags) == "kubectl gpu-top why a '--context=my prod'"
    assert actions.with_flags("kubectl exec a -- ls -l", flags) == "kubectl exec a '--context=my prod' -- ls -l"
