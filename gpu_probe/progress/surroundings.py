"""Follows what a process shares with its neighbours: its pod's network traffic, and its cgroup's CPU limit."""

import functools
import glob
import os
import re
import time
from pathlib import Path, PurePosixPath

from gpu_probe import host, wire
from gpu_probe.progress import stat

_CPU_CGROUP = re.compile(r"^\d+:(?:[^:]*,)?cpu(?:,[^:]*)?:(.*)", re.MULTILINE)
_UNIFIED_CGROUP = re.compile(r"^0::(.*)", re.MULTILINE)
_THROTTLING = re.compile(r"^nr_periods (\d+)\nnr_throttled (\d+)", re.MULTILINE)
_MAX_HIDDEN_LEVELS = 4  # The probe's own cgroup lies no deeper below the root.
_MAX_LEVELS = 12
_SECONDS = 0.5  # Processes that are not reached in this time lack these figures in this sample.

_Totals = tuple[int, ...]


class Watcher:
    """Reads each network namespace and each cgroup once in a sample, however many processes are in it."""

    def __init__(self, node: host.Host) -> None:
        self._node = node
        self._sampled_at = 0.0
        self._traffic: dict[int, _Totals | None] = {}
        self._periods: dict[Path, _Totals | None] = {}

    def add_to(self, progresses: dict[int, wire.Progress]) -> None:
        """Fills in each PID's figures since the previous sample."""
        now, proc = time.monotonic(), self._node.proc
        traffic: dict[int, _Totals | None] = {}
        periods: dict[Path, _Totals | None] = {}
        nodes_network = _network_of(proc, 1)
        for pid, progress in progresses.items():
            if time.monotonic() > now + _SECONDS:
                break
            network = _network_of(proc, pid)
            if network and nodes_network and network != nodes_network:
                if network not in traffic:
                    traffic[network] = _parse_traffic(stat.text(proc, pid, "net/dev"))
                if growth := _growth(traffic[network], self._traffic.get(network)):
                    rates = [round(count / (now - self._sampled_at), 1) for count in max(growth[:2], growth[2:])]
                    progress.network_bytes_per_second, progress.network_packets_per_second = rates
            progress.throttled_percent = self._throttled_percent(pid, periods)
        self._sampled_at, self._traffic, self._periods = now, traffic, periods

    def _throttled_percent(self, pid: int, periods: dict[Path, _Totals | None]) -> float | None:
        """Returns the figure of the most throttled level, since the limit may be the pod's or a Slurm job's."""
        shares = []
        for cgroup in _cpu_cgroups(self._node, stat.text(self._node.proc, pid, "cgroup")):
            if cgroup not in periods:
                counts = _THROTTLING.search(host.read_text(cgroup / "cpu.stat") or "")
                periods[cgroup] = (int(counts[1]), int(counts[2])) if counts else None
            if growth := _growth(periods[cgroup], self._periods.get(cgroup)):
                elapsed, throttled = growth
                shares.append(round(100 * throttled / max(elapsed, throttled, 1), 1))
        return max(shares, default=None)


def _growth(new: _Totals | None, old: _Totals | None) -> _Totals | None:
    """Returns how counters grew, or None if they were not read twice or were reset."""
    if new is None or old is None:
        return None
    growth = tuple(after - before for after, before in zip(new, old, strict=True))
    return growth if min(growth) >= 0 else None


def _network_of(proc: Path, pid: int) -> int | None:
    """Identifies a network namespace by the inode of its counters. Unlike `ns/net`, that needs no privilege."""
    try:
        return os.stat(f"{proc}/{pid}/net/dev").st_ino
    except OSError:
        return None


def _parse_traffic(table: str) -> _Totals | None:
    """Returns the bytes and packets that all interfaces received, and then those that they sent."""
    interfaces = [line.rpartition(":")[2].split() for line in table.splitlines()[2:]]
    return tuple(sum(int(counts[column]) for counts in interfaces) for column in (0, 1, 8, 9)) if interfaces else None


@functools.lru_cache(maxsize=256)
def _cpu_cgroups(node: host.Host, membership: str) -> list[Path]:
    """Returns the directories of the CPU cgroup that /proc/PID/cgroup names, and of those above it."""
    version_1 = _CPU_CGROUP.search(membership)
    if not (line := version_1 or _UNIFIED_CGROUP.search(membership)):
        return []
    root, parts = node.path("/sys/fs/cgroup/cpu" if version_1 else "/sys/fs/cgroup"), PurePosixPath(line[1]).parts[1:]
    names = [glob.escape(part) for part in parts if part != ".."][:_MAX_LEVELS]
    # In a cgroup namespace, the path climbs from the probe's own cgroup, and leaves out the levels that both share.
    for hidden in range(_MAX_HIDDEN_LEVELS if ".." in parts else 1):
        for found in glob.iglob(os.path.join(*["*"] * hidden, *names, "cpu.stat"), root_dir=root):
            return [root / level for level in PurePosixPath(found).parents]
    return []
