"""Writes `report` as metrics. An item's labels are those by which Alertmanager would route or silence it."""

from collections.abc import Callable

from prometheus_client import core

from kubectl_gpu_top.core.answers.report.model import Item, Report
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.render import metrics

_ITEM_LABELS = "cluster category severity owner namespace kind name node snoozed"
_USES = ("working", "wasted", "unheld", "unknown")


def gauges(report: Report, snapshot: Snapshot) -> list[core.Metric]:
    """An item's sentence is no label: its figures change, and each change would be a new alert."""
    cluster = snapshot.cluster

    def labels(item: Item) -> tuple[object, ...]:
        snoozed = "true" if item.snoozed_until else "false"
        return (
            cluster,
            item.category,
            item.severity,
            item.owner,
            item.namespace,
            item.kind,
            item.name,
            item.node,
            snoozed,
        )

    def of_items(name: str, description: str, value: Callable[[Item], float | None]) -> core.Metric:
        series = ((labels(item), value(item)) for item in report.items)
        return metrics.gauge(f"gpu_top_report_{name}", description, _ITEM_LABELS, series)

    def of_cluster(name: str, description: str, value: float) -> core.Metric:
        return metrics.gauge(f"gpu_top_report_{name}", description, "cluster", [((cluster,), value)])

    costs = (((cluster, use, report.currency), getattr(report.totals, use)) for use in _USES)
    return [
        of_items("item", "Something that needs attention.", lambda _: 1),
        of_items("item_gpus", "The GPUs that an item is about.", lambda item: item.gpus),
        of_items("item_hourly_cost", "What an item's GPUs cost an hour.", lambda item: item.hourly_cost),
        metrics.gauge(
            "gpu_top_report_hourly_cost", "What the priced GPUs cost an hour.", "cluster use currency", costs
        ),
        of_cluster("unpriced_gpus", "The GPUs that are in no cost.", report.totals.unpriced_gpus),
        of_cluster("unseen", "What could not be seen. Above 0, a lack of items is no all-clear.", len(report.unseen)),
        of_cluster("timestamp_seconds", "When the report was taken.", snapshot.taken_at.timestamp()),
    ]
