"""The tables of `capacity`."""

from dataclasses import replace

from kubectl_gpu_top.core.answers import capacity, demand
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing
from kubectl_gpu_top.render.listing import Column

_RESOURCE = Column("RESOURCE", "resource", kind="subject", priority="always")
_KIND = (
    _RESOURCE,
    Column("GPU TYPE", "gpu_type", kind="name", priority="always"),
    Column("UNIT", "unit", priority="spare"),
)
_COUNTS = (
    Column("CAPACITY", "capacity", priority="always"),
    Column("ALLOCATABLE", "allocatable", priority="spare"),
    Column("RESERVED", "reserved", priority="always"),
    Column("FREE", "free", priority="always"),
    Column("UNAVAILABLE", "unavailable"),
)
_FIT = Column("LARGEST FIT", "largest_fit", priority="always")
COLUMNS = (common.NODE, *_KIND, *_COUNTS, replace(common.REASON, header="NOTE", none=""))
_TOTALS = (Column("NODES", "nodes", priority="always"), *_KIND, *_COUNTS, _FIT)
_PENDING = (
    _RESOURCE,
    Column("PODS", "pods"),
    Column("REQUESTED", "requested"),
    Column("LARGEST REQUEST", "largest_request"),
    _FIT,
    Column("WAITING", "waiting", some, kind="phrase"),
)
_INSTANCES = (
    common.NODE,
    common.NAMESPACE,
    Column("NAME", "name", kind="subject", priority="always"),
    replace(_RESOURCE, kind="name"),
    Column("COUNT", "count"),
    Column("ADDRESS", "address"),
)


def build(
    rows: list[capacity.Row], pending: list[demand.Demand], instances: list[capacity.Instance]
) -> listing.Listing:
    totals = capacity.totals(rows)
    groups = listing.one_row_each(rows, lambda row: {"reason": "warn", "free": "good" if row.free else "dim"})
    extra = {"totals": totals, "pending": pending, "instances": instances}
    result = listing.Listing("capacity", "rows", COLUMNS, groups, "No node offers or declares a GPU resource.", extra)
    result.sections = [
        listing.Section("Cluster totals", _TOTALS, listing.one_row_each(totals)),
        listing.Section("Pending", _PENDING, listing.one_row_each(pending)),
        listing.Section("Virtual machines", _INSTANCES, listing.one_row_each(instances)),
    ]
    return result
