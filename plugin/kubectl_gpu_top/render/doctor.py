"""The table of `doctor`."""

from kubectl_gpu_top.core.probe_runs import doctor_checks
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

COLUMNS = (
    Column("CHECK", "check"),
    Column("STATUS", "status"),
    Column("NODE", "node", none=text.NONE),
    Column("DETAIL", "detail"),
    Column("FIX", "remedy", shown="csv"),
)
_TONES: dict[str, listing.Tone] = {"ok": "good", "warning": "warn", "failed": "bad", "skipped": "dim"}


def build(found: list[doctor_checks.Check]) -> listing.Listing:
    groups = listing.one_row_each(found, lambda each: {"status": _TONES[each.status]})
    fixes = {(each.check, each.remedy): each for each in found if each.remedy}
    section = listing.Section("To fix", (COLUMNS[0], Column("FIX", "remedy")), listing.one_row_each(fixes.values()))
    result = listing.Listing("doctor", "checks", COLUMNS, groups, "", sections=[section])
    result.totals = lambda: totals.tally("check", (each.status for each in found))
    return result
