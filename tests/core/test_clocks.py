"""A node's clock stamps its samples and its pods' statuses, and may be off by any amount."""

import copy
from datetime import timedelta

import pytest

from kubectl_gpu_top.core.answers import audit, summaries
from kubectl_gpu_top.core.attribution import stale_pods
from kubectl_gpu_top.core.facts import cluster
from tests.core import build
from tests.core.build import GPU, A, B, card, holding, process, reading, report

OFFSETS = [-3 * 86400, -900, -7, 7, 900, 3 * 86400]
PULLING = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]}


def pod(key, created, status=None, **fields):
    return build.pod(
        key, {GPU: "1"}, created=created, status={"startTime": build.at(created)} | (status or {}), **fields
    )


def ended(key, created, finished):
    statuses = [{"name": "main", "state": {"terminated": {"finishedAt": build.at(finished)}}}]
    return pod(key, created, {"containerStatuses": statuses}, phase="Succeeded")


def sample(*holdings, readings=None):
    return report([card(A), card(B, 1)], readings, holdings)


def recreated(created):
    return stale_pods.merge_pods([pod("ml/a", -500, uid="old")], [pod("ml/a", created, uid="new")], {"node-1"})


def scenes():
    """Each with the UID of card A's holder."""
    held = holding("ml/a", A)
    busy = [reading(A, process("ml/a", busy=90, uid="old"), busy=90)]
    return {
        "young": (build.facts(sample(held), [pod("ml/a", -180)]), "uid-ml/a"),
        "just started": (build.facts(sample(held), [pod("ml/a", -1)]), "uid-ml/a"),
        "pulling": (build.facts(sample(held), [pod("ml/a", -180, PULLING, phase="Pending")]), "uid-ml/a"),
        "no kubelet": (build.facts(report([card(A), card(B, 1)], holdings=None), [pod("ml/a", -180)]), None),
        "long finished": (build.facts(sample(), [ended("ml/a", -500, -60)]), None),
        "finished since": (build.facts(sample(held), [ended("ml/a", -500, 4)]), "uid-ml/a"),
        "started since": (build.facts(sample(), [pod("ml/a", 5)]), None),
        "replaced before": (build.facts(sample(held), recreated(-4)), "new"),
        "replaced since": (build.facts(sample(held), recreated(4)), "old"),
        "replaced in a live view": (build.facts(sample(held, readings=busy), [pod("ml/a", 4, uid="new")]), None),
        "replaced in a window": (
            build.facts(build.window(*(sample(held) for _ in range(6))), recreated(-12)),
            "new",
        ),
    }


def skewed(facts, seconds, statuses=True):
    facts = copy.deepcopy(facts)
    for each in (*facts.probes["node-1"].earlier, facts.probes["node-1"].report.sample):
        each.taken_at += seconds
    for each in facts.pods if statuses else ():
        each.status.start_time += timedelta(seconds=seconds)
        for end in filter(None, (status.state.terminated for status in each.statuses)):
            end.finished_at += timedelta(seconds=seconds)
    return facts


def answers(facts):
    whole = cluster.Cluster(facts)
    result = audit.run(whole)
    result.jobs, result.holdings = [], []  # They hold the pods themselves, with the times that were moved.
    return result, summaries.pods(whole, result.view), stale_pods.nodes_out_of_step(whole)


@pytest.mark.parametrize("name", scenes())
def test_a_clock_that_is_off_changes_no_answer(name):
    facts, uid = scenes()[name]
    right = answers(facts)
    assert next((grant.pod_uid for grant in right[0].view.gpus[0].grants), None) == uid
    assert [answers(skewed(facts, seconds)) for seconds in OFFSETS] == [right] * len(OFFSETS)


@pytest.mark.parametrize("name", ["young", "just started", "pulling", "no kubelet", "long finished"])
def test_nor_does_a_clock_that_was_set_after_the_pods_had_started(name):
    facts, _ = scenes()[name]
    assert [answers(skewed(facts, seconds, statuses=False)) for seconds in OFFSETS] == [answers(facts)] * len(OFFSETS)


@pytest.mark.parametrize("seconds", OFFSETS)
def test_in_a_window_a_pod_answers_only_for_its_own_time(seconds):
    [row] = answers(skewed(scenes()["replaced in a window"][0], seconds))[0].waste
    assert (row.pod_uid, row.window_seconds) == ("new", 10)
