"""Where a pod would fit: the rule that `why`, `capacity` and `describe node` share."""

import random

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.placement import node_counts, obstacles, placer
from kubectl_gpu_top.core.facts import cluster, snapshot
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import build
from tests.core.build import GPU, container, pod
from tests.sim import dra
from tests.why import api

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MINE = {"key": "team", "value": "a", "effect": "NoSchedule"}


def node(name="node-1", gpus=8, offers=None, **fields):
    return build.node(name, {GPU: str(gpus), "cpu": "16", "memory": "64Gi"} | (offers or {}), **fields)


def waiting(key="ml/wait", gpus=1, limits=None, spec=None, **fields):
    return pod(key, {GPU: str(gpus)} if limits is None else limits, None, "Pending", spec=spec, **fields)


def affinity(*terms):
    listed = [{"matchExpressions": [{"key": k, "operator": o, "values": v} for k, o, *v in each]} for each in terms]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": listed}}}}


def room_of(nodes, pods=(), without=(), **fields):
    return placer.Placer(cluster.Cluster(build.facts(pods=pods, nodes=nodes, **fields)), without)


def verdict(facts, judged, without=()):
    left = placer.Placer(cluster.Cluster(facts), without)
    fit = left.fit(judged)
    return fit.fits, left.node_names(fit.nodes)


def test_node_counts_agree_with_a_plain_list():
    dice = random.Random(1)
    numbers = [dice.choice((0, 1, 8, dice.randrange(1 << 40))) for _ in range(70)]
    found = node_counts.NodeCounts.from_mapping(dict(enumerate(numbers)))
    for _ in range(200):
        place, change = dice.randrange(70), dice.choice((-9, 3, 1 << 41))
        found, numbers[place] = found.plus(place, change), max(0, numbers[place] + change)
        some, bound = sorted(dice.sample(range(70), 20)), dice.choice(numbers) + dice.choice((0, 1))
        among = node_counts.node_set(some)
        assert list(node_counts.indexes(found.at_least(bound, among))) == [p for p in some if numbers[p] >= bound]
        assert (found.sum(among), found.largest(among)) == (
            sum(numbers[p] for p in some),
            max(numbers[p] for p in some),
        )


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, "ab"),
        ({"nodeSelector": {"zone": "x"}}, "a"),
        ({"tolerations": [{"key": "team", "value": "a"}]}, "abc"),
        ({"tolerations": [{"key": "team", "value": "b"}]}, "ab"),
        ({"tolerations": [{"key": "team", "operator": "Exists", "effect": "NoExecute"}]}, "ab"),
        ({"tolerations": [{"key": "team", "operator": "Exists"}, {"key": "more", "operator": "Exists"}]}, "abcd"),
        ({"tolerations": [{"operator": "Exists"}]}, "abcde"),
        (affinity([("zone", "NotIn", "x")]), "b"),
        (affinity([("zone", "DoesNotExist")], [("zone", "In", "x", "y")]), "ab"),
        (affinity([("zone", "Exists"), ("zone", "In", "y")]), ""),
        (affinity([("nvidia.com/gpu.count", "Gt", "4")]), "b"),
        (affinity([("nvidia.com/gpu.count", "Lt", "8")]), ""),
        (affinity([]), ""),
    ],
)
def test_selectors_affinity_and_tolerations_choose_the_nodes_also_when_redacted(spec, expected):
    nodes = [
        node("a", labels={"zone": "x"}, taints=[{"key": "soft", "effect": "PreferNoSchedule"}]),
        node("b", labels={"nvidia.com/gpu.count": "8"}),
        node("c", taints=[MINE]),
        node("d", taints=[MINE, {"key": "more", "effect": "NoExecute"}]),
        node("e", unschedulable=True),
    ]
    facts, names = build.facts(pods=[waiting(spec=spec)], nodes=nodes), pseudonyms.Pseudonyms(b"key")
    assert verdict(facts, facts.pods[0]) == (bool(expected), list(expected))
    redacted = redaction.redact(facts, names)
    assert set(verdict(redacted, redacted.pods[0])[1]) == set(map(names.node, expected))


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({}, 2500),
        ({"initContainers": [container("i", {"cpu": "4"})]}, 4000),
        (
            {"initContainers": [container("s", {"cpu": "1"}, restartPolicy="Always"), container("i", {"cpu": "4"})]},
            5000,
        ),
        ({"overhead": {"cpu": "250m"}}, 2750),
        ({"resources": {"requests": {"cpu": "6"}}, "overhead": {"cpu": "0.25"}}, 6250),
    ],
)
def test_cpu_is_added_up_as_the_scheduler_does(spec, millicores):
    others = [pod("sys/agent", {"cpu": "2500m"}, spec=spec), pod("sys/done", {"cpu": "9"}, phase="Succeeded")]
    left = room_of([node()], others)
    assert left.fit(waiting(limits={GPU: "1", "cpu": f"{16000 - millicores}m"})).fits is True
    too_large = left.fit(waiting(limits={GPU: "1", "cpu": f"{16001 - millicores}m"}))
    assert (too_large.fits, obstacles.explain(left, too_large.candidates).reason) == (False, "cpu-or-memory")


def test_pods_placed_one_after_another_do_not_count_the_same_card():
    running = [pod(f"ml/{name}", {GPU: "2"}) for name in "abc"]
    left = room_of([node(), node("node-2", 3), node("node-3", 2)], running, without=["node-1"])
    trial = left.fork()
    placed = [trial.place(each) for each in running]
    assert [(each.fits, left.node_names(each.nodes)) for each in placed] == [
        (True, ["node-3"]),
        (True, ["node-2"]),
        (False, []),
    ]
    assert (
        obstacles.explain(trial, placed[2].candidates).message
        == "wants 2 nvidia.com/gpu on one node; only 1 of 5 is free"
    )
    assert left.node_names(left.fit(running[2]).nodes) == ["node-2", "node-3"]


def test_pods_that_hold_dra_devices_are_placed_by_what_they_claimed():
    holders = [*dra.holding("a", "gpu-0"), *dra.holding("b", "gpu-1")]
    cards = [dra.published([dra.card(0), dra.card(1)]), dra.published([dra.card(2)], node="spare")]
    facts = api.facts(dra.node(), dra.node("spare"), *cards, *holders)
    left = placer.Placer(cluster.Cluster(facts), without=[dra.NODE])
    assert [(each.fits, left.node_names(each.nodes)) for each in map(left.place, facts.pods)] == [
        (True, ["spare"]),
        (False, []),
    ]


def test_what_was_not_read_or_is_not_judged_makes_a_fit_unknown():
    old, volume = pod("ml/old", {GPU: "1"}), {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}
    old.needs = None
    partly = [snapshot.Gap("pods", errors.Problem("forbidden"), ["ml"])]
    fits = [
        room_of([node()]).fit(old),
        room_of([node()], [old]).fit(waiting(limits={GPU: "1", "cpu": "1"})),
        room_of([node()]).fit(waiting(spec=volume)),
        room_of([node()]).fit(pod("ml/web", {"cpu": "1"})),
        room_of([node()], gaps=partly).fit(waiting()),
        room_of([node()], node_scope="--node node-1").fit(waiting(gpus=9)),
        room_of([node()], [waiting("ml/first", status={"nominatedNodeName": "node-1"})]).fit(waiting()),
    ]
    assert [(each.fits, bool(each.why_unknown)) for each in fits] == [(None, True)] * len(fits)


@pytest.mark.parametrize(
    ("namespace", "term", "without", "nodes"),
    [
        ("acme", {}, [], ["acme-2"]),
        ("acme", {}, ["acme-2"], None),
        ("acme", {}, ["acme-1"], None),  # the drain moves it too
        ("acme", {"topologyKey": "topology.kubernetes.io/zone"}, [], None),
        ("other", {}, [], ["acme-1", "acme-2"]),
        ("other", {"namespaceSelector": {}}, [], ["acme-2"]),
    ],
)
def test_a_running_pods_anti_affinity_puts_the_nodes_in_its_reach_in_doubt(namespace, term, without, nodes):
    apart = {"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "kubernetes.io/hostname"} | term]}}}
    loner = api.pod("loner", 0, "acme-1", spec=apart, namespace=namespace)
    facts = api.facts(api.node(), api.node("acme-2"), loner, api.pod())
    fits, names = verdict(facts, next(p for p in facts.pods if not p.spec.node_name), without)
    assert (fits, names if fits else None) == (True if nodes else None, nodes)
