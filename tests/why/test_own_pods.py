"""A pod of the same workload is never a blocker, and `why` says what it means when only such pods are in the way."""

import pytest

from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.why import api
from tests.why.api import node, pod, thing, why

NOON = "2026-01-15T12:00:00Z"
LEADER = "leaderworkerset.sigs.k8s.io/"
JOBS = {
    "JobSet": {"labels": {"jobset.sigs.k8s.io/jobset-name": "acme-job"}},
    "PyTorchJob": {"labels": {"training.kubeflow.org/job-name": "acme-job"}, "owner": ("PyTorchJob", "acme-job")},
    "MPIJob": {"labels": {"training.kubeflow.org/job-name": "acme-job"}, "owner": ("MPIJob", "acme-job")},
    "LeaderWorkerSet": {"labels": {LEADER + "name": "acme-job", LEADER + "group-index": "0"}},
    "PodGroup": {"annotations": {"scheduling.k8s.io/group-name": "acme-job"}},
}


def replica(name, revision, gpus=4, on=None, **fields):
    owner = "ReplicaSet", f"acme-chat-{revision}"
    return pod(f"acme-{name}", gpus, on, owner=owner, labels={"pod-template-hash": revision}, **fields)


def row_for(*items):
    """Returns the only row, which must be the same under --redact."""
    facts = api.facts(*items)
    (row,), (redacted,) = why(facts), why(redaction.redact(facts, pseudonyms.Pseudonyms(b"key")))
    assert (redacted.reason, len(redacted.blockers)) == (row.reason, len(row.blockers))
    return row


def test_an_update_that_waits_for_its_old_pod_gets_the_strategy_to_set():
    row = row_for(node(), replica("old", "5b7f", on="acme-1"), replica("new", "8d4c"))
    assert (row.reason, row.blockers) == ("own-pods", [])
    assert "kubectl patch deployment acme-chat -n acme" in row.remedy
    assert '"maxSurge":0,"maxUnavailable":1' in row.remedy


def test_an_update_whose_new_pod_needs_the_room_of_two_must_recreate():
    old = [replica(name, "5b7f", 2, "acme-1") for name in "ab"]
    assert '"type":"Recreate"' in row_for(node(), *old, replica("new", "8d4c")).remedy


def test_an_update_is_offered_its_strategy_beside_the_end_of_other_work():
    old, other = replica("old", "5b7f", 2, "acme-1"), pod("acme-other", 2, "acme-1")
    row = row_for(node(), old, other, replica("new", "8d4c", 2))
    assert [blocker.pod for blocker in row.blockers] == ["acme-other"]
    assert "maxSurge" in row.remedy


def test_a_strategy_is_not_advised_if_the_old_pod_frees_too_little():
    row = row_for(node(), replica("old", "5b7f", 2, "acme-1"), pod("acme-other", 2, "acme-1"), replica("new", "8d4c"))
    assert (row.reason, row.blockers, row.remedy) == ("no-free-gpu", [], "Add a node.")


def test_a_replica_too_many_is_told_how_many_fit():
    row = row_for(node(), replica("a", "5b7f", on="acme-1"), replica("b", "5b7f"))
    assert (row.reason, row.blockers) == ("own-pods", [])
    assert "kubectl scale deployment acme-chat -n acme --replicas=1" in row.remedy


def test_a_replacement_waits_for_its_own_terminating_pod():
    row = row_for(node(), replica("a", "5b7f", on="acme-1", deletionTimestamp=NOON), replica("b", "5b7f"))
    assert (row.blockers, row.remedy) == ([], "Wait for acme/acme-a to finish terminating.")


@pytest.mark.parametrize("kind", JOBS)
def test_a_job_whose_ranks_fill_the_nodes_does_not_fit_at_once(kind):
    row = row_for(node(), pod("acme-a", 4, "acme-1", **JOBS[kind]), pod("acme-b", 4, **JOBS[kind]))
    assert (row.reason, row.blockers) == ("own-pods", [])
    assert "doesn't fit at once; waiting won't help" in row.message


@pytest.mark.parametrize(
    ("running", "waiting"),
    [
        ({"owner": ("StatefulSet", "acme-db")},) * 2,
        ({"labels": {"ray.io/cluster": "acme-ray"}},) * 2,
        (JOBS["LeaderWorkerSet"], {"labels": {LEADER + "name": "acme-job", LEADER + "group-index": "1"}}),
    ],
)
def test_pods_that_work_without_each_other_are_replicas(running, waiting):
    row = row_for(node(), pod("acme-a", 4, "acme-1", **running), pod("acme-b", 4, **waiting))
    assert "more replicas than there is room for" in row.message


def test_the_pods_of_a_group_that_has_its_minimum_may_run_in_turn():
    marks = JOBS["PodGroup"] | {"owner": ("Job", "acme-job")}
    group = thing(api.VOLCANO, "PodGroup", "acme-job", {"minMember": 1}, {"phase": "Running"})
    row = row_for(node(), group, pod("acme-a", 4, "acme-1", **marks), pod("acme-b", 4, **marks))
    assert "run in turn" in row.message


def test_other_work_is_found_behind_many_nodes_that_the_workload_fills():
    nodes = [node(f"acme-{n}") for n in range(31)]
    own = [replica(f"own-{n}", "5b7f", on=f"acme-{n}") for n in range(30)]
    row = row_for(*nodes, *own, pod("acme-other", 4, "acme-30"), replica("next", "5b7f"))
    assert [blocker.pod for blocker in row.blockers] == ["acme-other"]


@pytest.mark.parametrize(("waiting", "reason", "blockers"), [(2, "no-free-gpu", 2), (3, "own-pods", 0)])
def test_other_work_ends_only_if_the_whole_job_then_fits(waiting, reason, blockers):
    others = [pod(f"acme-other-{n}", 4, f"acme-{n}") for n in (2, 3)]
    ranks = [pod(f"acme-rank-{n}", 4, None if n else "acme-1", **JOBS["PyTorchJob"]) for n in range(waiting + 1)]
    row = row_for(node(), node("acme-2"), node("acme-3"), *others, *ranks)
    assert (row.reason, len(row.blockers)) == (reason, blockers)


def test_a_quota_that_an_update_has_used_up_ends_none_of_its_pods_and_offers_the_strategy():
    revisions = [
        api.controller("ReplicaSet", f"acme-chat-{revision}", 2, {"replicas": has}, owner=("Deployment", "acme-chat"))
        for revision, has in (("5b7f", 1), ("8d4c", 0))
    ]
    row = row_for(node(), api.quota(), replica("old", "5b7f", 2, "acme-1"), *revisions)
    assert (row.reason, row.blockers) == ("quota", [])
    assert "maxSurge" in row.remedy


def test_a_quota_ends_other_work_and_not_the_head_of_the_cluster_that_it_refuses():
    ray = "RayCluster", "acme-ray"
    pods = pod("acme-head", 1, "acme-1", owner=ray), pod("acme-other", 2, "acme-1")
    row = row_for(node(), api.quota(4, 3), *pods, api.event(ray, "FailedToCreateWorkerPod", api.REFUSED))
    assert [blocker.pod for blocker in row.blockers] == ["acme-other"]


def test_a_namesake_in_another_namespace_is_other_work():
    row = row_for(node(), replica("a", "5b7f", on="acme-1", namespace="acme-b"), replica("b", "5b7f"))
    assert [blocker.pod for blocker in row.blockers] == ["acme-a"]


def test_a_workload_does_not_get_the_answer_of_another_with_pods_of_the_same_shape():
    rows = why(api.facts(node(), replica("a", "5b7f", on="acme-1"), replica("b", "5b7f"), pod(gpus=4)))
    assert [(row.reason, len(row.blockers)) for row in rows] == [("own-pods", 0), ("no-free-gpu", 1)]


@pytest.mark.parametrize("gpus", [1, 4])
@pytest.mark.parametrize("deleted", [None, NOON])
def test_a_nominated_pod_preempts_only_if_pods_on_its_node_terminate(gpus, deleted):
    nominated = pod(gpus=gpus, status={"nominatedNodeName": "acme-1"})
    row = row_for(node(), pod("acme-a", 1, "acme-1", deletionTimestamp=deleted), nominated)
    assert ("preempt" in row.message) == bool(deleted)


@pytest.mark.parametrize(("placed", "waiting", "advice"), [("9", "10", "maxSurge"), ("10", "9", "rollout status")])
def test_only_a_pod_of_the_later_revision_waits_for_an_old_one(placed, waiting, advice):
    revisions = [
        api.controller("ReplicaSet", f"acme-chat-{name}", 4, {"replicas": 1}, owner=("Deployment", "acme-chat"))
        for name in ("5b7f", "8d4c")
    ]
    for revision, number in zip(revisions, (placed, waiting), strict=True):
        revision["metadata"]["annotations"] = {"deployment.kubernetes.io/revision": number}
    facts = api.facts(node(), *revisions, replica("a", "5b7f", on="acme-1"), replica("b", "8d4c"))
    for each in (facts, redaction.redact(facts, pseudonyms.Pseudonyms(b"key"))):
        [row] = why(each)
        assert (row.reason, advice in row.remedy) == ("own-pods", True)
