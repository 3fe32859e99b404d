"""Finds the processes that have a DRM node open, and how busy they kept each engine."""

import contextlib
import dataclasses
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from gpu_probe import host, wire
from gpu_probe.gpus.drm import cards, fdinfo

ENCODERS = ("enc", "enc_1", "video", "vcs")  # Intel's video engines do both.
DECODERS = ("dec", "jpeg", "video", "vcs")
_VIDEO = {*ENCODERS, *DECODERS, "vpe", "video-enhance", "vecs"}


@dataclasses.dataclass
class Use:
    """One client: an open node, however many descriptors and processes share it."""

    pid: int
    node: str
    client: fdinfo.Client | None  # This is None on old kernels, and while the card sleeps.
    percent: dict[str, float] | None = None  # This is each engine's load since the previous scan.


class Tracker:
    """Scans /proc for DRM clients, and keeps their counters for the next scan."""

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._before: dict[tuple[str | None, int], dict[str, fdinfo.Engine]] = {}
        self.scanned_at: float | None = None
        self.complete = True  # This is False if some process's descriptors were closed to us.

    def scan(self, nodes: Collection[str], asleep: Iterable[cards.DrmCard]) -> list[Use]:
        """Returns every client of these nodes, with its load since the previous scan."""
        unread = {name for card in asleep for name in card.nodes}  # xe wakes a card to fill in fdinfo.
        now, uses, after = time.monotonic(), [], {}
        for pid, descriptor, node in self._descriptors(nodes):
            text = "" if node in unread else host.read_text(self._proc / str(pid) / "fdinfo" / descriptor)
            if text is None:  # The descriptor was closed meanwhile.
                continue
            if (client := fdinfo.parse(text)) is None:
                uses.append(Use(pid, node, None))
            elif (key := (client.pci_address, client.id)) not in after:
                before = self._before.get(key)
                # A counter may step back for a while, and must not count the same work again when it recovers.
                after[key] = {
                    name: dataclasses.replace(engine, busy=max(engine.busy, (before or {}).get(name, engine).busy))
                    for name, engine in client.engines.items()
                }
                uses.append(Use(pid, node, client, self._percent(before, client, now)))
        self._before, self.scanned_at = after, now
        return uses

    def _percent(
        self, before: dict[str, fdinfo.Engine] | None, client: fdinfo.Client, now: float
    ) -> dict[str, float] | None:
        """Returns a client's load by engine, or None if there are no counters to compare."""
        if self.scanned_at is None or not client.has_counters:
            return None
        percent = {}
        for name, engine in client.engines.items():
            # A new client starts from 0, as does an engine that amdgpu left out while it was unused.
            earlier = (before or {}).get(name) or fdinfo.Engine(0)
            if engine.clock is not None and earlier.clock is None:
                return None
            percent[name] = fdinfo.busy_percent(earlier, engine, now - self.scanned_at)
        return percent

    def _descriptors(self, nodes: Collection[str]) -> Iterator[tuple[int, str, str]]:
        """Yields the PID, descriptor and node of every open file that is one of these nodes."""
        self.complete = True
        for pid in sorted(int(name) for name in os.listdir(self._proc) if name.isdecimal()):
            directory = f"{self._proc}/{pid}/fd"
            try:
                for descriptor in os.listdir(directory):
                    with contextlib.suppress(FileNotFoundError):
                        target = os.readlink(f"{directory}/{descriptor}")
                        if "/dev/dri/" in target and (node := os.path.basename(target)) in nodes:
                            yield pid, descriptor, node
            except PermissionError:
                self.complete = False
            except OSError:  # The process has ended.
                continue


def processes(uses: Iterable[Use]) -> list[wire.Process]:
    """Adds up the clients of each process."""
    by_pid = defaultdict(list)
    for use in uses:
        by_pid[use.pid].append(use)
    listed = []
    for pid, process_uses in by_pid.items():
        sizes = [use.client.memory_bytes for use in process_uses if use.client and use.client.memory_bytes is not None]
        listed.append(
            wire.Process(pid, sum(sizes) if sizes else None, busiest(process_uses), busiest(process_uses, _VIDEO))
        )
    return listed


def busiest(uses: list[Use], engines: Collection[str] | None = None) -> float | None:
    """Returns the load on the busiest of these engines. By default, all engines count but those for video."""
    totals: dict[str, float] = defaultdict(float)
    for use in uses:
        for name, percent in (use.percent or {}).items():
            if name not in _VIDEO if engines is None else name in engines:
                totals[name] += percent
    most = round(min(100.0, max(totals.values(), default=0.0)), 2)
    return None if not most and any(use.percent is None for use in uses) else most
