"""Makes an item of each node that has cards which nobody holds. A card that a fault's item has is left out."""

from collections.abc import Iterator

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import unheld
from kubectl_gpu_top.core.answers.report import drafts, ledger
from kubectl_gpu_top.core.answers.report.model import Item
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster


def items(cluster: Cluster, view: model.View, book: ledger.Ledger) -> Iterator[Item]:
    for name, node in view.by_node.items():
        if shares := ledger.uncharged(share for share in book.on_node[name] if share.part == "unheld"):
            parts = [unheld.Part(share.card, share.cards or 0, share.price) for share in shares]
            row = unheld.sum_up(cluster, node, parts)
            severity: model.Severity = "warning" if row.kept_up_by else "info"
            item = drafts.about(cluster, "unheld", severity, (None, "Node", name), shares, _summary(row))
            item.basis.unheld = row
            yield item


def _summary(row: unheld.Row) -> str:
    summary = "Nobody holds any of its GPUs" if row.whole_node else f"Nobody holds {drafts.gpus(row.cards)} on it"
    if row.why_closed:
        summary += f" (the {row.why_closed})"
    if row.kept_up_by:
        summary += f", and only pods without a GPU keep it up: {text.some(row.kept_up_by)}"
    return summary
