"""Stacks for the ranks of a job from `training`, as a probe reports them."""

import dataclasses

from gpu_probe import wire


def own(file, function, line):
    return wire.Frame(f"/app/{file}", function, line)


def library(file, function, line):
    return wire.Frame(f"/usr/lib/python3.12/site-packages/torch/{file}", function, line, is_library=True)


@dataclasses.dataclass(frozen=True)
class At:
    main: list
    loader: list | None = None
    moving: bool | None = False
    reason: str | None = None

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


def calling(line, *inner):
    return [*inner, own("train.py", "main", line), own("train.py", "<module>", 170)]


_WORKER = library("utils/data/_utils/worker.py", "_worker_loop", 315)
_ENGINE = library("autograd/graph.py", "_engine_run_backward", 829)
_NEXT = library("utils/data/dataloader.py", "__next__", 734)
WAITS = At(
    calling(146, _ENGINE, library("_tensor.py", "backward", 647)),
    calling(139, library("queues.py", "get", 113), _WORKER),
)
STARVES = At(
    calling(139, library("utils/data/dataloader.py", "_try_get_data", 1291), _NEXT),
    calling(139, own("data.py", "__getitem__", 30), _WORKER),
)
BARRIER = WAITS.but(main=calling(155, library("distributed/distributed_c10d.py", "barrier", 4811)))
UNREAD = At([], moving=None, reason="it is not Python")


def add(facts, places):
    """Gives each process the next of `places`, in the order of the ranks."""
    remaining = iter(places)
    for probe in facts.probes.values():
        probe.report.stacks = []
        for process in (reading.processes[0] for reading in probe.report.sample.readings):
            at = next(remaining)
            probe.report.stacks.append(wire.Stack([process.pid], "main", at.main, at.moving, at.reason))
            if at.loader:
                probe.report.stacks.append(wire.Stack([process.pid], "loader", at.loader, at.moving))
    return facts
