"""Each way of waiting gets its reason, its figures and its blockers, also under --redact."""

import msgspec
import pytest

from kubectl_gpu_top.core.answers import capacity, demand, pod_use, selection
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.sim import dra
from tests.why import api
from tests.why.api import GPU, condition, controller, event, gang, node, pod, quota, thing, why, workload

TAINT = [{"key": "acme.com/team", "value": "acme", "effect": "NoSchedule"}]
NO_MATCH = "0/2 nodes are available: 2 node(s) didn't match pod anti-affinity rules. preemption: 0/2 acme"
APART = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "acme"}]}}}
HAMI = node(gpus=10, annotations={"hami.io/node-nvidia-register": "GPU-a,10,40000,100,NVIDIA-A100,0,true:"})
JOB, SET = ("Job", "acme-job"), ("ReplicaSet", "acme-set")
SUSPENDED = controller(*JOB, spec={"suspend": True, "parallelism": 3})
ON_CARD_0 = {"scheduling.koordinator.sh/device-allocated": '{"gpu":[{"resources":{"koordinator.sh/gpu":100}}]}'}
GROUP = {"runai-gpu-group": "acme"}

TORCH, NOON = ("PyTorchJob", "acme-torch"), "2026-01-15T12:00:00Z"
ANOTHER = {"metadata": {"name": "acme-all", "namespace": "acme"}}
BURSTING = {"spec": {"containers": [{"resources": {"limits": {GPU: 1, "cpu": 2}, "requests": {"cpu": "100m"}}}]}}


def held(name, gpus, on="acme-1", **fields):
    return pod(f"acme-{name}", gpus, on, **fields)


def hami(name, mebibytes):
    granted = {"hami.io/vgpu-devices-allocated": f"GPU-a,NVIDIA,{mebibytes},0:;"}
    return held(name, 1, limits={"nvidia.com/gpumem": mebibytes}, annotations=granted)


def kai(fraction):
    return [
        node(gpus=1),
        pod("gpu-reservation-acme", 1, "acme-1", namespace="runai-reservation", labels=GROUP),
        held("a", 0, labels=GROUP, annotations={"gpu-fraction": "0.7"}),
        pod(gpus=0, annotations={"gpu-fraction": fraction}),
    ]


CASES = {
    "full": ([node(), held("a", 3), held("b", 1), pod()], "no-free-gpu", "b", "all 4 are taken"),
    "scattered": (
        [node(), node("acme-2"), held("a", 1), held("b", 1), held("c", 2, "acme-2"), pod(gpus=4)],
        "fragmented",
        "c",
        "4 are free, but no node has more than 2; it would fit on acme-2 once acme/acme-c ends",
    ),
    "too large": ([node(), pod(gpus=8)], "too-large", "", "the largest node has only 4 in all"),
    "only a tainted node is large enough": (
        [node(), node("acme-2", 8, taints=TAINT), pod(gpus=8)],
        "taint",
        "",
        "acme-2",
    ),
    "the tainted node that is large enough is named": (
        [node(gpus=1, taints=TAINT), node("acme-2", taints=TAINT), held("a", 4, "acme-2"), pod(gpus=4)],
        "taint",
        "",
        "closed to it: acme-2 has",
    ),
    "tainted and too small": (
        [node(taints=TAINT), pod(limits={"cpu": 40})],
        "taint",
        "",
        "nor would it fit an empty one",
    ),
    "full, and never enough cpu": ([node(), held("a", 4), pod(limits={"cpu": 40})], "cpu-or-memory", "", "more than 8"),
    "its node has lost its plugin": (
        [
            node(),
            node("acme-2", 0, {GPU: "0"}, {"nvidia.com/gpu.present": "true", "pool": "acme"}),
            pod(spec={"nodeSelector": {"pool": "acme"}}),
        ],
        "selector",
        "",
        f"it matches acme-2, without {GPU}",
    ),
    "memory, by a hair": (
        [node(offers={"memory": "32767Mi"}), pod(limits={"memory": "32769Mi"})],
        "cpu-or-memory",
        "",
        "wants 32.01Gi memory; no node that it may use has more than 31.99Gi in all",
    ),
    "ending anyway": (
        [node(), held("a", 3, deletionTimestamp="2026-01-15T11:00:00Z"), held("b", 1), pod()],
        "no-free-gpu",
        "a",
        "would fit",
    ),
    "free elsewhere": (
        [node(), node("acme-2", taints=TAINT), held("a", 4), pod()],
        "no-free-gpu",
        "a",
        "acme-2 has the taint acme.com/team=acme:NoSchedule",
    ),
    "plugin down": (
        [node() | {"status": node(gpus=0)["status"] | {"capacity": {GPU: "4"}}}, pod()],
        "broken-node",
        "",
        "acme-1 would have room, but is broken: only 0 of 4",
    ),
    "taint": ([node(taints=TAINT), pod()], "taint", "", "acme.com/team=acme:NoSchedule"),
    "cordon": ([node(unschedulable=True), pod()], "taint", "", "acme-1 is cordoned"),
    "down": ([node(ready="Unknown"), pod()], "broken-node", "", "the node is not Ready"),
    "selector": (
        [node(labels={"pool": "acme-a"}, taints=TAINT), pod(spec={"nodeSelector": {"pool": "acme-b"}})],
        "selector",
        "",
        "pool=acme-b; the label's values are acme-a",
    ),
    "cpu": (
        [node(), held("a", 0, limits={"cpu": "6500m"}), held("b", 1), pod(limits={"cpu": 2})],
        "cpu-or-memory",
        "a",
        "wants 2 cpu; acme-1, which has the GPUs free, has 1.5 of 8 left",
    ),
    "gpus and memory": (
        [node(), held("a", 0, limits={"memory": "30Gi"}), held("b", 4), pod(limits={"memory": "8Gi"})],
        "no-free-gpu",
        "ba",
        "acme/acme-b and acme/acme-a end",
    ),
    "slots": (
        [node(offers={"pods": "2"}), held("a", 0, owner=("DaemonSet", "acme")), held("b", 0), pod()],
        "cpu-or-memory",
        "b",
        "limit of 2 pods",
    ),
    "mig": (
        [node(offers={"nvidia.com/mig-1g.10gb": "7"}), pod(gpus=0, limits={"nvidia.com/mig-1g.5gb": 1})],
        "no-such-resource",
        "",
        "the nearest is nvidia.com/mig-1g.10gb",
    ),
    "from zero": (
        [
            pod(),
            event(("Pod", "acme-wait"), "NotTriggerScaleUp", "acme is at its limit", "2026-01-15T11:30:00Z"),
            event(("Pod", "acme-wait"), "TriggeredScaleUp", "acme grows"),
        ],
        "no-such-resource",
        "",
        'the autoscaler says "NotTriggerScaleUp: acme is at its limit"',
    ),
    "anti-affinity": ([node(), pod(spec=APART, said=NO_MATCH)], "other", "", 'anti-affinity rules"; it has pod anti'),
    "volume": (
        [node(), held("a", 4), pod(said='0/2 nodes are available: persistentvolumeclaim "acme" not found')],
        "volume",
        "",
        "waits for a volume",
    ),
    "no scheduler": ([node(), pod(spec={"schedulerName": "acme"})], "other", "", "acme has said nothing"),
    "no scheduler, no room": (
        [node(), held("a", 4), pod(spec={"schedulerName": "acme"})],
        "no-free-gpu",
        "a",
        "; acme has said nothing",
    ),
    "nominated": (
        [node("acme-0"), node(), held("a", 4, "acme-0"), held("b", 4), pod(status={"nominatedNodeName": "acme-1"})],
        "no-free-gpu",
        "b",
        "nominated acme-1 for it",
    ),
    "gate": ([node(), pod(spec={"schedulingGates": [{"name": "acme.com/ok"}]})], "gated", "", "acme.com/ok"),
    "hami": ([HAMI, hami("a", 30000), pod(limits={"nvidia.com/gpumem": 20000})], "no-free-gpu", "a", "than 10000 left"),
    "hami may fit": ([HAMI, hami("a", 30000), pod(limits={"nvidia.com/gpumem": 9000})], "other", "", "chooses a card"),
    "kai": (kai("0.5"), "no-free-gpu", "a", "wants 50% of a card"),
    "kai may fit": (kai("0.3"), "other", "", "shared card"),
    "koordinator": (
        [
            node(gpus=0, offers={"koordinator.sh/gpu-core": "100"}),
            held("a", 0, limits={"koordinator.sh/gpu": 100}, annotations=ON_CARD_0),
            pod(gpus=0, limits={"koordinator.sh/gpu": 50}),
        ],
        "no-free-gpu",
        "a",
        "wants 50% of a card",
    ),
    "dra": (
        [
            dra.node(),
            dra.published([dra.card(0), dra.card(1)]),
            *dra.holding("acme-a", "gpu-0"),
            *dra.waiting("acme-wait", dra.request(count=2)),
        ],
        "no-free-gpu",
        "a",
        "wants 2 gpu.nvidia.com on one node; only 1 of 2 is free",
    ),
    "quota": (
        [node(), held("a", 2), quota(), controller(*SET, status=condition("ReplicaFailure", "True", api.REFUSED))],
        "quota",
        "a",
        "the quota acme-gpus allows 3, and 2 are in use",
    ),
    "quota, its event expired": ([node(), quota(1, 0), controller(*JOB)], "quota", "", "allows 1"),
    "quota, not seen": ([node(), controller(*JOB), event(JOB, "FailedCreate", api.REFUSED)], "quota", "", "limited"),
    "quota, of another kind": (
        [node(), event(("PyTorchJob", "acme"), "FailedCreatePod", api.REFUSED)],
        "quota",
        "",
        "acme-gpus",
    ),
    "quota, since raised": (
        [node(), quota(8), controller(*JOB), event(JOB, "FailedCreate", api.REFUSED)],
        "other",
        "",
        "has room now",
    ),
    "quota, of some pods": (
        [
            node(),
            held("a", 2),
            quota(scopes=["Terminating"]),
            controller(*JOB),
            event(JOB, "FailedCreate", api.REFUSED),
        ],
        "quota",
        "",
        "allows 3",
    ),
    "quota on limits, its event expired": (
        [node(), quota(4, 3, "limits.cpu"), controller(*JOB, spec={"template": BURSTING})],
        "quota",
        "",
        "has a limit of 2 cpu; the quota acme-gpus allows 4, and 3 are in use",
    ),
    "quota, perhaps of other pods": ([node(), quota(scopes=["Terminating"]), controller(*JOB)], "other", "", "scope"),
    "quota, twice": (
        [node(), held("a", 2), quota(), quota(1, 1, "pods") | ANOTHER, controller(*JOB)],
        "quota",
        "a",
        "it also exceeds pods of the quota acme-all",
    ),
    "quota, since deleted": (
        [node(), quota(9, 1, "pods") | ANOTHER, controller(*JOB), event(JOB, "FailedCreate", api.REFUSED)],
        "other",
        "",
        "is gone",
    ),
    "quota, of some of another kind's pods": (
        [
            node(),
            held("a", 2, owner=TORCH, creationTimestamp=NOON),
            quota(),
            event(TORCH, "FailedCreatePod", api.REFUSED, NOON),
        ],
        "quota",
        "",
        "allows 3",
    ),
    "refused": ([node(), controller(*JOB), event(JOB, "FailedCreate", "no acme account")], "other", "", "no acme"),
    "suspended": ([node(), SUSPENDED], "queued", "", "its 3 pods are not created"),
    "kueue": (
        [node(), SUSPENDED, workload(JOB, condition("QuotaReserved", "False", "acme needs 4 more"))],
        "queued",
        "",
        f'queue acme-queue for 8 {GPU}: "acme needs 4 more"',
    ),
    "kueue, of another kind": ([node(), workload(("RayJob", "acme"), {}, active=False)], "queued", "", "deactivated"),
    "kueue has admitted it": (
        [
            node(),
            pod(spec={"schedulingGates": [{"name": "acme.com/ok"}]}),
            workload(("Pod", "acme-wait"), condition("Admitted", "True")),
        ],
        "gated",
        "",
        "acme.com/ok",
    ),
    "volcano, no pod": (
        [node(), thing(api.VOLCANO, "PodGroup", "acme", {"minResources": {GPU: "8"}}, {"phase": "Pending"})],
        "queued",
        "",
        f"Volcano for 8 {GPU}",
    ),
    "gang": (
        [node(), node("acme-2"), node("acme-3"), held("a", 1), held("b", 2, "acme-2"), *gang(api.VOLCANO, 3, 4, {})],
        "no-free-gpu",
        "ab",
        "3 pods must start together, with 12 nvidia.com/gpu; the nodes that they may use have 9 free, and room for 1",
    ),
    "kai's queue": (
        [node(), *gang(api.KAI, 2, 1, {"schedulingConditions": [{"reasons": [{"reason": "OverLimit"}]}]})],
        "queued",
        "",
        "OverLimit",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_way_of_waiting_is_named(case):
    items, reason, blockers, words = CASES[case]
    facts = api.facts(*items)
    (row,) = why(facts)
    assert (row.reason, [each.pod for each in row.blockers]) == (reason, [f"acme-{each}" for each in blockers])
    assert words in row.message
    assert row.remedy
    redacted = redaction.redact(facts, pseudonyms.Pseudonyms(b"key"))
    assert b"acme" not in msgspec.json.encode(redacted)
    assert [(each.reason, len(each.blockers)) for each in why(redacted)] == [(reason, len(blockers))]


@pytest.mark.parametrize("typo", ["nvidia.com/gpus", "nvidia.com/GPU", "nvidia.com/gup", "nvida.com/gpu", "nvidia/gpu"])
def test_a_mistyped_resource_is_named(typo):
    (row,) = why(api.facts(node(), pod(gpus=0, limits={typo: 1})))
    assert (row.reason, row.remedy, typo in row.message) == ("no-such-resource", f"Ask for {GPU}.", True)


def under_many_keys(facts):
    return (why(redaction.redact(facts, pseudonyms.Pseudonyms(b"%d" % key))) for key in range(100))


@pytest.mark.parametrize("typo", ["nvidia.com/gup", "nvida.com/gpu", "nvidia.com/mgi-1g.10gb"])
def test_redaction_hides_no_pod_that_waits_for_a_mistyped_resource(typo):
    facts = api.facts(node(offers={"nvidia.com/mig-1g.10gb": "7"}), pod(gpus=0, limits={typo: 1}))
    for found in (why(facts), *under_many_keys(facts)):
        assert [row.reason for row in found] == ["no-such-resource"]


def test_pseudonyms_of_resources_are_not_taken_for_slips_of_each_other():
    waiting = pod(limits={"acme.com/licence": 1}), pod("no-gpu", 0, limits={"acme.com/licence": 1})
    facts = api.facts(node(offers={"acme.com/scratch": "1"}), *waiting)
    for found in (why(facts), *under_many_keys(facts)):
        assert [row.remedy for row in found] == ["Add a node that offers this resource, or check its device plugin."]


def test_what_does_not_wait_for_a_gpu_is_left_out():
    stale = [event(about, "FailedCreate", api.REFUSED) for about in (JOB, SET, ("Job", "acme-deleted"))]
    others = [
        pod("cpu", 0),
        pod("network", 0, limits={"nvidia.com/rdma": 1}),
        pod("pulling", 1, "acme-1", status={"phase": "Pending"}),
        controller(*JOB, status=condition("Complete", "True")),
        controller(*SET, status={"replicas": 1}),
        controller("Job", "no-gpu", 0, spec={"suspend": True}),
        controller("StatefulSet", "off", spec={"replicas": 0}),
        workload(("Job", "done"), condition("Finished", "True")),
    ]
    assert why(api.facts(node(), quota(0, 0), *stale, *others)) == []


def test_a_refusal_is_over_once_its_controller_has_made_a_pod():
    later = [held(kind, 1, owner=(kind, name), creationTimestamp=NOON) for kind, name in (TORCH, JOB)]
    refusals = event(TORCH, "FailedCreatePod", api.REFUSED), event(JOB, "FailedCreate", "no acme account")
    assert why(api.facts(node(), quota(), controller(*JOB, gpus=1), *later, *refusals)) == []


def test_room_that_a_preemption_makes_is_promised_to_no_other_pod():
    preemptor = pod("acme-first", 4, status={"nominatedNodeName": "acme-1"})
    first, other = why(api.facts(node(), held("a", 4, deletionTimestamp=NOON), preemptor, pod(gpus=4)))
    assert ([each.pod for each in first.blockers], other.blockers) == (["acme-a"], [])
    assert other.message.endswith("the room on acme-1 goes to a pod that preempts others")


def test_a_pod_that_kueue_has_admitted_waits_for_a_reason_of_its_own():
    owner, gate = ("StatefulSet", "db"), {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
    pods = pod("db-0", 4, owner=owner), pod("db-1", owner=owner, spec=gate)
    facts = api.facts(node(), held("a", 4), *pods, workload(("Pod", "db-1"), {}))
    assert [why(facts, name)[0].reason for name in ("pod/db-0", "pod/db-1")] == ["no-free-gpu", "queued"]
    assert why(facts)[0].message.endswith("not admitted yet; 1 more of its pods: no-free-gpu")


@pytest.mark.parametrize(
    ("items", "remedy"),
    [
        (
            [node(taints=[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]), pod()],
            "See kubectl describe node acme-1.",
        ),
        ([node(), pod(limits={"rdma/ib": 1})], "Add a node that offers this resource, or check its device plugin."),
    ],
)
def test_a_remedy_is_one_that_would_help(items, remedy):
    assert [row.remedy for row in why(api.facts(*items))] == [remedy]


def test_a_workload_has_one_row_and_answers_to_each_of_its_names():
    pods = [pod(f"chat-5d-{n}", 8, owner=("ReplicaSet", "chat-5d")) for n in range(2)]
    owner = controller("ReplicaSet", "chat-5d", 8, {"replicas": 2}, {"replicas": 3}, owner=("Deployment", "chat"))
    facts = api.facts(node(gpus=8), held("a", 8), quota(16, 16), owner, *pods, pod())
    for name in ("chat", "deploy/chat", "pod/chat-5d-1", "acme/chat-5d-0"):
        assert [(row.kind, row.name, row.pods, row.gpus) for row in why(facts, name)] == [("Deployment", "chat", 3, 24)]
    assert why(facts, "chat")[0].message.endswith("1 more of its pods: quota")
    assert why(facts, "job/chat") == []


def test_an_idle_holder_is_named_before_a_busy_one():
    facts = api.facts(node(), node("acme-2"), held("a", 4), held("b", 2, "acme-2"), held("c", 2, "acme-2"), pod(gpus=4))
    use = {("acme", "acme-a"): pod_use.Use("busy")} | {
        ("acme", f"acme-{n}"): pod_use.Use("idle", 1.5, 10) for n in "bc"
    }
    (unmeasured,), (measured,) = why(facts), why(facts, use=use)
    assert [(each.pod, each.idle) for each in unmeasured.blockers] == [("acme-a", None)]
    assert ([each.pod for each in measured.blockers], measured.idle_hourly_cost) == (["acme-b", "acme-c"], 3)
    assert measured.message.endswith("; acme/acme-b and acme/acme-c are idle")


def test_a_snapshot_without_the_pods_constraints_gives_no_reason():
    facts = api.facts(node(taints=TAINT), held("a", 4), pod())
    for each in facts.pods:
        each.needs = None
    assert [(row.reason, row.blockers) for row in why(facts)] == [("other", [])]


@pytest.mark.parametrize(
    ("waiter", "fit"),
    [
        (pod(gpus=8), 4),
        (pod(gpus=8, spec={"tolerations": [{"operator": "Exists"}]}), 6),
        (pod(gpus=8, limits={"cpu": 4}), 2),
        (pod(gpus=8, spec={"nodeSelector": {"pool": "none"}}), 0),
    ],
)
def test_the_largest_fit_of_capacity_follows_the_same_rule(waiter, fit):
    nodes = [node(), node("acme-2", 2), node("acme-3", 6, taints=TAINT)]
    whole = cluster.Cluster(api.facts(*nodes, held("a", 0, limits={"cpu": 7}), waiter))
    pending = demand.pending(whole, capacity.rows(whole), selection.Selection())
    assert [row.largest_fit for row in pending.demands] == [fit]


def test_a_quota_is_to_be_raised_for_every_missing_pod():
    (row,) = why(api.facts(node(), quota(0, 0), controller(*SET, gpus=1, spec={"replicas": 2})))
    assert f"requests.{GPU} to 2 for all 2 pods" in row.remedy


def test_a_remedy_says_that_ending_one_rank_stops_its_job():
    rank = held("a", 4, labels={"jobset.sigs.k8s.io/jobset-name": "acme-train"})
    (row,) = why(api.facts(node(), rank, pod()))
    assert row.remedy.startswith("End acme/acme-a (its end may stop all of JobSet acme-train), or")
