"""Groups a job's ranks by where their Python stacks are. Field names are those of `-o json`.

A tenant chooses the names in a stack. They are only compared with each other, so `--redact` changes no group.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.answers.jobs import grouping, ranks
from kubectl_gpu_top.core.facts.cluster import natural
from kubectl_gpu_top.core.facts.snapshot import Snapshot

_MAX_FRAMES = 200
_MAX_NAME_LENGTH = 200
_MAX_WORD_LENGTH = 60
_DECORATOR = re.compile("wrap|decorat")  # PyTorch's collectives are all called through a function named `wrapper`.
_NOT_IN_A_WORD = re.compile(r"[^\w.<>-]")

Role = Literal["main", "loader"]
ByProcess = dict[tuple[str | None, int], list[wire.Stack]]  # The key is a GPU process's node and PID.


class Frame(msgspec.Struct, kw_only=True, gc=False):
    file: str
    function: str
    line: int | None


class StackGroup(msgspec.Struct, kw_only=True, gc=False):
    ranks: list[int]  # A rank whose number is unknown is only in `count`.
    count: int
    pods: list[str]
    role: Role
    moving: bool | None
    place: str | None  # This is the job's own innermost line and what it calls, such as `train.py:146 backward`.
    frames: list[Frame]  # This is the group's most common stack, innermost first.
    reason: str | None  # It says why there are no frames.


@dataclass(eq=False)
class Place:
    """Holds the ranks that are at one place, or that are unknown for one reason, each with its stack."""

    role: Role
    stacks: dict[ranks.Rank, wire.Stack] = field(default_factory=dict)

    @property
    def first(self) -> wire.Stack:
        return next(iter(self.stacks.values()))

    @property
    def moving(self) -> bool | None:
        """Tells whether any of the stacks moved. They stand still only if each was seen to."""
        seen = {stack.moving for stack in self.stacks.values()}
        return True if True in seen else None if None in seen else False


def by_process(snapshot: Snapshot) -> ByProcess:
    """Returns the stacks of each GPU process and of its loaders."""
    found = defaultdict(list)
    for node, probe in snapshot.probes.items():
        for stack in (probe.report and probe.report.stacks) or ():
            for pid in stack.pids:
                found[node, pid].append(stack)
    return dict(found.items())


def were_read(snapshot: Snapshot) -> bool:
    return any(probe.report and probe.report.stacks is not None for probe in snapshot.probes.values())


def places(rank_groups: Iterable[grouping.RankGroup], found: ByProcess) -> list[Place]:
    """Returns where the ranks are, and then where their loaders are. The largest groups come first."""
    by_key: dict[Hashable, Place] = {}
    for rank in _one_for_each_process(rank_groups):
        for stack in _stacks_of(rank, found):
            role: Role = "main" if stack.role == "main" else "loader"
            stacks = by_key.setdefault((role, _grouping_key(stack)), Place(role)).stacks
            if rank not in stacks or stack.moving:  # Of a rank's loaders at one place, one that moves stands for all.
                stacks[rank] = stack
    return sorted(by_key.values(), key=lambda place: (place.role != "main", not place.first.frames, -len(place.stacks)))


def _one_for_each_process(rank_groups: Iterable[grouping.RankGroup]) -> Iterator[ranks.Rank]:
    """Yields the ranks without spare cards. A process that drives several cards has one stack, and counts once."""
    seen = set()
    for peers in rank_groups:
        for rank in peers.members:
            identity = (rank.node, rank.process.pid) if rank.process else rank
            if identity not in seen and (rank.process or rank.absence or not peers.has_spare_cards):
                seen.add(identity)
                yield rank


def _stacks_of(rank: ranks.Rank, found: ByProcess) -> list[wire.Stack]:
    """Returns a rank's stacks. If its own is missing, one without frames stands in for it and gives the reason."""
    if rank.process is None:
        return [wire.Stack([], reason=rank.why_absent or "no process was seen on its card")]
    return found.get((rank.node, rank.process.pid)) or [wire.Stack([], reason="its stack was not read")]


def _grouping_key(stack: wire.Stack) -> Hashable:
    """Returns the job's own innermost line and the innermost of all. A job that is all libraries is compared whole."""
    own = own_depth(stack.frames)
    return _comparable(stack.frames if own is None else [stack.frames[own], stack.frames[0]]) or stack.reason


def _comparable(frames: list[wire.Frame]) -> tuple[Hashable, ...]:
    return tuple((frame.file, frame.function, frame.line) for frame in frames)


def own_depth(frames: list[wire.Frame]) -> int | None:
    """Returns the position of the innermost frame that is the job's own code."""
    return next((depth for depth, frame in enumerate(frames) if not frame.is_library), None)


def where(frames: list[wire.Frame]) -> str:
    """Names the job's own innermost line and the library function that it calls, or else the function that it is in."""
    depth = own_depth(frames) or 0
    called = (frame.function for frame in reversed(frames[:depth]) if not _DECORATOR.search(frame.function))
    return label(frames[depth].file, frames[depth].line, next(called, frames[depth].function))


def label(file: str, line: int | None, function: str) -> str:
    """Returns two short words, such as `train.py:146 backward`, which can't pass for a sentence or a command."""
    return f"{_as_word(file.rpartition('/')[2])}:{'?' if line is None else line} {_as_word(function)}"


def _as_word(name: str) -> str:
    return _NOT_IN_A_WORD.sub("?", name[:_MAX_WORD_LENGTH]) or "?"


def row(place: Place) -> StackGroup:
    frames = _most_common_frames(place)
    return StackGroup(
        ranks=sorted({int(number) for number in known(rank.number for rank in place.stacks)}),
        count=len(place.stacks),
        pods=sorted(filter(None, {rank.pod_name for rank in place.stacks}), key=natural),
        role=place.role,
        moving=place.moving,
        place=where(frames) if frames else None,
        frames=[
            Frame(file=frame.file[-_MAX_NAME_LENGTH:], function=frame.function[:_MAX_NAME_LENGTH], line=frame.line)
            for frame in frames[:_MAX_FRAMES]
        ],
        reason=None if frames else (place.first.reason or "it runs no Python code")[:_MAX_NAME_LENGTH],
    )


def _most_common_frames(place: Place) -> list[wire.Frame]:
    comparable = [_comparable(stack.frames) for stack in place.stacks.values()]
    [(most_common, _)] = Counter(comparable).most_common(1)
    return list(place.stacks.values())[comparable.index(most_common)].frames
