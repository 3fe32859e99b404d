"""Finds the faulty card under a job. It matters whatever the verdict, since a restart may land on it again."""

from collections.abc import Collection
from typing import NamedTuple

from kubectl_gpu_top.core.answers.jobs import ranks
from kubectl_gpu_top.core.attribution import causes, model


class CardFault(NamedTuple):
    summary: str
    remedy: str


def is_critical(rank: ranks.Rank) -> bool:
    return any(fault.severity == "critical" for fault in _faults(rank))


def describe(rank: ranks.Rank) -> str | None:
    """Names the serious faults of a rank's card, or returns None if it has none."""
    return ", ".join(dict.fromkeys(fault.cause for fault in _faults(rank))) or None


def leading(view: model.View, members: list[ranks.Rank], suspects: Collection[ranks.Rank]) -> CardFault | None:
    """Returns the fault to deal with first: a critical one, and among equals one under a suspect."""
    on_faulty_cards = [rank for rank in members if _faults(rank)]
    rank = max(on_faulty_cards, key=lambda rank: (is_critical(rank), rank in suspects), default=None)
    advised = causes.leading(view.by_node[rank.gpu.node], rank.gpu) if rank and rank.gpu else None
    if rank is None or advised is None:
        return None
    others = len(on_faulty_cards) - 1
    place = "/".join(filter(None, (rank.node, rank.gpu.device if rank.gpu else None)))
    summary = f"card {place} is faulty ({describe(rank)})" + (f", like {others:,} more" if others else "")
    return CardFault(summary, f"Card {place} is faulty ({advised.fault.cause}). {advised.remedy.rstrip('.')}.")


def _faults(rank: ranks.Rank) -> list[model.Fault]:
    """Returns nothing for a card that was not read, since the verdict says what is wrong with its node."""
    return rank.gpu.serious_faults if rank.gpu and rank.absence != "unread" else []
