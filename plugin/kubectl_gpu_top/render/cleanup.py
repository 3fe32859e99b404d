"""The table of `cleanup`."""

from kubectl_gpu_top.core.probe_runs import leftovers
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    common.NAMESPACE,
    Column("RUN", "run", priority="always"),
    common.AGE,
    Column("OBJECTS", "objects", kind="phrase"),
    Column("ACTION", "action", priority="always"),
    common.REASON,
)


def build(outcomes: list[leftovers.Outcome]) -> listing.Listing:
    result = listing.Listing("cleanup", "runs", COLUMNS, listing.one_row_each(outcomes), "Nothing was left behind.")
    result.totals = lambda: totals.tally("run", (outcome.action for outcome in outcomes))
    return result
