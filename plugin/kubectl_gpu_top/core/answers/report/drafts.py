"""Makes an item about some shares of cards, and holds the wording that all items share."""

from collections.abc import Iterable, Sequence

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers.report import ledger
from kubectl_gpu_top.core.answers.report.model import Category, Item
from kubectl_gpu_top.core.attribution.model import Severity
from kubectl_gpu_top.core.facts.cluster import Cluster, natural

Subject = tuple[str | None, str, str]  # It holds a namespace, a kind and a name.


def about(
    cluster: Cluster,
    category: Category,
    severity: Severity,
    subject: Subject,
    shares: Sequence[ledger.Share],
    summary: str,
) -> Item:
    """Returns an item about these shares, which has the cost of those that no earlier item has."""
    namespace, kind, name = subject
    nodes = sorted({share.gpu.node for share in shares}, key=natural)
    item = Item(
        category=category,
        severity=severity,
        namespace=namespace,
        name=name,
        kind=kind,
        node=only(nodes),
        gpus=ledger.cards(shares),
        hourly_cost=ledger.charge(shares) if shares else None,
        owner=None,
        summary=summary,
    )
    uids = dict.fromkeys(share.grant.pod_uid for share in shares if share.grant)
    item.basis.nodes = nodes
    item.basis.pods = [cluster.pods_by_uid[uid] for uid in uids if uid in cluster.pods_by_uid]
    return item


def only(names: Iterable[str | None]) -> str | None:
    """Returns the one name that all of these are, or None if there are several."""
    distinct = set(names)
    return distinct.pop() if len(distinct) == 1 else None


def gpus(count: float | None) -> str:
    """Returns a phrase such as `1 GPU`, `4 GPUs` or `50% of a GPU`."""
    if not count:
        return "a part of a GPU"
    if count < 1:
        return f"{max(count, 0.01):.0%} of a GPU"
    return f"{round(count, 2):,g} {text.noun_for(count, 'GPU')}"


def sentence(words: str) -> str:
    """Ends the words with a full stop. Their first letter stays as it is, since it may be that of a name."""
    return words.rstrip(".") + "."
