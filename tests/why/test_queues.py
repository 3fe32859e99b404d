"""Queued work is told what holds its queue, and is told to wait only when that can end."""

import pytest

from kubectl_gpu_top.core.privacy import redaction
from kubectl_gpu_top.core.privacy.pseudonyms import Pseudonyms
from tests.why import api

FLAVORS = "couldn't assign flavors to pod set main: "
FULL = "insufficient unused quota for nvidia.com/gpu in flavor {}, 4 more needed"
NO_ROOM = FLAVORS + FULL.format("a")
VOLCANO_IS_FULL = api.event(("PodGroup", "mine-1"), "Unschedulable", "queue resource quota insufficient")
TOO_SMALL = "insufficient quota for {} in flavor {}, current podset request (9) > maximum capacity (8)"


def workload(name, status, owner="Job", gpus=4, template=None, **metadata):
    spec = {"queueName": "team", "podSets": [{"count": 1, "template": template or api.template(gpus)}]}
    return api.thing(api.KUEUE, "Workload", f"for-{name}", spec, status, owner=(owner, name), **metadata)


def queued(message=NO_ROOM, name="mine", **options):
    return workload(name, api.condition("QuotaReserved", "False", message), **options)


def admitted(name, cluster_queue="shared", **options):
    status = api.condition("Admitted", "True") | {"admission": {"clusterQueue": cluster_queue}}
    return workload(name, status, **options)


def pod_group(name, phase, gpus, queue="team", **metadata):
    amounts = {api.GPU: gpus, f"requests.{api.GPU}": gpus, "count/pods": 1}
    spec = {"minMember": 1, "queue": queue, "minResources": amounts}
    return api.thing(api.VOLCANO, "PodGroup", f"{name}-1", spec, {"phase": phase}, owner=("Job", name), **metadata)


def member(name, gpus, **options):
    return api.pod(f"{name}-0", gpus, annotations={"scheduling.k8s.io/group-name": f"{name}-1"}, **options)


def gated(*gates):
    return api.pod(spec={"schedulingGates": [{"name": gate} for gate in gates]}, owner=("Job", "mine"))


def mine(*items):
    [row] = [row for row in api.why(api.facts(api.node(gpus=8), *items)) if row.name == "mine"]
    return row


def advises_waiting(row):
    return row.remedy.startswith("Wait")


@pytest.mark.parametrize("kind", ["Job", "RayJob", "JobSet", "PyTorchJob"])
def test_work_behind_a_job_is_told_to_wait_for_it(kind):
    row = mine(queued(), admitted("ahead", owner=kind))
    assert advises_waiting(row)
    assert f"behind {kind} {api.NAMESPACE}/ahead" in row.message


@pytest.mark.parametrize("kind", ["StatefulSet", "RayCluster", "LeaderWorkerSet"])
def test_work_behind_a_service_is_not_told_to_wait(kind):
    row = mine(queued(), admitted("ahead", owner=kind))
    assert not advises_waiting(row)
    assert f"held by {kind} {api.NAMESPACE}/ahead" in row.message


def test_a_pod_that_holds_the_queue_is_named_by_its_deployment():
    server = api.pod("chat-1-a", 4, "acme-1", owner=("ReplicaSet", "chat-1"), labels={"pod-template-hash": "1"})
    row = mine(queued(), admitted("chat-1-a", owner="Pod"), server)
    assert not advises_waiting(row)
    assert f"held by Deployment {api.NAMESPACE}/chat," in row.message


def test_a_job_that_frees_too_little_is_not_worth_waiting_for():
    row = mine(queued(), admitted("small", gpus=1), admitted("chat", owner="StatefulSet", gpus=7))
    assert not advises_waiting(row)
    assert "small may free too little" in row.message


def test_nothing_seen_ahead_is_no_reason_to_wait():
    assert not advises_waiting(mine(queued()))


@pytest.mark.parametrize(("cluster_queue", "is_named"), [("shared", True), ("another", False)])
def test_unplaced_work_of_another_namespace_is_named_if_it_shares_the_cluster_queue(cluster_queue, is_named):
    local_queue = api.thing(api.KUEUE, "LocalQueue", "team", {"clusterQueue": "shared"})
    wide = api.pod("wide-0", 16, said="0/1 nodes are available", owner=("Job", "wide"), namespace="lab")
    row = mine(queued(), local_queue, admitted("wide", cluster_queue, namespace="lab"), wide)
    assert ("admitted Job lab/wide, which can't be placed" in row.message) == is_named
    assert not advises_waiting(row)


def test_a_job_that_runs_its_pods_in_turn_will_end():
    pods = api.pod("a", 8, "acme-1", owner=("Job", "ahead")), api.pod("b", 8, said="full", owner=("Job", "ahead"))
    assert advises_waiting(mine(queued(), admitted("ahead"), *pods))


@pytest.mark.parametrize(
    ("message", "can_end"),
    [
        ("LocalQueue team doesn't exist", False),
        ("ClusterQueue shared is inactive", False),
        ("Workload namespace doesn't match ClusterQueue selector", False),
        (FLAVORS + "resource cpu unavailable in ClusterQueue", False),
        (FLAVORS + "flavor a doesn't match node affinity", False),
        (FLAVORS + TOO_SMALL.format(api.GPU, "a"), False),
        (FLAVORS + TOO_SMALL.format("cpu", "a") + ", " + FULL.format("a"), False),
        (FLAVORS + FULL.format("a") + "; " + FLAVORS + TOO_SMALL.format(api.GPU, "b"), False),
        (FLAVORS + TOO_SMALL.format(api.GPU, "a") + ", " + FULL.format("b"), True),
        (FLAVORS + "flavor a doesn't match node affinity, " + FULL.format("b"), True),
    ],
)
def test_waiting_is_advised_only_if_an_empty_queue_would_take_the_work_even_after_redaction(message, can_end):
    found = api.facts(api.node(gpus=8), queued(message), admitted("ahead"))
    for snapshot in (found, redaction.redact(found, Pseudonyms(b"key"))):
        [row] = api.why(snapshot)
        assert advises_waiting(row) == can_end
        assert ("won't help" in row.message + row.remedy) != can_end


@pytest.mark.parametrize(("queue", "is_named"), [("team", True), ("another", False)])
def test_volcano_names_what_the_same_queue_cannot_place(queue, is_named):
    wide = pod_group("wide", "Inqueue", 16, queue), member("wide", 16, said="0/1 nodes are unavailable")
    row = mine(pod_group("mine", "Pending", 2), *wide)
    assert ("wide" in row.message, advises_waiting(row), row.gpus) == (is_named, False, 2)


def test_a_running_pod_group_is_worth_waiting_for_and_a_completed_one_is_not():
    waiting = pod_group("mine", "Pending", 2), VOLCANO_IS_FULL
    assert advises_waiting(mine(*waiting, pod_group("ahead", "Running", 8), member("ahead", 8, on="acme-1")))
    assert not advises_waiting(mine(*waiting, pod_group("ahead", "Completed", 8)))


def test_a_long_queue_names_a_few_holders_and_counts_the_rest():
    row = mine(queued(), *(admitted(f"ahead-{number}") for number in range(50)))
    assert "and 47 more" in row.message


def test_work_on_hold_does_not_wait():
    on_hold = {"conditions": [{"type": "QuotaReserved", "status": "False", "reason": "OnHold"}]}
    assert api.why(api.facts(api.node(), workload("mine", on_hold, "StatefulSet"))) == []


def test_a_workload_that_pods_own_does_not_hold_back_the_other_pods_of_their_set():
    entry = queued(name="mine", owner="StatefulSet")
    entry["metadata"]["ownerReferences"].append(api.reference("Pod", "of-another-group"))
    assert mine(entry, api.pod(spec={"nodeSelector": {"a": "b"}}, owner=("StatefulSet", "mine"))).reason == "selector"


@pytest.mark.parametrize(
    ("gate", "reason", "remedy"),
    [
        ("kueue.x-k8s.io/topology", "gated", "describe workloads.kueue.x-k8s.io for-mine"),
        ("kueue.x-k8s.io/elastic-job", "queued", "describe workloads.kueue.x-k8s.io for-mine"),
        ("scheduling.volcano.sh/queue-allocation-gate", "queued", "podgroups.scheduling.volcano.sh"),
        ("acme.com/budget", "gated", "the controller of acme.com"),
        ("budget", "gated", "whatever set it"),
    ],
)
def test_a_gate_is_left_to_its_owner(gate, reason, remedy):
    row = mine(gated(gate), admitted("mine"))
    assert row.reason == reason
    assert remedy in row.remedy
    assert "mine, which" not in row.message
    assert not any(word in row.remedy for word in ("remove", "edit", "patch"))


@pytest.mark.parametrize(
    ("kind", "remedy"),
    [
        ("JobSet", '{"spec":{"suspend":false}}'),
        ("MPIJob", '{"spec":{"runPolicy":{"suspend":false}}}'),
        ("PyTorchJob", '{"spec":{"runPolicy":{"suspend":false}}}'),
        ("Experiment", "kubectl describe experiment mine"),
    ],
)
def test_a_suspended_job_is_resumed_as_its_owner_requires(kind, remedy):
    assert remedy in mine(api.controller("Job", "part", spec={"suspend": True}, owner=(kind, "mine"))).remedy


@pytest.mark.parametrize(
    ("gpus_ahead", "events", "opening"),
    [
        (8, [VOLCANO_IS_FULL], "Wait its turn"),
        (8, [], "If the queue is open"),
        (1, [VOLCANO_IS_FULL], "Have the queue"),
    ],
    ids=["full", "perhaps closed", "perhaps too small"],
)
def test_volcanos_turn_is_promised_only_if_the_queue_is_full_and_has_held_as_much(gpus_ahead, events, opening):
    ahead = pod_group("ahead", "Running", gpus_ahead), member("ahead", gpus_ahead, on="acme-1")
    found = api.facts(api.node(gpus=8), pod_group("mine", "Pending", 4), *ahead, *events)
    for snapshot in (found, redaction.redact(found, Pseudonyms(b"key"))):
        [row] = api.why(snapshot)
        assert row.remedy.startswith(opening)
