"""The advice of `why`, followed on the real scheduler and controllers in situations that are drawn from seeds."""

import itertools
import random

import pytest

from tests.e2e import remedies, situations, steps
from tests.e2e.situations import WORK
from tests.lab import pods, stand_ins, waiting
from tests.lab.stand_ins import Pool

SEEDS = range(2)  # Where a remedy offers alternatives, each seed follows another.


@pytest.fixture
def planted(lab):
    """Yields each situation with its seed, by the name of its pool."""
    found = {}

    def plant(case):
        kind, seed = case
        name = f"{kind.__name__.replace('_', '-')}-{seed}"
        found[name] = kind(Pool(lab, name), random.Random(name)), seed

    with stand_ins.kept_ready(lab):
        waiting.in_parallel(plant, itertools.product(situations.ALL, SEEDS))
        yield found
    # The lab's reset leaves volumes and events, and a later test's dump would show a quota's refusals.
    lab.kubectl("delete", "pvc,pv", "--all", "--all-namespaces", "--wait=false")
    for name in found:
        lab.api.request("DELETE", f"/api/v1/namespaces/{name}/events?fieldSelector=reason%3DFailedCreate")


def test_following_a_remedy_starts_the_work_and_ends_no_pod_in_vain(lab, planted):
    def prove(row):
        situation, seed = planted[row["namespace"]]
        check_the_answer(situation, row)
        for blocker in row["blockers"]:
            check_that_it_waits_while_alive(situation, blocker["pod"], row)
        ways = remedies.ways(row)
        assert ways, f"the test can't follow this remedy: {row}"
        bystanders = names_of_strangers(situation) - {blocker["pod"] for blocker in row["blockers"]}
        ways[seed % len(ways)](situation)
        situation.pool.wait_for(lambda: has_started(situation), f"the work to start after {row['remedy']!r}")
        # A Job can't give up one chosen pod, and the remedy says so.
        assert bystanders <= names_of_strangers(situation) or '"suspend":true}}\' (it ends all' in row["remedy"], row

    rows = steps.document(lab, "why", "--kubeconfig", lab.kubeconfig_for("ada", ["gpu-top:viewers"]))["waiting"]
    assert sorted((row["namespace"], row["name"]) for row in rows) == [(name, WORK) for name in sorted(planted)]
    waiting.in_parallel(prove, rows)


def names_of_strangers(situation):
    return {pod["metadata"]["name"] for pod in situation.pool.pods() if pod["metadata"]["labels"]["app"] != WORK}


def check_the_answer(situation, row):
    own = {pod["metadata"]["name"] for pod in situation.pool.pods(WORK)}
    assert row["reason"] in situation.reasons, row
    assert bool(row["blockers"]) == situation.has_blockers, row
    assert not own & {blocker["pod"] for blocker in row["blockers"]}, row


def check_that_it_waits_while_alive(situation, survivor, row):
    """Copies the pool without the other blockers. The scheduler must still lack room for the waiting pods."""
    pool, ended = situation.pool, {blocker["pod"] for blocker in row["blockers"]} - {survivor}
    copy = Pool(pool.lab, f"{pool.name}-with-{survivor}")
    twins = {node: copy.add_node(gpus) for node, gpus in pool.nodes.items()}
    for pod in pool.pods():
        name, spec = pod["metadata"]["name"], pod["spec"]
        if "nodeName" in spec and name not in ended:
            template = copy.template("placed", 0, nodeName=twins[spec["nodeName"]])
            template["spec"]["containers"][0]["resources"] = spec["containers"][0]["resources"]
            copy.create("Pod", name, template)
            copy.report(name, pod["status"])
    for name in row["pending_pods"]:
        copy.create("Pod", name, copy.template(WORK, 0, containers=situation.template["spec"]["containers"]))

    def is_decided():
        return all(pods.is_running(pod) or "Insufficient" in situations.rejection(pod) for pod in copy.pods(WORK))

    copy.wait_for(is_decided, "the scheduler's verdict")
    assert not all(map(pods.is_running, copy.pods(WORK))), f"{survivor} need not end: {row}"


def has_started(situation):
    """Tells whether the work has pods, all have started, and none is of an earlier version."""
    version = situation.template["metadata"].get("annotations", {}).items()
    own = situation.pool.pods(WORK)
    are_current = all(version <= pod["metadata"].get("annotations", {}).items() for pod in own)
    return own and are_current and all(map(pods.is_running, own))
