"""Follows the I/O and CPU time of GPU processes and their descendants from one sample to the next.

When a parent waits for a child, the kernel adds all that the child ever did to the parent's counters. That is how a
child that lived between two samples is seen. Of one that was seen before, the part already reported is taken off again.
"""

import operator
import os
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpu_probe import wire
from gpu_probe.progress import stat

_MAX_TREE = 1024  # In a larger tree, only the GPU process's own state and CPU time are known.
_SECONDS = 2.0  # Processes that are not read in this time have no progress in this sample.
_ATTEMPTS = 3
_IO = re.compile(rb"rchar: (\d+)\nwchar: (\d+)\n.*\nread_bytes: (\d+)\nwrite_bytes: (\d+)", re.DOTALL)
_NO_IO = (0, 0, 0, 0)
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class _Counts(NamedTuple):
    """The counters to which a child's are added. Page faults show that this happened, as every process has some."""

    read: int = 0  # These two count calls such as read and write, and miss mapped files.
    written: int = 0
    fetched: int = 0  # These two count what comes from storage or is bound for it, and miss the page cache.
    stored: int = 0
    major_faults: int = 0  # On FUSE, only these show that a mapped file is read.
    ticks: int = 0
    faults: int = 0

    def minus(self, other: "_Counts") -> "_Counts":
        return _Counts(*map(operator.sub, self, other))


@dataclass(slots=True)
class _Member:
    """A process in the tree of a GPU process, which is that process and its descendants."""

    now: stat.Stat
    root: stat.Identity  # This is the GPU process that it counts for.
    io: tuple[int, ...] | None

    @property
    def counts(self) -> _Counts:
        now = self.now
        return _Counts._make((*(self.io or _NO_IO), now.major_faults, now.reaped_ticks, now.reaped_faults))

    @property
    def final_counts(self) -> _Counts:
        """Returns the least that its parent's counters gain once it is reaped."""
        now = self.now
        return self.counts._replace(ticks=now.ticks + now.reaped_ticks, faults=now.faults + now.reaped_faults)


_Members = dict[stat.Identity, _Member]


class Tracker:
    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._sampled_at = 0.0
        self._existed: dict[int, stat.Stat] = {}
        self._members: _Members = {}
        self._not_yet_inherited: list[tuple[stat.Identity, _Counts]] = []

    def sample(self, table: dict[int, stat.Stat], pids: list[int]) -> dict[int, wire.Progress]:
        """Returns each PID's state, and the rates of its tree since the previous sample."""
        now = time.monotonic()
        members: _Members = {}
        trees, progress = {}, {}
        for pid, relatives in self._trees(table, pids).items():
            if time.monotonic() > now + _SECONDS:
                break
            root, is_complete = table[pid].identity, len(relatives) <= _MAX_TREE
            tree = [member for seen in relatives[: None if is_complete else 1] if (member := self._read(seen, root))]
            if tree and tree[0].now.identity == root:
                members |= {member.now.identity: member for member in tree}
                trees[pid] = tree, is_complete
                progress[pid] = wire.Progress(stat.state(self._proc, tree[0].now))
        growth = self._growth(members)
        for pid, (tree, is_complete) in trees.items():
            self._add_rates(progress[pid], tree, growth if is_complete else {}, now - self._sampled_at)
        self._sampled_at, self._members, self._existed = now, members, table
        return progress

    def _trees(self, table: dict[int, stat.Stat], pids: list[int]) -> dict[int, list[stat.Stat]]:
        """Returns each process with its descendants, parents first. An orphan stays in its tree."""
        children = defaultdict(list)
        for pid, process in table.items():
            children[process.parent].append(pid)
        trees: dict[int, list[stat.Stat]] = {pid: [] for pid in pids}
        taken = set(pids)

        def gather(first: int, tree: list[stat.Stat]) -> None:
            waiting = [first]
            while waiting:
                tree.append(table[pid := waiting.pop()])
                new_children = [child for child in children.get(pid, ()) if child not in taken]
                waiting += new_children
                taken.update(new_children)

        for pid in pids:
            gather(pid, trees[pid])
        for (pid, _), old in self._members.items():
            is_orphan = pid not in taken and stat.has(table, old.now.identity)
            if is_orphan and old.root[0] in trees and stat.has(table, old.root):
                taken.add(pid)
                gather(pid, trees[old.root[0]])
        return trees

    def _read(self, seen: stat.Stat, root: stat.Identity) -> _Member | None:
        """Reads a process's I/O and stat, and again if it reaps a child between the two. None means that it ended."""
        pid = seen.identity[0]
        for _ in range(_ATTEMPTS):
            io = _IO.match(stat.content(f"{self._proc}/{pid}/io") or b"")
            now = stat.read(self._proc, pid)
            if now is None or now.identity != seen.identity:
                return None
            if io is None and now.state == "Z" and now.identity != root:  # Only root may read a zombie's I/O.
                return _Member(now, root, old.io if (old := self._members.get(now.identity)) else _NO_IO)
            if now.reaped_faults == seen.reaped_faults:
                break
            seen = now
        return _Member(seen, root, tuple(map(int, io.groups())) if io else None)

    def _growth(self, members: _Members) -> dict[stat.Identity, _Counts]:
        """Returns how each member's counters grew, less what was already reported of the children that it reaped."""
        growth = {}
        for identity, member in members.items():
            if old := self._members.get(identity):
                growth[identity] = member.counts.minus(old.counts)
            elif not stat.has(self._existed, identity):
                growth[identity] = member.counts

        def settle(parent: stat.Identity, final_counts: _Counts) -> bool:
            """Takes a reaped child's counts off its parent's growth. Returns False if they have not shown up there."""
            if is_inherited := parent in growth and min(growth[parent].minus(final_counts)) >= 0:
                growth[parent] = growth[parent].minus(final_counts)
            return is_inherited

        for debt in self._not_yet_inherited:
            settle(*debt)
        # A child that was reaped just after its parent was read shows there in the next sample. If nobody waited for
        # it, it never does.
        self._not_yet_inherited = [debt for debt in self._departed(members) if not settle(*debt)]
        return growth

    def _departed(self, members: _Members) -> list[tuple[stat.Identity, _Counts]]:
        """Returns, for each member that has gone, its nearest living ancestor and the counts that this may inherit."""
        gone = [old for identity, old in self._members.items() if identity not in members]
        by_pid = {identity[0]: member for identity, member in self._members.items()} if gone else {}
        departed = []
        for old in gone:
            ancestor: _Member | None = old
            for _ in range(_MAX_TREE):
                if ancestor is None or ancestor.now.identity in members:
                    break
                ancestor = by_pid.get(ancestor.now.parent)
            if ancestor:
                departed.append((ancestor.now.identity, old.final_counts))
        return departed

    def _add_rates(
        self, progress: wire.Progress, tree: list[_Member], growth: dict[stat.Identity, _Counts], seconds: float
    ) -> None:
        """Fills in the rates that are known for the whole tree, whose first member is the GPU process."""
        earlier = [self._members.get(member.now.identity) for member in tree]
        if earlier[0] is None or earlier[0].root != tree[0].root:
            return
        percent_per_tick = 100 / os.sysconf("SC_CLK_TCK") / seconds
        ticks = [max(0, new.now.ticks - (old.now.ticks if old else 0)) for new, old in zip(tree, earlier, strict=True)]
        progress.cpu_percent = round(ticks[0] * percent_per_tick, 1)
        if any(member.now.identity not in growth for member in tree):
            return
        total = _Counts._make(map(sum, zip(*(growth[member.now.identity] for member in tree), strict=True)))
        progress.children_cpu_percent = round((sum(ticks[1:]) + total.ticks) * percent_per_tick, 1)
        progress.busiest_child_cpu_percent = round(max(ticks[1:], default=0) * percent_per_tick, 1)
        if all(member.io for member in (*tree, *earlier) if member):
            # The counters overlap, so the largest is the least that was moved.
            read = max(total.read, total.fetched, total.major_faults * _PAGE_BYTES)
            progress.read_bytes_per_second = round(read / seconds, 1)
            progress.written_bytes_per_second = round(max(total.written, total.stored) / seconds, 1)
