"""A remedy that ends pods says what that destroys, and ends them so that the room stays free."""

from kubectl_gpu_top.core.answers import pod_use
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.why import api
from tests.why.api import node, pod, why


def row_for(*items, **options):
    (row,) = why(api.facts(*items), **options)
    return row


def running(name, gpus=4, on="acme-1", **fields):
    return pod(name, gpus, on, **fields)


def test_a_bare_pod_is_said_to_be_lost_with_its_running_time():
    old = running("old", status={"startTime": "2026-01-15T09:00:00Z"})
    row = row_for(node(), old, pod(creationTimestamp="2026-01-15T12:00:00Z"))
    (blocker,) = row.blockers
    assert (blocker.running_seconds, blocker.comes_back) == (3 * 3600, False)
    assert row.remedy == "End acme/old (has run for 3h; nothing would recreate it), or add a node."


def test_a_replica_is_ended_by_marking_it_and_scaling_its_deployment():
    marks = {"owner": ("ReplicaSet", "chat-5d"), "labels": {"pod-template-hash": "5d"}}
    row = row_for(node(), running("small", 1, **marks), running("large", 3, **marks), pod())
    assert row.blockers[0].comes_back
    assert "kubectl annotate pod small -n acme --overwrite controller.kubernetes.io/pod-deletion-cost=" in row.remedy
    assert row.remedy.endswith("&& kubectl scale deployment chat -n acme --replicas=1.")


def test_a_stateful_set_is_scaled_to_below_the_blocker():
    pods = [running(f"db-{n}", gpus, owner=("StatefulSet", "db")) for n, gpus in enumerate((3, 1))]
    assert "kubectl scale statefulset db -n acme --replicas=1" in row_for(node(), *pods, pod()).remedy


def test_a_stateful_set_gives_up_its_last_pod_wherever_that_runs():
    nodes = [node(f"acme-{n}") for n in range(6)]
    pods = [running(f"db-{n}", 2, f"acme-{n // 2}", owner=("StatefulSet", "db")) for n in range(12)]
    assert "kubectl scale statefulset db -n acme --replicas=11" in row_for(*nodes, *pods, pod()).remedy


def test_a_job_is_suspended_and_its_other_pods_are_counted():
    pods = [running(name, 2, owner=("Job", "sweep")) for name in "ab"]
    remedy = row_for(node(), *pods, pod()).remedy
    assert """patch job sweep -n acme --type merge -p '{"spec":{"suspend":true}}' (it ends all 2 of its""" in remedy


def test_idle_blockers_come_first():
    use = {("acme", "quiet"): pod_use.Use("idle"), ("acme", "busy"): pod_use.Use("busy")}
    row = row_for(node(), running("busy", 3), running("quiet", 1), pod(gpus=4), use=use)
    assert [blocker.pod for blocker in row.blockers] == ["quiet", "busy"]


def test_a_pod_is_spared_if_the_one_that_must_end_for_cpu_frees_the_gpus_too():
    pods = running("small", 1), running("greedy", 3, limits={"cpu": 7})
    assert [blocker.pod for blocker in row_for(node(), *pods, pod(limits={"cpu": 4})).blockers] == ["greedy"]


def test_the_clusters_own_services_are_never_offered_for_their_memory():
    dns = running("coredns-1", 0, limits={"memory": "30Gi"}, namespace="kube-system", owner=("ReplicaSet", "coredns"))
    row = row_for(node(), dns, pod(limits={"memory": "8Gi"}))
    assert (row.reason, row.blockers) == ("cpu-or-memory", [])


def test_a_job_that_kueue_would_resume_is_not_suspended_by_hand():
    job = api.controller("Job", "sweep", 4, {"active": 1}, labels={"kueue.x-k8s.io/queue-name": "team"})
    found = api.facts(node(), job, running("a", owner=("Job", "sweep")), pod())
    for snapshot in (found, redaction.redact(found, pseudonyms.Pseudonyms(b"key"))):
        (row,) = why(snapshot)
        assert "deactivate the Workload of" in row.remedy
        assert "suspend" not in row.remedy


def test_a_quota_that_is_smaller_than_one_pod_is_not_worth_waiting_for():
    for allowed, lasts in ((1, True), (2, False)):
        row = row_for(node(), api.quota(allowed, 1), api.controller("ReplicaSet", "chat", 2))
        assert ("waiting won't help" in row.message) == lasts
