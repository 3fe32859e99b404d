"""The table of `diff`."""

from dataclasses import replace

from kubectl_gpu_top.core.answers import diff, findings
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.text import plural
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text
from kubectl_gpu_top.render.listing import Column


def _text_or_list(value: str | list[str]) -> str:
    return value if isinstance(value, str) else text.commas(value)


COLUMNS = (
    Column("CHANGE", "change", priority="always"),
    common.NODE,
    replace(common.DEVICE, none=text.NONE),
    replace(common.MODEL, none=text.NONE, priority="spare"),
    replace(common.UUID, none=text.NONE),
    Column("SERIAL", "serial", shown="wide", none=text.NONE),
    Column("CODE", "code", shown="wide", none=text.NONE),
    Column("SEVERITY", "severity", shown="wide", none=text.NONE, order=findings.SEVERITIES),
    Column("BEFORE", "before", _text_or_list, kind="phrase", priority="always", none=text.NONE),
    Column("AFTER", "after", _text_or_list, kind="phrase", priority="always", none=text.NONE),
)
_NOT_COMPARED = (common.NODE, common.REASON)
_TONES: dict[str, listing.Tone] = {"removed": "bad", "finding-new": "warn", "added": "good", "finding-resolved": "good"}


def build(result: diff.Diff, earlier: Snapshot, later: Snapshot) -> listing.Listing:
    groups = listing.one_row_each(
        result.changes, lambda entry: {"change": _TONES[entry.change]} if entry.change in _TONES else {}
    )
    extra = {
        "sample_data": earlier.sample_data or later.sample_data,
        "warnings": result.warnings,
        "not_compared": result.not_compared,
        "compared_with": {
            "taken_at": earlier.taken_at,
            "source": earlier.source,
            "context": earlier.context,
            "cluster": earlier.cluster,
        },
    }
    empty = "No changes in what could be compared." if result.not_compared else "No changes."
    shown = listing.Listing("diff", "changes", COLUMNS, groups, empty, extra)
    shown.sections = [listing.Section("Not compared", _NOT_COMPARED, listing.one_row_each(result.not_compared))]
    compared = f"{len(result.nodes) - len(result.not_compared)} of {plural(len(result.nodes), 'node')}"
    shown.footer = [f"{compared} compared, from {earlier.taken_at.isoformat()} to {later.taken_at.isoformat()}."]
    return shown
