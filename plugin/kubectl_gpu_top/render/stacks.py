"""The tables of `jobs --stacks`: a row for each group of ranks that are at one place, and the groups' whole stacks."""

import itertools
from dataclasses import replace

from kubectl_gpu_top.core.answers.jobs import rows, stacks, verdicts
from kubectl_gpu_top.core.text import plural, some
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import jobs as job_rows
from kubectl_gpu_top.render import listing, text
from kubectl_gpu_top.render.listing import Column

_MAX_RANGES = 4
_MAX_EXPLAINED_JOBS = 3

COLUMNS = (
    replace(common.NAMESPACE, none=text.NONE),
    Column("JOB", "name", kind="name", priority="always"),
    Column("VERDICT", "verdict", priority="spare", order=verdicts.WORST_FIRST[::-1]),
    Column("COUNT", "count", priority="spare"),
    Column("RANKS", "who", kind="phrase", priority="always"),
    Column("ROLE", "role", priority="always"),
    Column("MOVING", "moving", lambda is_moving: "yes" if is_moving else "no", priority="always"),
    Column("PODS", "pods", some, "wide"),
    Column("AT", "place", kind="phrase", priority="always"),
    Column("INNERMOST", "innermost", kind="name", priority="spare"),
)
_FRAME_COLUMNS = (
    Column("RANKS", "who", kind="phrase", priority="always", empty=""),
    Column("FUNCTION", "function", kind="subject", priority="always"),
    Column("LINE", "line", priority="always"),
    Column("FILE", "file", kind="name", priority="always"),
)


def build(jobs: list[rows.Job], currency: str | None, with_whole_stacks: bool) -> listing.Listing:
    groups = [listing.Group([_row(job, group) for group in job.stacks or ()], [job]) for job in jobs]
    result = listing.Listing("jobs", "jobs", COLUMNS, groups, "No job holds a GPU.", {"currency": currency})
    if with_whole_stacks:
        frames = [_frame_rows(job, group, len(jobs) > 1) for job in jobs for group in job.stacks or () if group.frames]
        result.sections = [listing.Section("Whole stacks, innermost call first", _FRAME_COLUMNS, frames)]
    for job in jobs[:_MAX_EXPLAINED_JOBS]:
        if job.verdict != "working" or len(jobs) == 1:
            sentence = f"{job_rows.title(job)} is {job_rows.outcome(job)}: {job.evidence}."
            result.footer += filter(None, [sentence, job.remedy])
    return result


def _row(job: rows.Job, group: stacks.StackGroup) -> listing.Row:
    innermost = [stacks.label(frame.file, frame.line, frame.function) for frame in group.frames[:1]]
    suspects = {suspect.rank for suspect in job.suspects}
    is_blamed = group.ranks and suspects.issuperset(group.ranks)
    return {
        "namespace": job.namespace,
        "name": job.name,
        "verdict": job.verdict,
        "count": group.count,
        "who": _who(group),
        "role": group.role,
        "moving": group.moving,
        "pods": group.pods,
        "place": group.place or f"unknown: {group.reason}",
        "innermost": "".join(innermost),
        listing.TONES: dict.fromkeys(("who", "place"), "bad") if is_blamed else {},
    }


def _frame_rows(job: rows.Job, group: stacks.StackGroup, names_job: bool) -> listing.Group:
    """Returns a row for each call. Only the first says whose stack it is."""
    frames: list[listing.Row] = [
        {"function": frame.function, "line": frame.line, "file": frame.file, listing.TONES: {}}
        for frame in group.frames
    ]
    whose = f"{job.name}: " if names_job else ""
    frames[0]["who"] = whose + _who(group) + (" (loader)" if group.role == "loader" else "")
    return listing.Group(frames, [])


def _who(group: stacks.StackGroup) -> str:
    """Lists the ranks as ranges, such as `0-16,18-63`. Where the numbers don't tell them apart, it names their pods."""
    if len(group.ranks) < group.count:
        return plural(group.count, "rank") + (f" in {some(group.pods, 1)}" if group.pods else "")
    runs = itertools.groupby(enumerate(group.ranks), lambda pair: pair[1] - pair[0])
    ranges = [[number for _, number in run] for _, run in runs]
    listed = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in ranges[:_MAX_RANGES])
    left_out = sum(map(len, ranges[_MAX_RANGES:]))
    return listed + (f" +{left_out}" if left_out else "")
