"""What controllers and autoscalers record is heard, is quoted by its meaning, and survives --redact."""

import pytest

from kubectl_gpu_top.core.facts import clauses
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.why import api
from tests.why.api import GPU, REFUSED, controller, event, node, pod, quota, reference

NOW, LATELY, LONG_AGO = "2026-01-15T12:00:00Z", "2026-01-15T11:55:00Z", "2026-01-15T11:00:00Z"
CLOCK = pod("acme-clock", 0, "cpu-only", creationTimestamp=NOW)  # A dump is as old as its newest object.
FULL = [node(labels={"karpenter.sh/nodepool": "acme-big"}), pod("acme-held", 4, "acme-1"), pod()]
RAY = ("RayCluster", "acme-ray")
NO_MACHINE = (
    'incompatible with nodepool "{}", daemonset overhead={{"cpu":"410m"}}, no instance type has enough resources, '
    + "karpenter.sh/capacity-type In [on-demand], " * 8
    + 'resources={{"nvidia.com/gpu":"1"}}'
)
AT_LIMIT = "all available instance types exceed limits for nodepool (NodePool={})"


def row_of(*items):
    """Returns the only row or None, once it has checked that --redact changes neither its reason nor its blockers."""
    found = api.facts(CLOCK, *items)
    rows, redacted = api.why(found), api.why(redaction.redact(found, pseudonyms.Pseudonyms(b"key")))
    verdicts = [[(row.reason, len(row.blockers), "limit" in row.remedy) for row in each] for each in (rows, redacted)]
    assert verdicts[0] == verdicts[1]
    assert len(rows) <= 1
    return rows[0] if rows else None


def refusal(about, version, reason="AnyReason", message=REFUSED, at=LONG_AGO):
    return event(about, reason, message, at, involvedObject=reference(*about) | {"apiVersion": version})


def said(reason, message, at=LATELY, source="karpenter", about=("Pod", "acme-wait")):
    return event(about, reason, message, at, source={"component": source})


@pytest.mark.parametrize(
    ("kind", "version", "shown"),
    [
        ("RayCluster", "ray.io/v1", "RayCluster"),
        ("Job", "batch.volcano.sh/v1alpha1", "VolcanoJob"),
        ("StatefulSet", "apps.kruise.io/v1beta1", "StatefulSet"),
    ],
)
def test_any_operators_refusal_counts_beside_built_in_kinds_of_the_same_name(kind, version, shown):
    others = controller("Job", "acme-cpu", 0), controller("StatefulSet", "acme-db", 0)
    row = row_of(node(), quota(), *others, refusal((kind, "acme-work"), version))
    assert (row.kind, row.name, row.reason) == (shown, "acme-work", "quota")


ON_CPUS = REFUSED.replace(GPU, "cpu")
NOT_WAITING = {
    "the quota has room now": [quota(used=0), refusal(RAY, "ray.io/v1")],
    "it has made its pod": [
        quota(),
        refusal(RAY, "ray.io/v1"),
        pod("w", 2, "acme-1", owner=RAY, creationTimestamp=NOW),
    ],
    "no GPU was refused": [quota(key="requests.cpu"), refusal(RAY, "ray.io/v1", message=ON_CPUS)],
    "the batch Job is gone": [quota(), controller("Job", "acme-cpu", 0), refusal(("Job", "acme-gone"), "batch/v1")],
}


@pytest.mark.parametrize("items", NOT_WAITING.values(), ids=NOT_WAITING)
def test_a_refusal_that_is_over_or_not_of_gpus_makes_no_row(items):
    assert row_of(node(), *items) is None


def test_what_becomes_of_pods_without_gpus_hides_no_refusal_of_gpus():
    head = pod("acme-head", 0, "acme-1", owner=RAY, creationTimestamp=NOW)
    later = refusal(RAY, "ray.io/v1", message=ON_CPUS, at=LATELY)
    assert row_of(node(), quota(), refusal(RAY, "ray.io/v1"), later, head).reason == "quota"


def test_an_operator_that_repeats_its_replica_sets_refusal_gets_no_second_row():
    echo = refusal(("InferenceService", "acme-model"), "serving.kserve.io/v1beta1")
    assert row_of(node(), quota(), controller("ReplicaSet", "acme"), echo).kind == "ReplicaSet"


NOMINATED = said("Nominated", "Pod should schedule on: nodeclaim/acme-new")


@pytest.mark.parametrize("promise", [NOMINATED, said("TriggeredScaleUp", "pod triggered scale-up: [{acme 1->2}]")])
def test_nothing_is_to_be_ended_while_a_node_is_being_added(promise):
    row = row_of(*FULL, promise)
    assert (row.reason, row.blockers) == ("scaling-up", [])
    assert row.remedy.startswith("Wait for the node")


BROKEN_PROMISES = {
    "old": [said("Nominated", "Pod should schedule on: nodeclaim/acme-new", LONG_AGO)],
    "superseded": [NOMINATED, said("FailedScheduling", "Failed to schedule pod, acme", NOW)],
    "not launched": [NOMINATED, said("InsufficientCapacityError", "acme", about=("NodeClaim", "acme-new"))],
    "of an old node": [said("Nominated", "Pod should schedule on: nodeclaim/acme-old, node/acme-1")],
}


@pytest.mark.parametrize("events", BROKEN_PROMISES.values(), ids=BROKEN_PROMISES)
def test_a_promise_that_brings_no_node_changes_nothing(events):
    old_node = FULL[0] | {"metadata": FULL[0]["metadata"] | {"creationTimestamp": LONG_AGO}}
    assert row_of(old_node, *FULL[1:], *events).reason == "no-free-gpu"


@pytest.mark.parametrize("source", ["karpenter", "eks-auto-mode/compute"])
@pytest.mark.parametrize("position", [0, 4, 9])
def test_the_gpu_pools_limit_is_quoted_and_is_to_be_raised_wherever_its_clause_stands(source, position):
    pools = [NO_MACHINE.format(f"acme-{number}x") for number in range(8)] + [AT_LIMIT.format("acme-web")]
    pools.insert(position, AT_LIMIT.format("acme-big"))
    row = row_of(*FULL, said("FailedScheduling", "Failed to schedule pod, " + "; ".join(pools), source=source))
    assert f"Failed to schedule pod, {AT_LIMIT.format('acme-big')}" in row.message
    assert "clauses left out]" in row.message
    assert "the limits of the NodePool acme-big: kubectl edit nodepool acme-big." in row.remedy


def test_the_limit_of_a_pool_without_gpus_is_not_to_be_raised():
    row = row_of(*FULL, said("FailedScheduling", f"{AT_LIMIT.format('acme-web')}; {NO_MACHINE.format('acme-big')}"))
    assert "limit" not in row.remedy
    assert '"FailedScheduling: incompatible with nodepool "acme-big", no instance type has enough' in row.message


def test_cluster_autoscalers_limit_is_to_be_raised():
    answer = said("NotTriggerScaleUp", "pod didn't trigger scale-up: 1 max node group size reached")
    assert "the autoscaler's limit" in row_of(*FULL, answer).remedy


def test_the_schedulers_last_clause_outlives_many_taints_and_the_rest_are_counted():
    taints = [f"1 node(s) had untolerated taint {{team: t{number}}}" for number in range(40)]
    message = f"0/42 nodes are available: {', '.join(taints)}, 2 node(s) had volume node affinity conflict"
    short = clauses.shorten(clauses.shorten(message, 1024), 400)
    assert short.startswith("0/42 nodes are available: 2 node(s) had volume node affinity conflict; ")
    assert short.endswith(f" [{40 - short.count('taint')} clauses left out]")


def test_a_queues_clause_about_gpus_comes_first():
    flavors = [f"insufficient unused quota for cpu in flavor f{number}, 2 more needed" for number in range(20)]
    wanted = f"insufficient unused quota for {GPU} in flavor h100, 8 more needed"
    assert clauses.shorten(", ".join([*flavors, wanted]), 400).startswith(wanted)


@pytest.mark.parametrize("unit", ["x", "x ", "x, ", "x; ", "a={", "; ", "1 a, "])
def test_any_text_is_bounded(unit):
    assert len(clauses.shorten(unit * 20_000, 400)) <= 400


@pytest.mark.parametrize(("sibling", "reason"), [("acme-y", "quota"), ("acme-gpu-y", None)])
def test_a_refusal_of_cpus_is_gpu_work_if_pods_of_that_name_have_gpus(sibling, reason):
    running = pod(sibling, 2, "acme-1", owner=RAY, creationTimestamp="2026-01-15T10:00:00Z")
    row = row_of(node(), running, quota(key="requests.cpu"), refusal(RAY, "ray.io/v1", message=ON_CPUS))
    assert (row and row.reason) == reason


def test_a_refusal_of_cpus_is_gpu_work_if_its_job_queues_for_gpus():
    job, spec = ("Job", "acme-job"), {"minMember": 2, "queue": "acme", "minResources": {GPU: "2"}}
    group = api.thing(api.VOLCANO, "PodGroup", "acme-job-1", spec, {"phase": "Inqueue"}, owner=job)
    refused = refusal(job, "batch.volcano.sh/v1alpha1", message=ON_CPUS)
    assert row_of(node(), group, quota(key="requests.cpu"), refused).reason == "quota"


def test_a_refusal_is_counted_beside_the_pods_that_were_created():
    row = row_of(*FULL[:2], pod(owner=RAY, creationTimestamp=LONG_AGO), quota(), refusal(RAY, "ray.io/v1", at=NOW))
    assert "1 more of its pods: quota" in row.message


def test_a_pod_that_gets_no_node_leads_unless_its_sibling_is_named():
    owner = ("ReplicaSet", "acme-set")
    unlucky = said("FailedScheduling", AT_LIMIT.format("acme-big"), about=("Pod", "acme-other"))
    found = api.facts(CLOCK, *FULL[:2], pod(owner=owner), pod("acme-other", owner=owner), NOMINATED, unlucky)
    assert [api.why(found, name)[0].reason for name in (None, "pod/acme-wait")] == ["no-free-gpu", "scaling-up"]


@pytest.mark.parametrize(("at", "reason"), [(LATELY, "scaling-up"), (LONG_AGO, "too-large")])
def test_only_a_recent_promise_of_a_node_excuses_a_pod_that_is_too_large(at, reason):
    assert row_of(node(), pod(gpus=8), said("TriggeredScaleUp", "pod triggered scale-up", at)).reason == reason
