"""Words the evidence about several ranks."""

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers.jobs import ranks


def doing(rank: ranks.Rank) -> str:
    """Says how a rank makes progress, such as `writing and reading`."""
    return " and ".join(rank.host.progress) if rank.host.progress and rank.activity != "working" else "computing"


def waiting_for(busy: list[ranks.Rank]) -> str:
    return f"waiting for {names(busy)}, which is {doing(busy[0])}"


def how_many(subset: list[ranks.Rank], members: list[ranks.Rank], verb: str) -> str:
    """Returns a clause such as `7 of 8 GPUs spin`."""
    if len(members) == 1:
        return f"the GPU {verb}s"
    if len(subset) == len(members) == 2:
        return f"both GPUs {verb}"
    return f"{'all' if len(subset) == len(members) else f'{len(subset):,} of'} {len(members):,} GPUs {verb}"


def prefix(subset: list[ranks.Rank], members: list[ranks.Rank]) -> str:
    """Names the ranks that the following words are about, unless that is all of them."""
    return "" if len(subset) == len(members) else f"{names(subset)}: "


def names(subset: list[ranks.Rank]) -> str:
    """Names the first rank and counts the others. The devices of a pod that was not read share one title."""
    return text.some(list(dict.fromkeys(rank.title for rank in subset)), 1)
