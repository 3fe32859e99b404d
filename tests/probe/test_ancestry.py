"""Real processes that a launcher spawned or that took a new title are still known by their job."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_probe import wire
from gpu_probe.progress import ancestry, ranks, stat
from tests.probe.test_progress import Proc
from tests.probe.test_ranks import SLURM, environment

PROC = Path("/proc")
# Each worker does what setproctitle does: it renames itself, and overwrites the environment that it was started with.
LAUNCHER = r"""
import ctypes, os, sys
for number in range(int(sys.argv[1])):
    if os.fork() == 0:
        start, end = map(int, open("/proc/self/stat").read().rpartition(")")[2].split()[47:49])
        ctypes.memset(start, 0, end - start)
        with open("/proc/self/comm", "w") as name:
            name.write(f"Worker_TP{number}")
        os.putenv("RANK", str(number))
        os.write(1, b"%d\n" % os.getpid())
        break
sys.stdin.read()
"""


@contextlib.contextmanager
def retitled_workers(count, variables):
    """Yields the launcher's PID and its workers'. They all end when their input is closed."""
    command = [sys.executable, "-Sc", LAUNCHER, str(count)]
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        yield launcher.pid, sorted(int(launcher.stdout.readline()) for _ in range(count))


def test_a_retitled_process_keeps_its_slurm_job_and_takes_no_ancestors_rank():
    with retitled_workers(1, dict(pair.split("=") for pair in SLURM.split())) as (launcher, [worker]):
        assert ranks.parse((PROC / f"{worker}/environ").read_bytes()) is None
        found = ranks.Reader(PROC).sample(stat.table(PROC), [launcher, worker])
    assert found == {launcher: wire.Rank(1, 0, 2, 77), worker: wire.Rank(slurm_job=77)}


def test_a_launcher_is_reported_and_a_shell_is_none():
    with retitled_workers(2, {}) as (launcher, workers):
        assert [ancestry.launcher(stat.table(PROC), pid) for pid in workers] == [launcher, launcher]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["/bin/sh", "-c", "/bin/sh -c 'echo $$; read _'; exit"], **pipes) as shell:
        child = int(shell.stdout.readline())
        assert ancestry.launcher(stat.table(PROC), child) is None


@pytest.mark.parametrize(("digit", "expected"), [("1", wire.Rank(slurm_job=77)), ("2", None)])
def test_a_slurm_job_is_inherited_only_within_a_pod(tmp_path, digit, expected):
    proc = Proc(tmp_path)
    for pid, parent, pod in ((10, 1, digit), (20, 10, "1"), (30, 20, "1")):
        proc.put(pid, parent)
        (tmp_path / f"{pid}/cgroup").write_text(f"0::/kubepods/pod00000000-0000-4000-8000-00000000000{pod}/{pid}\n")
    (tmp_path / "10/environ").write_bytes(environment(SLURM))
    assert ranks.Reader(tmp_path).sample(stat.table(tmp_path), [30]) == {30: expected}


def test_a_batch_script_has_no_world_size():
    batch_step = environment("SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8 SLURM_JOB_ID=77")
    assert ranks.parse(batch_step) == wire.Rank(0, 0, None, 77)
