"""Work that no node could ever hold is told so, and work that may yet start is not."""

import msgspec
import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.sim import dra
from tests.why import api
from tests.why.api import GPU, controller, event, gang, node, pod, quota, why, workload

WONT_HELP, MIG, JOB = "waiting won't help", "nvidia.com/mig-1g.10gb", ("Job", "acme-job")
GATE = {"schedulingGates": [{"name": "acme.com/gate"}]}
TAINT = [{"key": "acme.com/team", "effect": "NoSchedule"}]
IN_POOL = {"nodeSelector": {"pool": "acme"}}
HAMI = node(gpus=10, annotations={"hami.io/node-nvidia-register": "GPU-a,10,40000,100,NVIDIA-A100,0,true:"})
TWO_CARDS = [dra.node(), dra.published([dra.card(0), dra.card(1)])]
EIGHT_LABELLED = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.count": "8"}
JUST_NOW = "2026-01-15T12:00:00Z"
HOLDER = pod("acme-holder", 4, "acme-1")


def withholding(capacity, allocatable):
    found = node("acme-2", capacity)
    found["status"]["allocatable"] = found["status"]["allocatable"] | {GPU: str(allocatable)}
    return found


def in_one_namespace(*items):
    gap = snapshot.Gap("pods", errors.Problem("pods is forbidden", ""), listed_namespaces=["acme"])
    return msgspec.structs.replace(api.facts(*items), gaps=[gap])


TOO_LARGE = {
    "a pod": [node(), node("acme-2"), pod(gpus=5)],
    "behind a taint": [node(taints=TAINT), pod(gpus=5)],
    "gated": [node(), pod(gpus=5, spec=GATE)],
    "suspended": [node(), controller(*JOB, 5, spec={"suspend": True})],
    "over its quota": [node(), quota(), controller(*JOB, 5)],
    "known only to its queue": [node(gpus=2), workload(("RayJob", "acme-ray"), {})],
    "a node was promised long ago": [
        node(),
        pod(gpus=5, creationTimestamp=JUST_NOW),
        event(("Pod", "acme-wait"), "TriggeredScaleUp", "", at="2020-01-01T00:00:00Z"),
    ],
    "the largest of a queued job's pods": [
        node(gpus=8),
        workload(
            ("RayJob", "acme-ray"),
            {},
            podSets=[{"count": 3, "template": api.template(0)}, {"count": 1, "template": api.template(9)}],
        ),
    ],
    "slices": [node(gpus=0, offers={MIG: "7"}), pod(gpus=0, limits={MIG: 8})],
    "shares of more cards than there are": [HAMI, pod(gpus=2)],
    "more memory than a card has": [HAMI, pod(limits={"nvidia.com/gpumem": 50000})],
    "a claim": [*TWO_CARDS, *dra.waiting("acme-a", dra.request(count=3))],
    "every alternative of a claim": [*TWO_CARDS, *dra.waiting("acme-a", dra.request(count=4), dra.request(count=3))],
}
LASTING = {
    "selector": ([node(), pod(spec=IN_POOL)], "selector"),
    "taint": ([node(taints=TAINT), pod()], "taint"),
    "resource": ([node(), pod(gpus=0, limits={MIG: 1})], "no-such-resource"),
    "cpu": ([node(), pod(limits={"cpu": 40})], "cpu-or-memory"),
    "its pool is too small": (
        [node(labels={"pool": "acme"}), node("acme-2", 8), pod(gpus=8, spec=IN_POOL)],
        "no-free-gpu",
    ),
    "gang": ([node(), HOLDER, *gang(api.VOLCANO, 3, 2, {"phase": "Inqueue"})], "no-free-gpu"),
    "gang that leaves gaps": (
        [node(gpus=5), node("acme-2", 5), *gang(api.VOLCANO, 3, 3, {"phase": "Inqueue"})],
        "fragmented",
    ),
    "queued for more than the cluster has": ([node(), workload(JOB, {})], "queued"),
}
MAY_START = {
    "taken": [node(), HOLDER, pod()],
    "cordoned": [node(unschedulable=True), pod()],
    "not ready": [node(ready="False"), pod()],
    "a gang that fits empty nodes": [node(), HOLDER, *gang(api.VOLCANO, 2, 2, {"phase": "Inqueue"})],
    "an unhealthy card": [node(), withholding(8, 7), pod(gpus=8)],
    "an unhealthy card, and gated": [node(), withholding(8, 7), pod(gpus=8, spec=GATE)],
    "a missing card": [node(gpus=7, labels=EIGHT_LABELLED), pod(gpus=8)],
    "a node without its plugin": [node(), node("acme-2", 0, labels=EIGHT_LABELLED), pod(gpus=8, spec=GATE)],
    "a smaller alternative": [
        *TWO_CARDS,
        *dra.holding("acme-holder", "gpu-0"),
        *dra.waiting("acme-a", dra.request(count=3), dra.request(count=2)),
    ],
    "Kueue is ordering a node": [
        node(gpus=2),
        workload(
            JOB, api.condition("QuotaReserved", "True") | {"admissionChecks": [{"name": "acme", "state": "Pending"}]}
        ),
    ],
    "a node is coming": [
        node(),
        pod(gpus=8),
        event(("Pod", "acme-wait"), "TriggeredScaleUp", "pod triggered scale-up: [{acme 0->1 (max: 2)}]", at=JUST_NOW),
    ],
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_work_that_wants_more_gpus_than_any_node_has_is_too_large(case):
    facts = api.facts(*TOO_LARGE[case])
    for view in (facts, in_one_namespace(*TOO_LARGE[case]), redaction.redact(facts, pseudonyms.Pseudonyms(b"key"))):
        (row,) = why(view)
        assert (row.reason, row.blockers) == ("too-large", [])
        assert row.message.count(WONT_HELP) == 1


@pytest.mark.parametrize("case", LASTING)
def test_another_lasting_obstacle_keeps_its_reason_and_says_that_waiting_wont_help(case):
    items, reason = LASTING[case]
    (row,) = why(api.facts(*items))
    assert (row.reason, row.blockers, row.message.count(WONT_HELP)) == (reason, [], 1)


@pytest.mark.parametrize("case", ["selector", "taint", "resource", "cpu", "its pool is too small"])
def test_a_lasting_obstacle_is_found_without_the_pods_of_other_namespaces(case):
    items, reason = LASTING[case]
    (row,) = why(in_one_namespace(*items))
    assert (row.reason, row.message.count(WONT_HELP)) == (reason, 1)


@pytest.mark.parametrize("case", MAY_START)
def test_work_that_may_yet_start_is_not_called_hopeless(case):
    (row,) = why(api.facts(*MAY_START[case]))
    assert row.reason != "too-large"
    assert WONT_HELP not in row.message


def test_nothing_is_too_large_where_only_some_nodes_were_read():
    (row,) = why(msgspec.structs.replace(api.facts(node(), pod(gpus=8)), node_scope="--node acme-1"))
    assert row.reason == "other"
    assert WONT_HELP not in row.message


def test_the_remedy_names_a_size_that_the_pods_own_nodes_have():
    (row,) = why(api.facts(node(labels={"pool": "acme"}), node("acme-2", 8), pod(gpus=16, spec=IN_POOL)))
    assert row.remedy == "Ask for at most 4 in each pod, or add a larger node."


def test_a_worker_that_is_too_large_leads_its_job_and_a_named_sibling_keeps_its_own_reason():
    facts = api.facts(node(), HOLDER, pod("acme-a", owner=JOB), pod("acme-b", 8, owner=JOB))
    assert [why(facts, name)[0].reason for name in (None, "pod/acme-a")] == ["too-large", "no-free-gpu"]


def test_a_node_that_doesnt_say_how_much_memory_it_has_is_not_too_small():
    silent = node()
    for amounts in ("capacity", "allocatable"):
        silent["status"][amounts].pop("memory", None)
    (row,) = why(api.facts(silent, HOLDER, pod(limits={"memory": "64Gi"})))
    assert (row.reason, WONT_HELP in row.message) == ("no-free-gpu", False)
