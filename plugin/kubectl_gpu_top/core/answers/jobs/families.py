"""Tells which processes belong together where no pod says so, as on a machine without a cluster."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpu_probe import wire

_START_SECONDS = 60  # A job's ranks start together. A notebook server's kernels share a parent too, and don't.
_MAX_GENERATIONS = 16


class Family(NamedTuple):
    """Stands for the GPU processes that one launcher started together, and for those that they started in turn."""

    job: str
    first_pid: int


def find(all_processes: Iterable[wire.Process]) -> dict[int, Family]:
    """Returns the family of each of a machine's GPU processes, by PID."""
    processes = {process.pid: process for process in all_processes}
    eldest = {pid: _eldest(process, processes) for pid, process in processes.items()}
    heads = _first_siblings(processes[pid] for pid in set(eldest.values()))
    relatives = defaultdict(list)
    for pid, process in processes.items():
        relatives[heads[eldest[pid]]].append(process)
    launchers = defaultdict(set)
    for head in relatives:
        launchers[processes[head].name].add(processes[head].launcher_pid or head)
    families: dict[int, Family] = {}
    for head, members in relatives.items():
        name, launcher = processes[head].name, processes[head].launcher_pid or head
        job = name or "unnamed"
        if len(launchers[name]) > 1 and _is_a_whole_job(members):
            job += f"-{launcher}"  # Most jobs are called python.
        families |= {process.pid: Family(job, head) for process in members}
    return families


def are_peers(one: wire.Process, other: wire.Process) -> bool:
    """Tells whether two processes say that they are different ranks of the same job."""
    its, others = one.rank or wire.Rank(), other.rank or wire.Rank()
    is_same_world = (its.world_size, its.slurm_job) == (others.world_size, others.slurm_job)
    return bool(its.world_size) and is_same_world and its.rank != others.rank


def _eldest(process: wire.Process, processes: dict[int, wire.Process]) -> int:
    """Returns the PID of the GPU process from which this one descends. In some jobs rank 0 starts the others."""
    for _ in range(_MAX_GENERATIONS):
        process = processes.get(process.launcher_pid or 0, process)
    return process.pid


def _first_siblings(processes: Iterable[wire.Process]) -> dict[int, int]:
    """Maps each PID to the lowest among the processes that its launcher started at about the same time."""
    starts: list[list[wire.Process]] = []
    for process in sorted(processes, key=lambda process: (process.launcher_pid or 0, process.age_seconds or 0)):
        if not (starts and _started_together(starts[-1][-1], process)):
            starts.append([])
        starts[-1].append(process)
    firsts: dict[int, int] = {}
    for siblings in starts:
        pids = [process.pid for process in siblings]
        firsts |= dict.fromkeys(pids, min(pids))
    return firsts


def _started_together(one: wire.Process, other: wire.Process) -> bool:
    seconds_apart = abs((one.age_seconds or 0) - (other.age_seconds or 0))
    return one.launcher_pid is not None and one.launcher_pid == other.launcher_pid and seconds_apart <= _START_SECONDS


def _is_a_whole_job(members: list[wire.Process]) -> bool:
    """Tells whether these are several processes, of which none counts on more ranks than they are."""
    world_sizes = (process.rank.world_size or 0 for process in members if process.rank)
    return len(members) > 1 and max(world_sizes, default=0) <= len(members)
