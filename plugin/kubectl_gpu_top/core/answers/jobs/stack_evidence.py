"""Explains a verdict by the ranks' stacks. It never changes one: a checkpoint splits the ranks just as a hang does."""

import dataclasses
from collections import Counter

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers.jobs import grouping, ranks, stacks, verdicts

_ODD_ONE_IN = 32  # A larger share of the ranks may be a pipeline stage, which is rightly elsewhere than the others.
_LEAST_MAJORITY = 3  # Every other group is at least this many times as large as the odd ranks are together.
_MAX_PLACES = 3


def advice(group: grouping.Group) -> str:
    """Returns the sentence with the command that reads a job's stacks."""
    if group.namespace is None:
        command = shell.command("kubectl gpu-top jobs {} --local --stacks", group.name)
    else:
        command = shell.command("kubectl gpu-top jobs {} -n {} --stacks", group.name, group.namespace)
    return f"See where each rank is: {command}."


def explain(peers: grouping.RankGroup, judgement: verdicts.Judgement, found: stacks.ByProcess) -> verdicts.Judgement:
    """Adds where the ranks are to the evidence, and names the odd ranks of a stalled job that has no suspect."""
    places = stacks.places([peers], found)
    if judgement.verdict == "working" or not any(place.first.frames for place in places):
        return judgement
    explained = dataclasses.replace(judgement)
    lacks_a_suspect = judgement.verdict == "stalled" and not (judgement.suspects or judgement.missing)
    if lacks_a_suspect and (odd := _odd_ranks(places)):
        explained.suspects = odd
        names = text.some([rank.title for rank in odd], 1)
        explained.evidence += f"; but the stacks single out {names}"
        explained.remedy = f"Start with the code and the log of {names}. {explained.remedy}"
    explained.evidence += "; " + _summary(places, set(explained.suspects))
    return explained


def _odd_ranks(places: list[stacks.Place]) -> dict[ranks.Rank, str]:
    """Returns the few ranks that are elsewhere while the others stand still, with the evidence.

    It names none if a rank was not read, since that may be the one at fault.
    """
    mains = [place for place in places if place.role == "main"]
    if not all(place.first.frames for place in mains):
        return {}
    most_odd = max(1, sum(len(place.stacks) for place in mains) // _ODD_ONE_IN)
    odd = {rank: stack for place in mains if len(place.stacks) <= most_odd for rank, stack in place.stacks.items()}
    usual = [place for place in mains if len(place.stacks) > most_odd]
    if len(odd) > most_odd or not usual or len(usual[-1].stacks) < _LEAST_MAJORITY * len(odd):
        return {}
    are_still = [stack.moving is False for place in usual for stack in place.stacks.values()]
    if 2 * sum(are_still) <= len(are_still):  # Ranks that move are apart by chance.
        return {}
    return {rank: f"it is at {stacks.where(stack.frames)}, away from the other ranks" for rank, stack in odd.items()}


def _summary(places: list[stacks.Place], suspects: set[ranks.Rank]) -> str:
    """Returns clauses such as `63 ranks at train.py:146 backward; rank 17 at data.py:30 __getitem__, in its loader`."""
    mains = [place for place in places if place.role == "main"]
    largest, *others = mains
    others.sort(key=lambda place: suspects.isdisjoint(place.stacks))
    shown = [largest, *others[: _MAX_PLACES - 1]]
    telling = (place for place in places if _is_telling_loader(place, largest))
    shown += sorted(telling, key=lambda place: suspects.isdisjoint(place.stacks))[:1]
    labels = Counter(stacks.where(place.first.frames) for place in shown if place.first.frames)
    clauses = [_clause(place, labels) for place in shown]
    if left_out := sum(len(place.stacks) for place in others[_MAX_PLACES - 1 :]):
        clauses.append(f"{text.plural(left_out, 'rank')} elsewhere")
    return "; ".join(clauses)


def _is_telling_loader(place: stacks.Place, largest: stacks.Place) -> bool:
    """Tells whether loaders are in the job's own code, at a place where those of the largest group are not."""
    is_own_code = stacks.own_depth(place.first.frames) is not None
    return place.role == "loader" and is_own_code and largest.stacks.keys().isdisjoint(place.stacks)


def _clause(place: stacks.Place, labels: Counter[str]) -> str:
    """Says who is at a place. If `labels` counts its name twice, the innermost call tells the two apart."""
    count, frames = len(place.stacks), place.first.frames
    who = next(iter(place.stacks)).title if count == 1 else text.plural(count, "rank")
    if not frames:
        return f"{who} not read"
    where = stacks.where(frames)
    if labels[where] > 1:
        where += f" ({stacks.label(frames[0].file, frames[0].line, frames[0].function)})"
    in_loader = ", in its loader" if count == 1 else ", in their loaders"
    return f"{who} at {where}" + (in_loader if place.role == "loader" else "")
