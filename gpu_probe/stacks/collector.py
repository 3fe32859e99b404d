"""Watches the GPU processes that it is given, and their descendants, and reports their stacks when the window ends."""

import dataclasses
import json
import time
from collections import defaultdict
from pathlib import Path

from gpu_probe import host, options, source, wire
from gpu_probe.progress import stat
from gpu_probe.stacks import memory, watch

_MAX_RANKS = 128
_MAX_LOADERS = 32
_MAX_WATCHES = 1024  # Each takes a thread, so many ranks get fewer loaders each.
# A rank's CPU time is limited to the first two together. The third is how much of either may go into repeated looks.
_MAIN_SECONDS, _LOADERS_SECONDS, _SAMPLING_SECONDS = 0.1, 0.15, 0.06
_LAST_LOOK_SECONDS = 3.0
_MAX_BYTES = 2 << 20  # This is the stacks' part of a report. Each rank has an equal share.


class _Rank:
    """The watches of one GPU process. Its loaders share a budget, and so can't use up its own."""

    def __init__(self, proc: Path, process: stat.Identity, seconds: float) -> None:
        self._proc = proc
        self._budget = memory.Budget(_LOADERS_SECONDS)
        self.main = watch.Watch(proc, process, memory.Budget(_MAIN_SECONDS), seconds, _SAMPLING_SECONDS)
        self.loaders: dict[stat.Identity, watch.Watch] = {}

    def follow(self, loaders: list[stat.Identity], seconds: float) -> None:
        """Watches these loaders from now on, and no others."""
        for ended in self.loaders.keys() - loaders:
            self.loaders.pop(ended).finish()
        for loader in loaders:
            if loader not in self.loaders:
                share = _SAMPLING_SECONDS / len(loaders)
                self.loaders[loader] = watch.Watch(self._proc, loader, self._budget, seconds, share)

    def finish(self) -> None:
        for watched in (self.main, *self.loaders.values()):
            watched.finish()

    def stacks(self, pid: int, deadline: float) -> list[wire.Stack]:
        main = self.main.result(pid, "main", deadline)
        loaders = (loader.result(pid, "loader", deadline) for loader in self.loaders.values())
        return [main, *(stack for stack in loaders if stack.reason not in (memory.NOT_PYTHON, memory.ENDED))]


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._proc = node.proc
        self._asked: set[int] = set()
        self._ranks: dict[stat.Identity, _Rank] = {}

    def collect(self, emit: source.Emit, request: tuple[list[int], float]) -> None:
        """Takes the PIDs and the seconds that are left of the window. When none are left, it emits the stacks."""
        pids, seconds = request
        if seconds and self._asked.issuperset(pids):
            return
        self._asked.update(pids)
        table = stat.table(self._proc) if pids else {}
        self._follow(table, [pid for pid in pids if pid in table], seconds)
        if seconds:
            return
        for rank in self._ranks.values():
            rank.finish()
        deadline = time.monotonic() + _LAST_LOOK_SECONDS
        by_rank = []
        for pid in pids:
            if pid in table and table[pid].identity in self._ranks:
                by_rank.append(self._ranks[table[pid].identity].stacks(pid, deadline))
            else:
                by_rank.append([wire.Stack([pid], reason=memory.TOO_MANY if pid in table else memory.ENDED)])
        emit(wire.STACKS, merge(by_rank, _MAX_BYTES // max(1, len(self._ranks))))

    def _follow(self, table: dict[int, stat.Stat], pids: list[int], seconds: float) -> None:
        for ended in [known for known in self._ranks if not stat.has(table, known)]:
            self._ranks.pop(ended).finish()
        children = defaultdict(list)
        for pid in table.keys() - pids:  # A child that uses a GPU itself is a rank, and no loader.
            children[table[pid].parent].append(table[pid].identity)
        most_loaders = min(_MAX_LOADERS, _MAX_WATCHES // min(max(1, len(pids)), _MAX_RANKS))
        for process in (table[pid].identity for pid in pids):
            if process not in self._ranks and len(self._ranks) < _MAX_RANKS:
                self._ranks[process] = _Rank(self._proc, process, seconds)
            if process in self._ranks:
                self._ranks[process].follow(_descendants(children, process, most_loaders), seconds)


def _descendants(children: dict[int, list[stat.Identity]], root: stat.Identity, most: int) -> list[stat.Identity]:
    """Returns the nearest descendants, and among siblings the oldest first."""
    family = [root]
    for pid, _ in family:
        oldest_first = sorted(children.get(pid, ()), key=lambda child: child[::-1])
        family += oldest_first[: most + 1 - len(family)]
    return family[1:]


def merge(by_rank: list[list[wire.Stack]], share_bytes: int) -> list[wire.Stack]:
    """Merges equal stacks. One that would take its rank beyond its share of the report loses its frames."""
    merged: dict[str, wire.Stack] = {}
    for stacks in by_rank:
        left_bytes = share_bytes
        for stack in stacks:
            [pid], key = stack.pids, _encoded(stack)
            kept = dataclasses.replace(stack, pids=[])
            if stack.frames and key not in merged:
                if len(key) <= left_bytes:
                    left_bytes -= len(key)
                else:
                    kept = wire.Stack([], stack.role, reason=memory.TOO_LARGE)
                    key = _encoded(kept)
            merged.setdefault(key, kept)
            if pid not in merged[key].pids[-1:]:
                merged[key].pids.append(pid)
    return list(merged.values())


def _encoded(stack: wire.Stack) -> str:
    """Returns all but the PIDs, at about the length that it has in a report."""
    frames = [{name: getattr(frame, name) for name in wire.Frame.__slots__} for frame in stack.frames]
    return json.dumps([stack.role, stack.moving, stack.reason, frames])
