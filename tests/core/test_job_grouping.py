"""Which processes are one job, and how many ranks it has."""

import dataclasses

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import names, selection
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from tests.core import build
from tests.core.test_jobs import OPERATORS, marked, outcome, untold
from tests.core.training import IDLE, SPIN, WORK, job, judged, one_odd


def readings(facts):
    for probe in facts.probes.values():
        for sample in (*probe.earlier, probe.report.sample):
            yield from {id(reading): reading for reading in sample.readings}.values()


def on_one_machine(doings, told=untold, **fields):
    """Each of `fields` gives that field of the process on each card."""
    facts = job(doings, per_pod=len(doings), told=told)
    facts.source, facts.pods = "local", []
    for probe in facts.probes.values():
        for sample in (*probe.earlier, probe.report.sample):
            sample.holdings = None
    for reading in readings(facts):
        for process in reading.processes:
            process.namespace = process.pod = process.pod_uid = process.container_id = None
            for field, values in {"name": ["python"] * len(doings), **fields}.items():
                setattr(process, field, values[process.pid - 100])
    return facts


def every_other(number, size, local):
    return wire.Rank(2 * number, 2 * local, 2 * size)


def doubled(facts, stopped=None):
    """Puts the next rank beside each card's process."""
    for reading in readings(facts):
        first = reading.processes[0]
        rank = dataclasses.replace(first.rank, rank=first.rank.rank + 1)
        progress = wire.Progress("stopped", 0, 0, 0, 0) if rank.rank == stopped else first.progress
        second = dataclasses.replace(first, pid=first.pid + 50, rank=rank, progress=progress, memory_used_bytes=1000)
        reading.processes = [first, second]
    return facts


@pytest.mark.parametrize("place", [job, on_one_machine])
@pytest.mark.parametrize(
    ("doing", "stopped", "expected"),
    [(WORK, None, ("working", [])), (SPIN, None, ("stalled", [])), (SPIN, 3, ("stalled", [3]))],
)
def test_every_rank_on_a_shared_card_counts(place, doing, stopped, expected):
    assert outcome(doubled(place([doing] * 8, told=every_other), stopped)) == expected


def test_a_rank_that_is_gone_from_a_shared_card_is_missed():
    facts = doubled(job([SPIN] * 4, told=every_other))
    for reading in readings(facts):
        reading.processes = [process for process in reading.processes if process.rank.rank != 5]
    assert outcome(facts) == ("stalled", [5])


@pytest.mark.parametrize("place", [job, on_one_machine])
def test_the_other_ranks_contexts_on_the_first_card_do_not_excuse_it(place):
    facts = place(one_odd(IDLE, at=0, size=4), told=lambda number, size, local: wire.Rank(number, local, size))
    probe = facts.probes["node-0"]
    for sample in (*probe.earlier, probe.report.sample):
        first, *others = sample.readings
        contexts = [dataclasses.replace(other.processes[0], memory_used_bytes=1000) for other in others]
        first.processes = [first.processes[0], *contexts]
    assert outcome(facts) == ("stalled", [0])


def slurm_task_0(*_):
    return wire.Rank(0, 0, 8, 41)


def test_a_batch_script_misses_no_tasks():
    assert outcome(job([WORK], marks=marked("NodeSet", {}), told=slurm_task_0)) == ("working", [])
    assert outcome(on_one_machine([WORK], told=slurm_task_0)) == ("working", [])


def test_a_spinning_task_0_may_wait_for_other_machines():
    assert outcome(on_one_machine([SPIN], told=slurm_task_0)) == ("unknown", [])


LAUNCHES = {
    "spawned": {"launcher_pid": [7] * 4},
    "retitled": {"launcher_pid": [7] * 4, "name": [f"Worker_TP{number}" for number in range(4)]},
    "started by rank 0": {"launcher_pid": [None, 100, 100, 100]},
}


@pytest.mark.parametrize("launch", LAUNCHES)
def test_one_launchers_processes_are_one_job(launch):
    facts = on_one_machine(one_odd(IDLE, at=2, size=4), **LAUNCHES[launch])
    for shown in (facts, redaction.redact(facts, pseudonyms.Pseudonyms(b"key"))):
        [found] = judged(shown)
        assert (found.verdict, found.gpus, [suspect.device for suspect in found.suspects]) == ("stalled", 4, ["2"])


def test_a_spawned_job_waits_for_its_checkpoint():
    facts = on_one_machine(one_odd(IDLE.but(written=4e8), at=0, size=4), **LAUNCHES["retitled"])
    assert outcome(facts) == ("unknown", [])


def test_two_launchers_jobs_of_one_name_are_told_apart():
    facts = on_one_machine([SPIN, IDLE, WORK, WORK], launcher_pid=[7, 7, 8, 8])
    assert [(row.name, row.verdict) for row in judged(facts)] == [("python-7", "stalled"), ("python-8", "working")]


def test_two_launchers_that_share_a_world_are_one_job():
    facts = on_one_machine(one_odd(IDLE, at=2, size=4), lambda n, *_: wire.Rank(n, n % 2, 4), launcher_pid=[7, 7, 8, 8])
    assert outcome(facts) == ("stalled", [2])


def test_children_that_started_far_apart_are_not_compared():
    facts = on_one_machine([WORK, WORK.but(clock=900), WORK], launcher_pid=[7] * 3, age_seconds=[900, 5000, 9000])
    assert outcome(facts) == ("working", [])


def test_an_idle_card_that_may_belong_to_the_job_is_mentioned_instead_of_the_network():
    [found] = judged(on_one_machine(one_odd(IDLE, at=2, size=4)))
    assert (found.verdict, found.suspects) == ("stalled", [])
    assert "pid 102 GPU 2 is idle" in found.evidence
    assert "network" not in found.remedy


def named(text):
    return selection.Selection(job=(names.parse(text),), whole_jobs=True)


@pytest.mark.parametrize("text", ["train-1", "pod/train-1", "ml/train-1", "ml/po/train-1"])
def test_a_pods_name_stands_for_its_whole_job(text):
    facts = job(one_odd(IDLE))
    named(text).check_job(facts)
    assert judged(facts, named(text)) == judged(facts)


def test_a_pod_without_a_gpu_names_its_job_too():
    facts = job([WORK] * 2, 1, lambda index: OPERATORS["PyTorchJob"](index + 1), untold)
    facts.pods.append(build.pod("ml/master", node="node-0", **OPERATORS["PyTorchJob"](0)))
    assert [row.name for row in judged(facts, named("master"))] == ["train"]


@pytest.mark.parametrize("kind", ["Job", "ReplicaSet", "NodeSet"])
def test_a_pods_name_probes_the_nodes_of_its_whole_job(kind):
    facts = job([WORK] * 8, marks=marked(kind, {}))
    facts.nodes.append(build.node("other"))
    facts.pods.append(build.pod("ml/other", {build.GPU: 1}, "other"))
    kept = named("train-1").narrow_to_used_nodes(facts)
    assert [node.metadata.name for node in kept.nodes] == ["node-0", "node-1"]


def test_a_slurm_workers_name_probes_the_other_sets_of_workers():
    facts = job([WORK] * 8, marks=lambda index: {"ownerReferences": build.owned_by("NodeSet", f"set-{index}")})
    assert len(named("train-1").narrow_to_used_nodes(facts).nodes) == 2


def test_a_mistyped_pod_is_offered_the_nearest():
    with pytest.raises(names.NotFoundError) as raised:
        named("pod/trian-1").check_job(job([WORK] * 8))
    assert raised.value.problem.remedy == "Did you mean pod/train-1?"
