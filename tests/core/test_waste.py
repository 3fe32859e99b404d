"""What is called waste, whose it is, and what it costs."""

from datetime import timedelta

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import pod_use, prices, selection, waste
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.attribution import join, stale_pods
from kubectl_gpu_top.core.facts import cluster
from tests.core import build
from tests.core.build import GPU, A, X, card, holding, mig, pod, process, reading, report, steady, window

OWNER, OWNED = pod("ml/a", {GPU: "1"}, labels={"team": "vision"}), [holding("ml/a", A)]
H100_HOURLY = 6.88


def found(probe, pods=(OWNER,), table=None, **fields):
    whole = cluster.Cluster(build.facts(probe, pods, **fields))
    return waste.find(whole, join.view(whole), selection.Selection(), waste.Rules(), table or prices.Table())


def sampled(*percents, **fields):
    return window(*(report([card()], [reading(A, busy=each, **fields)], OWNED) for each in percents))


@pytest.mark.parametrize(
    ("percents", "fields", "reasons"),
    [
        ((0, 0, 0), {}, ["idle"]),
        ((0, 2, 4), {"mib": 40000}, ["compute-idle"]),
        ((0, 0, 0, 30), {}, []),
        ((100, 0, 0), {}, ["idle"]),  # the first reading is of the time before the window
        ((0, 0, 0), {"encoder_percent": 60}, []),
        ((None, None, None), {}, ["unmeasured"]),
        ((0, 0, None, None, None), {}, ["unmeasured"]),
    ],
)
def test_the_verdict_follows_the_windows_mean(percents, fields, reasons):
    assert [row.reason for row in found(sampled(*percents, **fields))] == reasons


@pytest.mark.parametrize("span_seconds", [0, 2])  # The live view's readings each cover a refresh.
def test_one_reading_of_a_running_pod_is_no_waste(span_seconds):
    reported = report([card()], [reading(A)], OWNED)
    reported.sample.span_seconds = span_seconds
    assert [(row.reason, row.detail, row.monthly_cost) for row in found(reported)] == [
        ("unmeasured", waste.ONE_READING, None)
    ]


@pytest.mark.parametrize(
    ("age", "rates", "in_jobs", "in_waste"),
    [
        (90, {"read_bytes_per_second": 4e8}, "starting", "unmeasured"),
        (590, {"cpu_percent": 100}, "starting", "unmeasured"),
        (30, {}, "starting", "unmeasured"),
        (90, {}, "idle", "idle"),
        (610, {"cpu_percent": 100}, "idle", "idle"),
    ],
)
def test_waste_and_jobs_agree_on_which_pod_is_starting(age, rates, in_jobs, in_waste):
    loader = process("ml/a", age_seconds=age, progress=wire.Progress(state="running", **rates))
    probe = steady(report([card()], [reading(A, loader)], OWNED))
    whole = cluster.Cluster(build.facts(probe, [OWNER]))
    [job] = job_rows.judge(whole, join.view(whole))
    assert (job.judgements[0].verdict, found(probe)[0].reason) == (in_jobs, in_waste)


def test_a_card_that_is_still_loading_is_no_waste_beside_one_that_works():
    loading = wire.Progress(state="running", read_bytes_per_second=4e8)
    readings = [
        reading(A, process("ml/a", age_seconds=90, progress=loading)),
        reading(build.B, process("ml/a", busy=60, pid=7, age_seconds=90), busy=60),
    ]
    probe = steady(report([card(), card(build.B, 1)], readings, [holding("ml/a", A, build.B)]))
    assert [(row.device, row.reason) for row in found(probe, [pod("ml/a", {GPU: "2"})])] == [("0", "unmeasured")]


@pytest.mark.parametrize(
    ("why", "age", "reason"),
    [
        ("PodInitializing", 120, "unmeasured"),
        ("ContainerCreating", 120, "unmeasured"),
        ("ContainerCreating", 700, "not-running"),
        ("ImagePullBackOff", 120, "not-running"),
    ],
)
def test_a_pod_has_ten_minutes_to_pull_its_image_and_run_its_init_containers(why, age, reason):
    status = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": why}}}]}
    facts = build.facts(None, [pod("ml/a", {GPU: "1"}, phase="Pending", status=status)])
    facts.taken_at -= timedelta(seconds=3600 - age)
    whole = cluster.Cluster(facts)
    [row] = waste.find(whole, join.view(whole), selection.Selection(), waste.Rules(), prices.Table())
    assert (row.reason, row.pod_age_seconds) == (reason, age)


@pytest.mark.parametrize(("percents", "use"), [((0,), "unmeasured"), ((90, 90, 0), "busy"), ((0, 0, 0), "idle")])
def test_a_pod_without_a_grant_is_judged_over_the_window_too(percents, use):
    probe = window(*(report([card()], [reading(A, process("dev/x", busy=busy), busy=busy)]) for busy in percents))
    whole = cluster.Cluster(build.facts(probe, [pod("dev/x")]))
    assert pod_use.judge_pods(whole, join.view(whole), waste.Rules(), prices.Table())["dev", "x"].activity == use


def test_a_card_without_a_memory_reading_gets_no_verdict_on_its_memory():
    reported = report([card(model="NVIDIA GB10", memory_total_bytes=None)], [reading(A, memory_used_bytes=None)], OWNED)
    assert [(row.reason, row.mean_memory_percent) for row in found(steady(reported))] == [("compute-idle", None)]


def test_a_row_carries_its_evidence_and_its_cost():
    (row,) = found(sampled(0, 1, 3, peak_utilization_percent=40))
    assert (row.mean_utilization_percent, row.peak_utilization_percent, row.window_seconds, row.pod_age_seconds) == (
        2,
        40,
        10,
        3600,
    )
    assert (row.hourly_cost, row.monthly_cost) == (H100_HOURLY, pytest.approx(H100_HOURLY * 720))


def test_what_is_unmeasured_has_no_cost_and_is_not_in_the_total():
    rows = found(sampled(None, None))
    assert (rows[0].hourly_cost, waste.total("", rows).holdings, waste.total("", rows).unmeasured) == (None, 0, 1)


def test_seven_idle_cards_of_a_pods_eight_are_found():
    cards = [card(f"GPU-{n}", n) for n in range(8)]
    reported = report(cards, [reading("GPU-3", busy=99)], [holding("ml/a", *(each.id for each in cards))])
    assert [row.device for row in found(steady(reported), [pod("ml/a", {GPU: "8"})])] == list("0124567")


def test_of_two_successive_holders_only_the_second_answers_and_only_for_its_own_time():
    turns = [("ml/first", 0), ("ml/first", 0), ("ml/first", 90), ("ml/a", 90), ("ml/a", 0), ("ml/a", 0)]
    probe = window(*(report([card()], [reading(A, busy=busy)], [holding(who, A)]) for who, busy in turns))
    (row,) = found(probe, stale_pods.merge_pods([pod("ml/first", {GPU: "1"})], [OWNER], {"node-1"}))
    assert (row.pod, row.mean_utilization_percent, row.window_seconds) == ("a", 0, 10)


def test_an_intruder_does_not_hide_an_idle_holder():
    reported = report([card()], [reading(A, process("dev/x", 9000, 80), busy=80)], OWNED)
    assert [(row.pod, row.reason) for row in found(steady(reported), [OWNER, pod("dev/x")])] == [("a", "idle")]


@pytest.mark.parametrize(("phase", "why"), [("Pending", "ImagePullBackOff"), ("Running", "CrashLoopBackOff")])
@pytest.mark.parametrize("probed", [True, False])
def test_a_pod_that_holds_a_card_without_running_is_waste_with_or_without_a_probe(phase, why, probed):
    stuck = pod(
        "ml/a",
        {GPU: "1"},
        phase=phase,
        status={"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": why}}}]},
    )
    nodes = [build.node(labels={"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"})]
    (row,) = found(sampled(0, 0) if probed else None, [stuck], nodes=nodes)
    assert (row.reason, row.detail, row.hourly_cost) == ("not-running", why, H100_HOURLY)


def test_shares_and_slices_cost_their_fraction():
    replicas = [f"{A}::{n}" for n in range(4)]
    (share,) = found(steady(report([card()], holdings=[holding("ml/a", replicas[0])], offered=replicas)))
    (part,) = found(steady(report([card(partitioned=True), mig(X)], holdings=[holding("ml/a", X)])))
    assert (share.hourly_cost, part.hourly_cost) == pytest.approx((H100_HOURLY / 4, H100_HOURLY * 3 / 7))


def test_a_busy_slice_that_cannot_be_measured_is_not_idle():
    reported = report(
        [card(partitioned=True), mig(X)], [reading(X, process("ml/a", 6000, None), busy=None)], [holding("ml/a", X)]
    )
    assert [(row.reason, row.monthly_cost) for row in found(reported)] == [("unmeasured", None)]


@pytest.mark.parametrize(
    ("model", "gibibytes", "hourly"),
    [
        ("NVIDIA A100-SXM4-80GB", 80, 3.43),
        ("NVIDIA-A100-SXM4-80GB-MIG-3g.40gb", None, 3.43),
        ("nvidia-tesla-a100", 40, 2.74),
        ("NVIDIA L4", 22, 0.805),
        ("NVIDIA L40", 45, 1.25),
        ("NVIDIA RTX A1000", 8, None),
        ("NVIDIA GH200 480GB", 96, 6.5),
        ("GRID T4-4Q", 4, None),
        (None, None, None),
    ],
)
def test_a_model_is_priced_only_by_its_own_name(model, gibibytes, hourly):
    price = prices.Table().find(model, gibibytes and gibibytes << 30)
    assert (price and price.hourly) == hourly


def test_own_prices_never_mix_with_built_in_ones():
    own = (prices.Price("a100", 1.0, "file"), prices.Price("A100 80 GB", 2.0, "file"))
    models = ("NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-40GB")
    assert [prices.Table(own).find(each).hourly for each in models] == [2.0, 1.0]
    assert prices.Table(own).find("Tesla T4") is None


@pytest.mark.parametrize(
    ("by", "name"), [("namespace", "ml"), ("workload", "ml/Pod/a"), ("label:team", "vision"), ("label:x", "<none>")]
)
def test_groups_total_their_rows_and_an_unknown_price_stays_unknown(by, name):
    reported = report([card(model="NVIDIA RTX A1000")], holdings=OWNED)
    (group,) = waste.grouped(cluster.Cluster(build.facts(reported, [OWNER])), found(steady(reported)), by)
    assert (group.name, group.cards, group.monthly_cost, group.unpriced) == (name, 1, None, 1)
