"""Ranks leave the node as numbers, only when asked for, and nothing else of an environment does."""

import contextlib
import os
import subprocess

import pytest

from gpu_probe import host, options, wire
from gpu_probe.progress import collector, ranks
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from kubectl_gpu_top.core.probe_runs import report_reader
from tests.probe.test_progress import Proc
from tests.sim import nvml

TORCH = "RANK=5 LOCAL_RANK=1 WORLD_SIZE=8"
SLURM = "SLURM_PROCID=1 SLURM_LOCALID=0 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=77"


def environment(text):
    return "".join(f"{each}\0" for each in text.split(" ")).encode()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TORCH, wire.Rank(5, 1, 8)),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_SIZE=4", wire.Rank(0, 0, 4)),
        ("PMI_RANK=3 MPI_LOCALRANKID=1 PMI_SIZE=4", wire.Rank(3, 1, 4)),
        (SLURM, wire.Rank(1, 0, 2, 77)),
        (f"{SLURM} RANK=5 WORLD_SIZE=8", wire.Rank(5, None, 8, 77)),
        (f"RANK=16 {SLURM}", wire.Rank(1, 0, 2, 77)),
        ("SLURM_JOB_ID=77", wire.Rank(slurm_job=77)),
        ("RANK=1 RANK=2", wire.Rank(1)),
        ("RANK=8 WORLD_SIZE=8", None),
        ("LORA_RANK=8 RANKS=2 X=RANK=3 rank=1", None),
        *((f"RANK={odd}", None) for odd in ("", "-1", "+1", "1_0", "1\n", "\u0663", "0x1", "2000000", "9" * 5000)),
        ("SLURM_JOB_ID=4111111111111111", None),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_one_launchers_numbers_are_taken_together(text, expected):
    assert ranks.parse(environment(text)) == expected


def test_an_environment_that_is_cut_off_gives_no_wrong_rank():
    assert ranks.parse(b"RANK=1") is None
    assert ranks.parse(environment(f"{SLURM} PAD={'x' * (2 << 20)}")) is None


@pytest.mark.usefixtures("either_image")
def test_no_secret_beside_or_inside_a_variable_leaves_the_node(node):
    variables = {"A_TOKEN": "hunter2", "RANK": "5", "RANK_KEY": "8675309", "LOCAL_RANK": "1hunter2", "WORLD_SIZE": "8"}
    variables |= {"SLURM_JOB_ID": "4111111111111111", "MASTER_ADDR": "hunter2.test"}
    with subprocess.Popen(["/bin/sh", "-c", "read _"], env=variables, stdin=subprocess.PIPE) as process:
        node.install(nvml.Card(processes=[nvml.Process(process.pid)]))
        log = node.log("--ranks", "--cmdline", "--duration=0.1", "--interval=0.1")
    assert [each for each in (b"hunter2", b"8675309", b"4111111111111111") if each in log] == []
    first, last = (each.sample.readings[0].processes[0] for each in report_reader.Reader().feed(log))
    assert first.rank == last.rank == wire.Rank(5, None, 8)
    assert (first.progress.cpu_percent, last.progress.children_cpu_percent) == (None, 0)


def sampler(proc, **chosen):
    source = collector.Collector(host.Host(proc=proc.root), options.Options(duration=1, **chosen))

    def sample(*pids):
        facts = {}
        source.collect(facts.__setitem__, list(pids))
        return facts

    return sample


def test_an_environment_is_opened_only_when_asked_for_and_once_per_process(tmp_path, monkeypatch):
    proc, opened, real = Proc(tmp_path), [], open
    proc.put(10)
    (tmp_path / "10/environ").write_bytes(environment(TORCH))
    monkeypatch.setattr("builtins.open", lambda path, *rest, **more: opened.append(path) or real(path, *rest, **more))

    def reads():
        return sum(str(each).endswith("environ") for each in opened)

    assert ("rank" in sampler(proc)(10), reads()) == (False, 0)
    sample = sampler(proc, ranks=True)
    assert [sample(10)["rank"][10].rank for _ in range(3)] == [5, 5, 5]
    assert reads() == 1
    proc.put(10, start=6)
    (tmp_path / "10/environ").write_bytes(environment("RANK=6"))
    assert sample(10)["rank"][10].rank == 6


def test_an_environment_that_blocks_costs_only_that_rank(tmp_path):
    proc = Proc(tmp_path)
    proc.put(10), proc.put(20)
    os.mkfifo(tmp_path / "10/environ")
    (tmp_path / "20/environ").write_bytes(environment(TORCH))
    sample = sampler(proc, ranks=True)
    try:
        _, facts = sample(10, 20), sample(10, 20)
    finally:
        with contextlib.suppress(OSError):
            os.close(os.open(tmp_path / "10/environ", os.O_WRONLY | os.O_NONBLOCK))
    assert facts["rank"] == {10: None, 20: wire.Rank(5, 1, 8)}
    assert [each.cpu_percent for each in facts["progress"].values()] == [0, 0]


def test_redaction_keeps_ranks_states_and_reasons_and_renumbers_slurms_job():
    progress, effort = wire.Progress("blocked", 1, 2, 3, 4), wire.Effort(1, 2, ["sw_thermal"], 3, 4)
    processes = [wire.Process(1, rank=wire.Rank(5, 1, 8, job), progress=progress) for job in (77, 77, 78)]
    card = redaction._walk(pseudonyms.Pseudonyms(b"key"), wire.Reading("GPU-A", processes=processes, effort=effort))
    one, same, other = (each.rank.slurm_job for each in card.processes)
    assert one == same != other
    assert not {one, other} & {77, 78}
    assert (card.effort, card.processes[0].progress, card.processes[0].rank) == (
        effort,
        progress,
        wire.Rank(5, 1, 8, one),
    )
