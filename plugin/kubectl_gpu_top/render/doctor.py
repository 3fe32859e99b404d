"""The table of `doctor`."""

from dataclasses import replace

from kubectl_gpu_top.core.probe_runs import doctor_checks
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

_CHECK = Column("CHECK", "check", priority="always")
_FIX = replace(common.REMEDY, header="FIX")
COLUMNS = (
    _CHECK,
    Column("STATUS", "status", priority="always"),
    replace(common.NODE, none=text.NONE),
    Column("DETAIL", "detail", kind="sentence", priority="always"),
    replace(_FIX, shown="csv"),
)
_TONES: dict[str, listing.Tone] = {"ok": "good", "warning": "warn", "failed": "bad", "skipped": "dim"}


def build(checks: list[doctor_checks.Check]) -> listing.Listing:
    groups = listing.one_row_each(checks, lambda check: {"status": _TONES[check.status]})
    fixes = {(check.check, check.remedy): check for check in checks if check.remedy}
    section = listing.Section("To fix", (_CHECK, _FIX), listing.one_row_each(fixes.values()))
    result = listing.Listing("doctor", "checks", COLUMNS, groups, "", sections=[section])
    result.totals = lambda: totals.tally("check", (check.status for check in checks))
    return result
