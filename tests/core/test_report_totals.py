"""A report's totals add up to the cluster's cost and agree with the other commands, and no cost is in two items."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpu_top.core.answers import showback, summaries, unheld, waste
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import build, training
from tests.core.clusters import clusters
from tests.core.mixed_nodes import sites
from tests.core.reported import ONE_AN_HOUR, report
from tests.core.training import IDLE, SPIN, WORK
from tests.fuzz.seeded import seeded_with

seeded = seeded_with(examples_in_ci=120)
DOINGS = [SPIN, SPIN, WORK, IDLE, IDLE.but(state="stopped"), SPIN.but(lost=True), WORK.but(reasons=("hw_thermal",))]


def watched(facts):
    facts.probes = {name: build.steady(probe.report) if probe.report else probe for name, probe in facts.probes.items()}
    return facts


snapshots = st.one_of(
    clusters(),
    clusters().map(watched),
    sites().map(lambda site: site.snapshot()),
    st.lists(st.sampled_from(DOINGS), min_size=2, max_size=8).map(training.job),
)


def about(cost):
    return pytest.approx(cost or 0, abs=0.01)


@seeded
@given(snapshots)
def test_the_totals_are_those_of_waste_showback_and_nodes(facts):
    cluster, everything, rules = Cluster(facts), Selection(), waste.Rules()
    view, totals = join.view(cluster), report(facts).totals
    bill = showback.bill(cluster, view, everything, "namespace", rules, ONE_AN_HOUR).total
    wasted = waste.total("", waste.find(cluster, view, everything, rules, ONE_AN_HOUR))

    assert totals.working + totals.wasted + totals.unheld + totals.unknown == about(totals.total)
    assert totals.total == about(sum(node.gpus for node in summaries.nodes(cluster, view)))
    assert totals.wasted == about(wasted.hourly_cost)
    assert totals.wasted == about(bill.wasted_hourly_cost)
    assert totals.working + totals.wasted + unmeasured_cards(cluster, view) == about(bill.hourly_cost)
    assert totals.unheld == about(sum(row.hourly_cost for row in unheld.find(cluster, view, ONE_AN_HOUR)))


def unmeasured_cards(cluster, view):
    rows = waste.find(cluster, view, Selection(), waste.Rules(), ONE_AN_HOUR)
    return sum(row.card_fraction or 0 for row in rows if row.reason == "unmeasured")


@seeded
@given(snapshots)
def test_no_cost_is_in_two_items_and_none_that_is_lost_is_in_no_item(facts):
    result = report(facts)
    cost = Counter()
    for item in result.items:
        cost[item.category] += item.hourly_cost or 0
        assert (item.hourly_cost or 0) <= (item.gpus or 0) + 0.01
    assert cost.total() <= result.totals.total + 0.01
    assert cost["waste"] - 0.01 <= result.totals.wasted <= cost["waste"] + cost["stalled"] + 0.01
    assert cost["unheld"] - 0.01 <= result.totals.unheld <= cost["unheld"] + cost["fault"] + 0.01
    assert len({item.identity for item in result.items}) == len(result.items)


@seeded
@given(clusters().map(watched))
def test_the_cards_of_a_node_whose_probe_failed_are_unknown(facts):
    for name, probe in facts.probes.items():
        if probe.report is None:
            result = report(facts, node=(name,))
            assert result.totals.unknown == result.totals.total > 0
            assert any(name in problem.reason for problem in result.unseen)


@seeded
@given(clusters().map(watched))
def test_the_totals_of_nodes_and_of_namespaces_add_up_to_the_clusters(facts):
    whole = report(facts).totals
    by_node = [report(facts, node=(node.metadata.name,)).totals for node in facts.nodes]
    by_namespace = [report(facts, namespace=namespace).totals for namespace in ("ml", "web")]
    assert sum(part.total for part in by_node) == about(whole.total)
    for parts in (by_node, by_namespace):
        assert sum(part.wasted for part in parts) == about(whole.wasted)
        assert sum(part.working for part in parts) == about(whole.working)


@seeded
@given(snapshots)
def test_items_and_totals_survive_redaction(facts):
    def figures(result):
        items = Counter((item.category, item.severity, item.gpus, item.hourly_cost) for item in result.items)
        return items, result.totals, bool(result.unseen)

    assert figures(report(redaction.redact(facts, pseudonyms.Pseudonyms(b"key")))) == figures(report(facts))
