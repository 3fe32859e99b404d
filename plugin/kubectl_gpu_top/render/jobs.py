"""The tables of `jobs`."""

import functools

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.jobs import rows, verdicts
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

_TONES: dict[str, listing.Tone] = {"stalled": "bad", "straggler": "warn", "idle": "warn", "unknown": "dim"}
_MAX_REMEDIES = 3


def columns(currency: str | None) -> tuple[Column, ...]:
    sign = text.currency_sign(currency)
    return (
        Column("NAMESPACE", "namespace", none=text.NONE),
        Column("JOB", "name"),
        Column("KIND", "kind", keep="spare"),
        Column("PODS", "pods", keep="spare"),
        Column("GPUS", "gpus", keep="always"),
        Column("UTIL", "utilization_percent", text.percent, keep="always"),
        Column("POWER", "power_percent", text.percent),
        Column("SPREAD", "spread_percent", text.percent, keep="spare"),
        Column(f"{sign}/H", "hourly_cost", functools.partial(text.money, currency=currency, digits=2)),
        Column("VERDICT", "verdict", order=verdicts.WORST_FIRST[::-1]),
        Column("SUSPECT", "suspect", keep="always"),
        Column("WINDOW", "window_seconds", text.duration, keep="always"),
        Column("NODES", "nodes", text.some, "wide"),
        Column("NOTE", "evidence"),
        Column("REMEDY", "remedy", shown="csv", none=""),
    )


RANK_COLUMNS = (
    Column("RANK", "rank"),
    Column("NAMESPACE", "namespace", shown="wide", none=text.NONE),
    Column("JOB", "job", shown="wide"),
    Column("POD", "pod", none=text.NONE),
    Column("NODE", "node", none=text.NONE),
    Column("DEVICE", "device"),
    Column("ACTIVITY", "activity", keep="always"),
    Column("UTIL", "utilization_percent", text.percent, keep="always"),
    Column("POWER", "power_percent", text.percent),
    Column("MEM UTIL", "memory_utilization_percent", text.percent, keep="spare"),
    Column("TENSOR", "tensor_percent", text.percent, "wide"),
    Column("CLOCK", "sm_clock_mhz", lambda mhz: f"{mhz:.0f}MHz", keep="spare"),
    Column("REASONS", "clock_reasons", text.commas, "wide"),
    Column("LINKS", "link_bytes_per_second", lambda rate: f"{rate / 1e6:.0f}MB/s", keep="spare"),
    Column("PROCESS", "process_state"),
    Column("PROGRESS", "progress", text.commas, "wide"),
    Column("PID", "pid", shown="wide"),
    Column("UUID", "uuid", shown="wide"),
    Column("SUSPECT", "suspect", lambda is_it: "yes" if is_it else text.NONE, keep="always"),
    Column("NOTE", "note", none=""),
)


def build(jobs: list[rows.Job], currency: str | None) -> listing.Listing:
    groups = listing.one_row_each(jobs, lambda job: _tones(job.verdict, "verdict", "suspect"))
    for group, job in zip(groups, jobs, strict=True):
        group.rows[0]["suspect"] = suspects(job)
        if job.spread_percent is None and (job.gpus < 2 or job.utilization_percent is not None):
            del group.rows[0]["spread_percent"]  # nothing to compare
    result = listing.Listing("jobs", "jobs", columns(currency), groups, "No job holds a GPU.", {"currency": currency})
    result.totals = lambda: _totals(jobs, currency)
    blamed = [job for job in jobs if job.verdict in ("stalled", "straggler")]
    result.footer = [f"{title(job)}: {job.remedy}" for job in blamed[:_MAX_REMEDIES]]
    if blamed:
        result.footer.append("A row for each rank: " + shell.command("kubectl gpu-top jobs {}", blamed[0].name))
    result.footer += sorted({job.remedy for job in jobs if job.window_seconds == 0 and job.remedy})
    return result


def build_ranks(jobs: list[rows.Job], ranks: list[rows.RankRow], currency: str | None) -> listing.Listing:
    marked = ("rank", "suspect", "note")
    groups = listing.one_row_each(ranks, lambda rank: _tones("stalled" if rank.suspect else "", *marked))
    result = listing.Listing("jobs", "ranks", RANK_COLUMNS, groups, "", {"jobs": jobs, "currency": currency})
    for job in jobs:
        result.footer += filter(None, [f"{title(job)} is {outcome(job)}: {job.evidence}.", job.remedy])
    return result


def _tones(verdict: str, *keys: str) -> dict[str, listing.Tone]:
    return dict.fromkeys(keys, _TONES[verdict]) if verdict in _TONES else {}


def title(job: rows.Job) -> str:
    return f"{job.kind} " + "/".join(filter(None, (job.namespace, job.name)))


def outcome(job: rows.Job) -> str:
    words = {"straggler": "held back", "unknown": "not judged"}.get(job.verdict, job.verdict)
    return words + (f" (seen for {text.duration(job.window_seconds)})" if job.window_seconds else "")


def suspects(job: rows.Job) -> str:
    if not job.suspects:
        return ""
    first, more = job.suspects[0], len(job.suspects) - 1
    who = f"rank {first.rank}" if first.rank is not None else first.pod or "a process"
    where = "/".join(filter(None, (first.node, first.device)))
    return who + (f" on {where}" if where else "") + (f" +{more}" if more else "")


def _totals(jobs: list[rows.Job], currency: str | None) -> str:
    """Their GPUs are not added up, as jobs may share one. Each job's cost is that of its share."""
    parts = [totals.tally("job", (job.verdict for job in jobs), verdicts.WORST_FIRST)]
    if costs := [job.hourly_cost for job in jobs if job.hourly_cost is not None]:
        parts.append(f"{'at least ' if len(costs) < len(jobs) else ''}{text.money(sum(costs), currency, 2)} an hour")
    return "; ".join(parts)
