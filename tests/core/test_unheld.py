"""Which cards nobody holds, what they cost, and which pods keep their node up."""

import pytest

from kubectl_gpu_top.core.answers import prices, unheld
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.errors import Problem
from kubectl_gpu_top.core.facts import cluster, snapshot
from kubectl_gpu_top.render import waste as rendering
from tests.core import build
from tests.core.build import GPU, A, B, X, Y, card, holding, mig, node, pod, process, reading, report

T4 = {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.count": "2"}
TWO_CARDS = [card(), card(B, 1)]


def found(*arguments, **fields):
    whole = cluster.Cluster(build.facts(*arguments, **fields))
    return unheld.find(whole, join.view(whole), prices.Table())


def test_the_card_beside_a_held_one_is_priced_and_no_pod_is_blamed_for_the_node():
    [row] = found(report(TWO_CARDS, [], [holding("ml/a", A)]), [pod("ml/a", {GPU: "1"}), pod("shop/web")])
    assert (row.cards, row.hourly_cost, row.whole_node, row.kept_up_by) == (1, 6.88, False, [])


@pytest.mark.parametrize("reported", [None, report(TWO_CARDS)])
def test_only_pods_that_could_move_keep_an_empty_node_up(reported):
    pods = [
        pod("shop/web"),
        pod("shop/done", phase="Succeeded"),
        pod("system/logs", ownerReferences=build.owned_by("DaemonSet", "logs")),
        pod("system/proxy", annotations={"kubernetes.io/config.mirror": "abc"}),
    ]
    [row] = found(reported, pods, [node(labels=T4)])
    assert (row.cards, row.whole_node, row.kept_up_by) == (2, True, ["shop/web"])


@pytest.mark.parametrize(
    "use", [reading(A, process("dev/shell")), reading(A, process(None)), reading(A, busy=80, mib=9000)]
)
def test_a_card_that_is_used_without_a_grant_is_not_unheld(use):
    [row] = found(report(TWO_CARDS, [use]), [pod("dev/shell")])
    assert (row.cards, row.kept_up_by) == (1, [])


def test_cards_whose_holders_are_unknown_are_not_unheld():
    assert found(report(TWO_CARDS, holdings=None), [pod("ml/a", {GPU: "1"})]) == []
    assert found(snapshot.Probe(problem=Problem("it timed out"))) == []
    assert found(nodes=[node(ready="Unknown")]) == []


@pytest.mark.parametrize("reported", [None, report(TWO_CARDS)])
def test_a_cordoned_nodes_cards_are_unheld_and_it_says_so(reported):
    [row] = found(reported, nodes=[node(labels=T4, unschedulable=True)])
    assert (row.cards, row.why_closed) == (2, "node is cordoned")


def test_the_rest_of_a_sliced_card_is_unheld_except_for_a_slice_that_a_stranger_uses():
    devices, held = [card(partitioned=True), mig(X), mig(Y, gi=2)], [holding("ml/a", X)]
    pods = [pod("ml/a", {GPU: "1"}), pod("dev/shell")]
    assert [row.cards for row in found(report(devices, [], held), pods)] == [round(4 / 7, 4)]
    used = [reading(Y, process("dev/shell"))]
    assert [row.cards for row in found(report(devices, used, held), pods)] == [round(1 / 7, 4)]


@pytest.mark.parametrize(("replicas", "cards"), [(0, [2]), (2, [1.5]), (8, [])])
def test_the_api_alone_tells_the_unheld_part_of_shared_cards(replicas, cards):
    shared = node(offers={GPU: "8"}, labels=T4 | {"nvidia.com/gpu.replicas": "4"})
    rows = found(None, [pod(f"ml/p{number}", {GPU: "1"}) for number in range(replicas)], [shared])
    assert [(row.cards, row.hourly_cost) for row in rows] == [(each, pytest.approx(each * 0.526)) for each in cards]


def test_a_card_without_a_price_has_an_unknown_cost():
    rows = found(report([card(model="Mystery")]), nodes=[node(offers={GPU: "1"})])
    assert (rows[0].hourly_cost, rows[0].unpriced_cards) == (None, 1)
    assert "1 card, at an unknown cost" in rendering.unheld_lines(rows, "USD")[0]


def test_many_nodes_are_summed_up_in_a_few_lines():
    lines = rendering.unheld_lines(found(nodes=[node(f"n{number}", labels=T4) for number in range(50)]), "USD")
    assert (len(lines), "100 cards" in lines[0], "45 more nodes" in lines[-1]) == (7, True, True)
