"""Verdicts on jobs: who is blamed, and who must not be."""

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, names, selection, waste
from kubectl_gpu_top.core.facts import cluster, selectors, snapshot
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import build
from tests.core.training import IDLE, SPIN, WORK, indexed, job, judged, one_odd

T4 = {"model": "Tesla T4", "per_pod": 1}
T4_SPIN = SPIN.but(watts=37, limit=70, nvlink=None, tensor=None)


def outcome(facts, chosen=None):
    [found] = judged(facts, chosen)
    return found.verdict, [each.rank for each in found.suspects]


def test_an_unread_pod_is_named_once_however_many_cards_it_has():
    facts = job([SPIN] * 2, per_pod=2)
    facts.probes.clear()
    [row] = judged(facts)
    assert row.evidence.endswith("its node was not read")
    assert "more" not in row.evidence


HARD_FAULTS = ("its card is lost", "its process is")


def untold(*_):
    return None


@pytest.mark.parametrize(
    ("odd", "evidence"),
    [
        (IDLE.but(lost=True), "its card is lost"),
        (IDLE.but(state="stopped"), "its process is stopped"),
        (SPIN.but(state="stopped"), "its process is stopped"),
        (IDLE.but(state="dead"), "its process is dead"),
        (IDLE.but(has_process=False), "its card has no process"),
        (IDLE, "it is idle, and neither reads"),
        (IDLE.but(state="blocked"), "blocked in the kernel"),
        (SPIN.but(state="blocked"), "blocked in the kernel"),
    ],
)
def test_the_odd_rank_of_a_stalled_job_is_named(odd, evidence):
    [found] = judged(job(one_odd(odd)))
    [suspect] = found.suspects
    assert (found.verdict, suspect.rank, suspect.node, suspect.pod) == ("stalled", 5, "node-1", "train-1")
    assert evidence in suspect.evidence
    assert ("--duration" in found.remedy) == found.needs_longer_look == (not evidence.startswith(HARD_FAULTS))
    assert (found.kind, found.pods, found.gpus, found.window_seconds, found.hourly_cost) == ("Job", 2, 8, 15, 55.04)


@pytest.mark.parametrize(
    ("code", "age", "blamed"), [(13, 300, [5]), (48, 6000, [5]), (13, 6000, []), (48, 90000, []), (63, 10, [])]
)
def test_an_xid_blames_a_rank_only_if_it_is_fresh_and_harmful(code, age, blamed):
    facts = job([SPIN] * 8)
    facts.probes["node-1"].report.xids = [wire.Xid("0000:02:00.0", code, age_seconds=age)]
    assert outcome(facts) == ("stalled", blamed)


@pytest.mark.parametrize(
    ("doings", "expected"),
    [
        ([SPIN] * 8, ("stalled", [5])),
        ([WORK] * 8, ("straggler", [5])),
        (one_odd(IDLE.but(written=9e8), at=0), ("unknown", [])),
    ],
)
def test_a_link_that_is_down_blames_its_rank_unless_the_job_awaits_a_checkpoint(doings, expected):
    facts = job(doings)
    facts.probes["node-1"].report.devices[1].nvlinks = wire.NvLinks(0, down=list(range(18)))
    assert outcome(facts) == expected


def test_if_all_spin_alike_nobody_is_named():
    [found] = judged(job([SPIN] * 8))
    assert (found.verdict, found.suspects) == ("stalled", [])
    assert "network" in found.remedy
    assert "flight recorder" in found.remedy


def test_a_rank_that_left_no_trace_is_named_by_the_launchers_count():
    facts = job([SPIN] * 7, per_pod=1, told=lambda number, _, local: wire.Rank(number + (number >= 5), local, 8))
    assert outcome(facts) == ("stalled", [5])


@pytest.mark.parametrize(("phase", "age", "verdict"), [("Failed", 7200, "stalled"), ("Pending", 90, "starting")])
def test_a_pod_that_does_not_run_is_missed(phase, age, verdict):
    facts = job([SPIN] * 3, per_pod=1, told=untold, age=age)
    facts.pods.append(
        build.pod("ml/train-3", {build.GPU: 1}, (phase == "Failed" and "node-0") or None, phase, **indexed(3))
    )
    assert outcome(facts) == (verdict, [3] if verdict == "stalled" else [])


def test_a_failed_pod_that_was_replaced_is_no_rank():
    facts = job([SPIN] * 3, per_pod=1, told=untold)
    facts.pods.append(build.pod("ml/old", {build.GPU: 1}, "node-0", "Failed", **indexed(1)))
    assert outcome(facts) == ("stalled", [])


LOOK_ALIKES = {
    "a checkpoint": (job(one_odd(IDLE.but(written=4e8, state="blocked"), at=0)), "unknown"),
    "a checkpoint from a spinning rank": (job(one_odd(SPIN.but(written=4e8), at=0)), "unknown"),
    "one rank loads data": (job(one_odd(IDLE.but(read=2e8, children=300))), "unknown"),
    "all load data": (job([IDLE.but(read=2e8)] * 8), "unknown"),
    "dips for data": (job([[WORK, IDLE.but(read=2e8), WORK]] * 8), "working"),
    "a rank computes on its CPU": (job(one_odd(IDLE.but(cpu=100))), "unknown"),
    "compiling": (job(one_odd(IDLE.but(children=400)), age=200), "starting"),
    "just started": (job(one_odd(IDLE), age=20), "starting"),
    "all load the model": (job([IDLE.but(read=9e8)] * 8, age=200), "starting"),
    "evaluation on rank 0": (job(one_odd(WORK, at=0)), "unknown"),
    "pipeline stages": (job([WORK.but(watts=200 + 60 * n, memory=4 + 5 * n) for n in range(8)]), "working"),
    "a heavy stage at the common cap": (
        job(one_odd(WORK.but(watts=700, clock=1400, reasons=("sw_power_cap",)), WORK.but(watts=400))),
        "working",
    ),
    "small-batch decoding": (job([SPIN.but(memory=12)] * 8), "working"),
    "lighter decoding": (job([SPIN.but(memory=3)] * 8), "unknown"),
    "heavy communication": (job([SPIN.but(nvlink=9e9)] * 8), "working"),
    "communication over the network": (job([SPIN.but(pcie=9e9)] * 8), "working"),
    "an idle T4": (job([T4_SPIN.but(busy=0, watts=34, cpu=0)] * 4, **T4), "idle"),
    "a working T4": (job([T4_SPIN.but(watts=48, memory=30)] * 4, **T4), "working"),
    "a stall that has only begun": (job([[WORK, SPIN, SPIN]] * 8), "unknown"),
    "a stall that is over": (job([[SPIN, WORK, WORK]] * 8), "working"),
    "all are hot": (job([WORK.but(clock=1200, reasons=("hw_thermal",))] * 8), "working"),
    "a low cap that is not reached": (job(one_odd(WORK.but(limit=500, watts=300), WORK.but(watts=300))), "working"),
    "an idle process on a card": (job(one_odd(WORK.but(stranger=0), WORK)), "working"),
    "most ranks rest": (job(one_odd(SPIN, IDLE)), "unknown"),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_healthy_look_alike_gets_no_blame_and_is_not_billed_as_spinning(name):
    facts, verdict = LOOK_ALIKES[name]
    assert outcome(facts) == (verdict, [])
    assert "spinning" not in {row.reason for row in audit.run(cluster.Cluster(facts)).waste}


def test_a_job_says_whom_it_waits_for():
    assert judged(LOOK_ALIKES["a checkpoint"][0])[0].evidence.startswith("waiting for rank 0, which is writing")


def test_spinning_is_told_by_each_models_own_idle_power():
    assert outcome(job([T4_SPIN] * 4, **T4)) == ("stalled", [])
    assert outcome(job([T4_SPIN] * 4, model="NVIDIA T4X", per_pod=1)) == ("unknown", [])
    assert outcome(job([SPIN.but(watts=370)] * 8)) == ("working", [])


@pytest.mark.parametrize("field", ["busy", "watts", "memory", "nvlink"])
def test_a_missing_reading_is_neither_a_stall_nor_work(field):
    assert outcome(job([SPIN.but(**{field: None})] * 8)) == ("unknown", [])


@pytest.mark.parametrize("doings", [one_odd(IDLE.but(state=None)), one_odd(WORK.but(stranger=None), WORK)])
def test_a_rank_whose_processes_were_not_measured_is_not_blamed(doings):
    assert outcome(job(doings)) == ("unknown", [])


@pytest.mark.parametrize("doing", [SPIN, WORK])
def test_a_node_that_was_not_read_makes_the_verdict_unknown(doing):
    facts = job([doing] * 8)
    facts.probes["node-1"] = snapshot.Probe(problem=errors.Problem("timed out"))
    [found] = judged(facts)
    assert (found.verdict, found.gpus, found.utilization_percent) == ("unknown", 8, None)
    assert "node-1" in found.evidence


def test_a_single_reading_gives_no_verdict():
    assert outcome(job([SPIN] * 8, seconds=0)) == ("unknown", [])


@pytest.mark.parametrize("is_known", [True, False])
def test_ranks_on_nodes_that_a_live_run_left_out_are_not_called_gone(is_known):
    whole = job(one_odd(IDLE.but(written=4e8)))
    facts = selection.Selection(node=("node-0",)).narrow_snapshot(whole)
    facts.distant_pods = whole.pods[1:] if is_known else None
    assert outcome(facts) == ("unknown", [])


@pytest.mark.parametrize(
    "chosen",
    [
        selection.Selection(node=("node-0",)),
        selection.Selection(selector=selectors.Selector("batch.kubernetes.io/job-name")),
        selection.Selection(job=(names.parse("job/train"),)),
    ],
)
def test_a_filter_chooses_jobs_and_changes_no_figure(chosen):
    facts = job(one_odd(IDLE))
    assert judged(facts, chosen) == judged(facts)


@pytest.mark.parametrize(
    ("odd", "evidence"),
    [
        (WORK.but(clock=1500, reasons=("sw_thermal",)), "too warm: 1500 MHz, its peers 1900"),
        (WORK.but(clock=900, reasons=("hw_power_brake",)), "power brake"),
        (WORK.but(clock=1200), "its clock is low"),
        (WORK.but(limit=300, watts=299, clock=1750, reasons=("sw_power_cap",)), "capped at 300 W, its peers' at 700"),
        (WORK.but(stranger=40), "dev/shell takes 40%"),
    ],
)
def test_a_straggler_is_held_back_by_something_measured(odd, evidence):
    [found] = judged(job(one_odd(odd, WORK)))
    assert (found.verdict, [each.rank for each in found.suspects]) == ("straggler", [5])
    assert evidence in found.suspects[0].evidence


def test_a_narrow_link_makes_a_straggler():
    facts = job([WORK] * 8)
    for name, probe in facts.probes.items():
        for card in probe.report.devices:
            card.pcie = wire.DriverPcie(4 if (name, card.index) == ("node-1", 1) else 16, 16, 5, 5, 5)
    assert outcome(facts) == ("straggler", [5])


def marked(kind, labels, annotations=None):
    def marks(index):
        own = {key: value(index) if callable(value) else value for key, value in labels.items()}
        notes = {key: value(index) for key, value in (annotations or {}).items()}
        return {"labels": own, "annotations": notes, "ownerReferences": build.owned_by(kind, "train")}

    return marks


JOBSET, KUBEFLOW, LEADER = "jobset.sigs.k8s.io/", "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"
COMPLETION = "batch.kubernetes.io/job-completion-index"
OPERATORS = {
    "Job": indexed,
    "JobSet": marked(
        "Job",
        {
            JOBSET + "jobset-name": "train",
            JOBSET + "replicatedjob-name": "w",
            JOBSET + "job-index": lambda n: str(n // 2),
        },
        {COMPLETION: lambda n: str(n % 2)},
    ),
    "TrainJob": marked(
        "Job", {JOBSET + "jobset-name": "train", JOBSET + "replicatedjob-name": "node", COMPLETION: str}
    ),
    "PyTorchJob": marked(
        "PyTorchJob",
        {
            KUBEFLOW + "job-name": "train",
            KUBEFLOW + "replica-type": lambda n: "worker" if n else "master",
            KUBEFLOW + "replica-index": lambda n: str(max(0, n - 1)),
        },
    ),
    "MPIJob": marked(
        "MPIJob", {KUBEFLOW + "job-name": "train", KUBEFLOW + "job-role": "worker", KUBEFLOW + "replica-index": str}
    ),
    "LeaderWorkerSet": marked(
        "StatefulSet", {LEADER + "name": "train", LEADER + "group-index": "0", LEADER + "worker-index": str}
    ),
    "VolcanoJob": marked("Job", {"volcano.sh/job-name": "train"}, {"volcano.sh/task-index": str}),
    "RayCluster": marked("RayCluster", {"ray.io/cluster": "train", "ray.io/node-type": "worker"}),
}


@pytest.mark.parametrize("redacted", [False, True])
@pytest.mark.parametrize("kind", OPERATORS)
def test_each_operators_labels_give_the_job_and_its_ranks(kind, redacted):
    facts = job(one_odd(IDLE.but(state="stopped"), at=2, size=4), per_pod=1, marks=OPERATORS[kind], told=untold)
    chosen, masks = selection.Selection(job=(names.parse("train"),)), pseudonyms.Pseudonyms(b"key")
    [found] = judged(redaction.redact(facts, masks)) if redacted else judged(facts, chosen)
    assert (found.kind, found.pods, found.verdict) == (kind, 4, "stalled")
    assert [each.rank for each in found.suspects] == [None if kind == "RayCluster" else 2]
    assert found.name.startswith("workload-" if redacted else "train")


def per_pod_world(_, __, local):
    return wire.Rank(local, local, 4)


def with_pod(facts, phase, created=-60):
    node = "node-0" if phase == "Failed" else None
    facts.pods.append(build.pod("ml/extra", {build.GPU: 4}, node, phase, created=created, **indexed(9)))
    return facts


STOPPED, CHECKPOINT = IDLE.but(state="stopped"), IDLE.but(written=1e9)
HARD_CASES = {
    "one sample dips": (job(one_odd(STOPPED, [SPIN, SPIN, SPIN.but(busy=89)])), "unknown", [5]),
    "all have died": (job([[WORK, IDLE, IDLE.but(state="dead")]] * 2), "unknown", [0, 1]),
    "all have ended": (job([[WORK, IDLE, IDLE.but(has_process=False)]] * 8), "idle", []),
    "one is stopped, the rest still work": (job(one_odd(STOPPED, WORK)), "unknown", [5]),
    "one is stopped, and one works": (job([WORK, *one_odd(STOPPED)[1:]]), "stalled", [5]),
    "half of the world is missing": (job([WORK] * 4, told=lambda n, *_: wire.Rank(n, n, 8)), "unknown", []),
    "a checkpoint beside a queued pod": (with_pod(job(one_odd(CHECKPOINT), told=untold), "Pending"), "unknown", []),
    "a whole world beside a failed pod": (with_pod(job(one_odd(IDLE)), "Failed"), "stalled", [5]),
    "a pod of an earlier run": (with_pod(job([SPIN] * 8, told=untold), "Failed", -900000), "stalled", []),
    "a checkpoint among pods that say nothing": (
        job(one_odd(CHECKPOINT), marks=marked("StatefulSet", {}), told=untold),
        "unknown",
        [],
    ),
    "a sweep with one stall": (job([SPIN, STOPPED, SPIN, SPIN, *[WORK] * 4], told=per_pod_world), "stalled", [1]),
    "a sweep with an idle pod": (job([SPIN] * 4 + [IDLE] * 4, told=per_pod_world), "stalled", []),
    "a rank that has not started": (job([SPIN] * 3, age=10, told=lambda n, *_: wire.Rank(n, n, 4)), "starting", []),
    "a Slurm job's lost card": (
        job(one_odd(IDLE.but(lost=True)), marks=marked("NodeSet", {}), told=lambda n, z, own: wire.Rank(n, own, z, 7)),
        "stalled",
        [5],
    ),
    "replicas that claim a Slurm job": (
        job(one_odd(WORK.but(clock=900), WORK), 1, marked("ReplicaSet", {}), lambda *_: wire.Rank(slurm_job=7)),
        "working",
        [],
    ),
}


@pytest.mark.parametrize("name", HARD_CASES)
def test_what_is_no_part_of_a_job_neither_clears_nor_blames_it(name):
    facts, *expected = HARD_CASES[name]
    assert list(outcome(facts)) == expected


def test_a_working_job_that_was_read_in_part_is_unknown():
    assert outcome(selection.Selection(node=("node-0",)).narrow_snapshot(job([WORK] * 8))) == ("unknown", [])


def test_a_master_without_a_gpu_still_has_rank_0():
    facts = job(one_odd(IDLE, at=2, size=4), 1, lambda index: OPERATORS["PyTorchJob"](index + 1), untold)
    facts.pods.append(build.pod("ml/master", node="node-0", **OPERATORS["PyTorchJob"](0)))
    assert outcome(facts) == ("stalled", [3])


def test_a_rank_that_repeats_is_the_pods_own():
    facts = job(one_odd(IDLE), told=lambda number, _, local: wire.Rank(number // 4, None, 2))
    [suspect] = judged(facts)[0].suspects
    assert (suspect.rank, suspect.node_rank, suspect.device) == (None, 1, "1")


def test_slurm_jobs_are_found_in_the_environment():
    def told(number, _, local):
        return wire.Rank(number % 6, local, 6 if number < 6 else 2, 41 if number < 6 else 42)

    facts = job([*one_odd(IDLE, size=6), WORK, WORK], marks=marked("NodeSet", {}), told=told)
    assert [(each.kind, each.name, each.verdict) for each in judged(facts)] == [
        ("SlurmJob", "41", "stalled"),
        ("SlurmJob", "42", "working"),
    ]


def test_a_statefulset_is_one_job_if_its_launchers_say_so():
    assert outcome(job(one_odd(IDLE), marks=marked("StatefulSet", {}))) == ("stalled", [5])


@pytest.mark.parametrize("odd", [IDLE, WORK.but(clock=900, reasons=("hw_thermal",))])
def test_a_deployments_replicas_are_never_compared(odd):
    marks = marked("ReplicaSet", {"batch.kubernetes.io/job-name": "x", COMPLETION: str})
    [found] = judged(job(one_odd(odd, WORK), per_pod=1, marks=marks, told=untold))
    assert (found.verdict, found.suspects, found.spread_percent, found.pods) == ("working", [], None, 8)


def test_cards_that_a_whole_job_does_not_use_are_no_ranks():
    facts = job([SPIN, SPIN, SPIN, IDLE.but(has_process=False)], told=lambda n, _, local: wire.Rank(n, local, 3))
    assert outcome(facts) == ("stalled", [])


def test_waste_bills_the_cards_of_a_stalled_job():
    result = audit.run(cluster.Cluster(job(one_odd(IDLE))))
    assert sorted(row.reason for row in result.waste) == ["compute-idle", *["spinning"] * 7]
    assert waste.total("all", result.waste).hourly_cost == 55.04
    assert sum("only spins" in each.message for each in result.findings) == 7
