"""Takes ranks from processes' environments. Those hold secrets, so nothing but checked numbers leaves this module."""

import contextlib
import re
import threading
import time
from pathlib import Path

from gpu_probe import wire
from gpu_probe.progress import ancestry, stat

# Rank, local rank and size. The innermost launcher comes first: `srun torchrun` sets both Slurm's and its own.
_LAUNCHERS = (
    (b"RANK", b"LOCAL_RANK", b"WORLD_SIZE"),
    (b"OMPI_COMM_WORLD_RANK", b"OMPI_COMM_WORLD_LOCAL_RANK", b"OMPI_COMM_WORLD_SIZE"),
    (b"PMI_RANK", b"MPI_LOCALRANKID", b"PMI_SIZE"),
    (b"SLURM_PROCID", b"SLURM_LOCALID", b"SLURM_STEP_NUM_TASKS"),  # A batch script has SLURM_NTASKS too, and runs once.
)
_MAX_RANKS = 1 << 20
_MAX_SLURM_JOB = (1 << 32) - 1
# This is the kernel's usual limit. A pod gets several variables for each Service of its namespace.
_MAX_BYTES = 2 << 20
_NUMBER = re.compile(rb"([0-9]{1,10})\0")
_MAX_STUCK = 64
_SECONDS = 1.5
_SECONDS_EACH = 0.02  # After this long, the next read starts beside a slow one.


class Reader:
    """Reads each environment once, on a thread: the read blocks while the process is stuck in a driver."""

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._ranks: dict[stat.Identity, wire.Rank | None] = {}
        self._threads: list[threading.Thread] = []

    def sample(self, table: dict[int, stat.Stat], pids: list[int]) -> dict[int, wire.Rank | None]:
        """Returns each PID's rank. Those that there is no time for are read in a later sample."""
        deadline = time.monotonic() + _SECONDS
        for ended in [known for known in list(self._ranks) if not stat.has(table, known)]:
            del self._ranks[ended]
        started = []
        for identity in (table[pid].identity for pid in pids):
            self._threads = [running for running in self._threads if running.is_alive()]
            if identity not in self._ranks and len(self._threads) < _MAX_STUCK and time.monotonic() < deadline:
                self._ranks[identity] = None
                thread = threading.Thread(target=self._read, args=(table, identity), daemon=True)
                thread.start()
                thread.join(_SECONDS_EACH)
                if thread.is_alive():
                    self._threads.append(thread)
                    started.append(thread)
        for thread in started:
            thread.join(max(0.0, deadline - time.monotonic()))
        return {pid: self._ranks.get(table[pid].identity) for pid in pids}

    def _read(self, table: dict[int, stat.Stat], identity: stat.Identity) -> None:
        rank = self._own_rank(identity) or self._inherited_job(table, identity[0])
        if identity in self._ranks:
            self._ranks[identity] = rank

    def _inherited_job(self, table: dict[int, stat.Stat], pid: int) -> wire.Rank | None:
        """Returns the nearest ancestor's Slurm job, but never its rank. A new title wipes a process's environment."""
        for ancestor in ancestry.in_same_pod(self._proc, table, pid):
            if (rank := self._own_rank(ancestor)) and rank.slurm_job:
                return wire.Rank(slurm_job=rank.slurm_job)
        return None

    def _own_rank(self, identity: stat.Identity) -> wire.Rank | None:
        # No error is passed on, since its text might quote the file.
        with contextlib.suppress(Exception), open(f"{self._proc}/{identity[0]}/environ", "rb") as file:
            rank = parse(file.read(_MAX_BYTES + 1))
            if (now := stat.read(self._proc, identity[0])) and now.identity == identity:
                return rank
        return None


def parse(environment: bytes) -> wire.Rank | None:
    """Returns the rank that the innermost launcher set in this environment."""
    if len(environment) > _MAX_BYTES:  # The rest may hold the launcher that counts.
        return None
    entries = b"\0" + environment

    def number(name: bytes, least: int, most: int) -> int | None:
        start = entries.find(key := b"\0" + name + b"=")
        digits = _NUMBER.match(entries, start + len(key)) if start >= 0 else None
        return int(digits[1]) if digits and least <= int(digits[1]) <= most else None

    job = number(b"SLURM_JOB_ID", 1, _MAX_SLURM_JOB)
    ranks = []
    for rank_name, local_name, size_name in _LAUNCHERS:
        size = number(size_name, 1, _MAX_RANKS)
        highest = (size or _MAX_RANKS) - 1
        if (rank := number(rank_name, 0, highest)) is not None:
            ranks.append(wire.Rank(rank, number(local_name, 0, highest), size, job))
    ranks.sort(key=lambda candidate: candidate.world_size is None)  # A lone RANK may be a model's setting.
    return ranks[0] if ranks else wire.Rank(slurm_job=job) if job else None
