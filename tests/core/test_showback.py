"""What each group holds, uses, wastes and owes now, and which workloads a slice would fit."""

import pytest

from kubectl_gpu_top.core.answers import mig_advice, names, prices, selection, showback, summaries, waste
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.render import showback as rendering
from tests.core import build
from tests.core.build import GPU, A, B, card, holding, pod, reading, report, window

H100, H100_HOURLY = "NVIDIA H100 80GB HBM3", 6.88
PODS = [pod("ml/a", {GPU: "1"}, labels={"team": "vision"}), pod("ml/b", {GPU: "1"})]
HELD = [holding("ml/a", A), holding("ml/b", B)]


def billed(facts, by="label:team", **chosen):
    whole = cluster.Cluster(facts)
    return showback.bill(whole, join.view(whole), selection.Selection(**chosen), by, waste.Rules(), prices.Table())


def two_cards(first, second, model=H100):
    cards = [card(), card(B, 1, model)]
    return build.facts(build.steady(report(cards, [reading(A, busy=first), reading(B, busy=second)], HELD)), PODS)


def figures(group):
    return group.gpus_held, group.gpus_used, group.gpus_wasted, group.hourly_cost, group.wasted_hourly_cost


def test_unlabelled_pods_get_a_row():
    assert {group.name: figures(group) for group in billed(two_cards(50, 0)).groups} == {
        "vision": (1, 0.5, 0, H100_HOURLY, 0),
        "<none>": (1, 0, 1, H100_HOURLY, H100_HOURLY),
    }


def test_one_reading_bills_what_is_held_and_no_waste():
    bill = billed(build.facts(report([card()], [reading(A)], HELD[:1]), PODS[:1]))
    assert (figures(bill.total), bill.total.gpus_unmeasured) == ((1, 0, None, H100_HOURLY, None), 1)


def test_what_was_not_measured_or_priced_is_unknown():
    bill = billed(two_cards(None, 0, "Mystery"))
    assert [figures(group) for group in bill.groups] == [(1, None, None, H100_HOURLY, None), (1, 0, 1, None, None)]
    assert (bill.total.gpus_unmeasured, bill.total.gpus_unpriced) == (1, 1)


def test_a_card_that_works_does_not_make_an_unpriced_idle_one_cost_nothing():
    assert figures(billed(two_cards(50, 0, "Mystery")).total) == (2, 0.5, 1, H100_HOURLY, None)


@pytest.mark.parametrize("by", ["namespace", "workload", "label:team"])
def test_the_demos_groups_add_up_to_its_pods_and_its_waste(by):
    whole = cluster.Cluster(snapshots.demo())
    view, bill = join.view(whole), billed(whole.snapshot, by)
    pods = summaries.pods(whole, view)
    wasted = waste.total("", waste.find(whole, view, selection.Selection(), waste.Rules(), prices.Table()))
    assert [sum(each or 0 for each in column) for column in zip(*map(figures, bill.groups), strict=True)] == (
        pytest.approx(figures(bill.total), abs=1e-3)
    )
    assert sum(group.pods for group in bill.groups) == len(pods)
    assert bill.total.gpus_held == pytest.approx(sum(each.card_fraction for each in pods), abs=1e-3)
    used = sum((each.utilization_percent or 0) * len(each.devices) for each in pods) / 100
    assert bill.total.gpus_used == pytest.approx(used - 3, abs=1e-3)  # Three cards only spin.
    assert (bill.total.gpus_wasted, bill.total.wasted_monthly_cost) == (wasted.cards, wasted.monthly_cost)


@pytest.mark.parametrize(
    ("model", "mib", "percent", "used_mib", "profile"),
    [
        (H100, 81559, 10, 4000, "1g.10gb"),
        (H100, 81559, 14, 4000, "2g.20gb"),
        (H100, 81559, 10, 9500, "2g.20gb"),
        (H100, 81559, 45, 4000, "4g.40gb"),
        (H100, 81559, 50, 4000, None),
        (H100, 81559, 10, 39000, None),
        (H100, None, 10, 4000, None),
        ("NVIDIA H100 NVL", 95830, 10, 4000, "1g.12gb"),
        ("NVIDIA A100-SXM4-40GB", 40960, 10, 4000, "2g.10gb"),
        ("NVIDIA A30", 24576, 19, 4000, "1g.6gb"),
        ("NVIDIA H200", 143771, 10, 4000, "1g.18gb"),
        ("NVIDIA B200", 183359, 10, 4000, "1g.23gb"),
        ("GRID A100-40C", 40960, 10, 1000, None),
        ("NVIDIA A10", 24576, 10, 1000, None),
    ],
)
def test_the_smallest_slice_leaves_headroom(model, mib, percent, used_mib, profile):
    assert mig_advice.smallest(model, mib and mib << 20, percent, used_mib << 20) == profile


def watched(*samples, seconds=150, ids=(A,)):
    reports = (
        report([card(), card(B, 1)], [reading(each, busy=busy, mib=mib) for each in ids], [holding("ml/a", *ids)])
        for busy, mib in samples
    )
    return build.facts(window(*reports, seconds=seconds), [pod("ml/a", {GPU: str(len(ids))})])


SMALL = [(10, 4000)] * 3


@pytest.mark.parametrize(
    ("facts", "profiles"),
    [
        pytest.param(watched(*SMALL), ["1g.10gb"], id="small"),
        pytest.param(watched((10, 4000), (10, 20000), *SMALL), ["3g.40gb"], id="the peak decides"),
        pytest.param(watched(*SMALL, seconds=5), [], id="a glance has no peak"),
        pytest.param(watched((10, 4000)), [], id="nor has one reading"),
        pytest.param(watched(*SMALL, (None, 4000)), [], id="readings failed"),
        pytest.param(watched(*[(0, 4000)] * 3), [], id="idle"),
        pytest.param(watched(*SMALL, ids=(A, B)), [], id="two cards"),
    ],
)
def test_a_slice_is_offered_only_on_evidence(facts, profiles):
    assert [fit.profile for fit in mig_advice.proven(billed(facts).fits)] == profiles


def test_a_saving_is_the_rest_of_the_card_and_only_of_chosen_pods():
    assert [fit.saving for fit in billed(watched(*SMALL)).fits] == [pytest.approx(H100_HOURLY * 720 * 6 / 7)]
    assert billed(watched(*SMALL), namespace="other").fits == []


def test_a_glance_names_a_small_workload_but_no_slice_and_a_window_names_both():
    def footer(facts):
        return "\n".join(rendering.build(billed(facts), [], "label:team", "USD").footer)

    assert "May fit a MIG slice: ml/Pod/a. To be sure of the peak, use --duration 5m" in footer(watched((10, 4000)))
    assert "1g.10gb" not in footer(watched((10, 4000)))
    assert "fit a 1g.10gb MIG slice of its H100 80GB HBM3 and save $4,246 a month" in footer(watched(*SMALL))


def test_a_named_pod_that_only_the_kubelet_lists_is_billed_and_judged():
    facts = two_cards(50, 0)
    facts.pods = []
    named = (names.parse("b", "Pod"),)
    assert figures(billed(facts, "namespace", pods=named).total) == (1, 0, 1, H100_HOURLY, H100_HOURLY)
    whole = cluster.Cluster(facts)
    rows = waste.find(whole, join.view(whole), selection.Selection(pods=named), waste.Rules(), prices.Table())
    assert [row.pod for row in rows] == ["b"]
