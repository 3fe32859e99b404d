"""The tables of `jobs`."""

from dataclasses import replace

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.jobs import rows, verdicts
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

_TONES: dict[str, listing.Tone] = {"stalled": "bad", "straggler": "warn", "idle": "warn", "unknown": "dim"}
_MAX_REMEDIES = 3
_POWER = Column("POWER", "power_percent", text.percent)
_SILENT = Column("SILENT", "silent_seconds", text.duration, "wide")


def _megabytes(rate: float) -> str:
    return f"{rate / 1e6:.0f}MB/s"


def columns(currency: str | None) -> tuple[Column, ...]:
    return (
        replace(common.NAMESPACE, none=text.NONE),
        Column("JOB", "name", kind="subject", priority="always"),
        Column("KIND", "kind", priority="spare"),
        Column("PODS", "pods", priority="spare"),
        common.GPUS,
        common.UTIL,
        _POWER,
        Column("SPREAD", "spread_percent", text.percent, priority="spare"),
        replace(common.hourly_cost(currency), shown="always"),
        Column("VERDICT", "verdict", priority="always", order=verdicts.WORST_FIRST[::-1]),
        Column("SUSPECT", "suspect", kind="node", priority="always"),
        replace(common.WINDOW, priority="always"),
        _SILENT,
        Column("NODES", "nodes", some, "wide"),
        Column("NOTE", "evidence", kind="sentence", priority="always"),
        replace(common.REMEDY, shown="csv", none=""),
    )


RANK_COLUMNS = (
    Column("RANK", "rank", priority="always"),
    replace(common.NAMESPACE, shown="wide", none=text.NONE),
    Column("JOB", "job", shown="wide"),
    replace(common.POD, none=text.NONE),
    replace(common.NODE, none=text.NONE),
    common.DEVICE,
    Column("ACTIVITY", "activity", priority="always"),
    common.UTIL,
    _POWER,
    Column("MEM UTIL", "memory_utilization_percent", text.percent, priority="spare"),
    Column("TENSOR", "tensor_percent", text.percent, "wide"),
    Column("CLOCK", "sm_clock_mhz", lambda mhz: f"{mhz:.0f}MHz", priority="spare"),
    Column("REASONS", "clock_reasons", text.commas, "wide"),
    Column("LINKS", "link_bytes_per_second", _megabytes, "csv"),
    Column("NVLINK", "nvlink_bytes_per_second", _megabytes, priority="spare"),
    Column("PCIE", "pcie_bytes_per_second", _megabytes, priority="spare"),
    Column("PROCESS", "process_state"),
    Column("PROGRESS", "progress", text.commas, "wide"),
    _SILENT,
    Column("PID", "pid", shown="wide"),
    Column("CONTAINER PID", "container_pid", shown="wide"),
    common.UUID,
    Column("SUSPECT", "suspect", lambda is_suspect: "yes" if is_suspect else text.NONE, priority="always"),
    Column("NOTE", "note", kind="sentence", priority="always", none=""),
)


def build(jobs: list[rows.Job], currency: str | None) -> listing.Listing:
    groups = listing.one_row_each(jobs, lambda job: _tones(job.verdict, "verdict", "suspect"))
    for group, job in zip(groups, jobs, strict=True):
        group.rows[0]["suspect"] = suspects(job)
        if job.spread_percent is None and (job.gpus < 2 or job.utilization_percent is not None):
            del group.rows[0]["spread_percent"]  # There is nothing to compare.
    result = listing.Listing("jobs", "jobs", columns(currency), groups, "No job holds a GPU.", {"currency": currency})
    result.totals = lambda: _totals(jobs, currency)
    blamed = [job for job in jobs if job.verdict in ("stalled", "straggler")]
    advised = [job for job in jobs if job.verdict in ("stalled", "straggler") or job.fault]
    result.footer = [f"{title(job)}: {job.remedy}" for job in advised[:_MAX_REMEDIES]]
    if blamed:
        result.footer.append("A row for each rank: " + shell.command("kubectl gpu-top jobs {}", blamed[0].name))
    result.footer += sorted({job.remedy for job in jobs if job.window_seconds == 0 and job.remedy})
    if any(job.is_server for job in jobs):
        result.footer.append("Cards say little about an inference server. For its requests: kubectl gpu-top servers")
    return result


def build_ranks(jobs: list[rows.Job], ranks: list[rows.RankRow], currency: str | None) -> listing.Listing:
    """Returns the table of `jobs NAME`, which has a row for each rank."""
    marked = ("rank", "suspect", "note")
    groups = listing.one_row_each(ranks, lambda rank: _tones("stalled" if rank.suspect else "", *marked))
    result = listing.Listing("jobs", "ranks", RANK_COLUMNS, groups, "", {"jobs": jobs, "currency": currency})
    for job in jobs:
        result.footer += filter(None, [f"{title(job)} is {outcome(job)}: {job.evidence}.", job.remedy])
    return result


def _tones(verdict: str, *keys: str) -> dict[str, listing.Tone]:
    return dict.fromkeys(keys, _TONES[verdict]) if verdict in _TONES else {}


def title(job: rows.Job) -> str:
    """Returns a job's kind and name, such as `PyTorchJob ml/train`."""
    return f"{job.kind} " + "/".join(filter(None, (job.namespace, job.name)))


def outcome(job: rows.Job) -> str:
    """Returns a job's verdict in words that follow "is", and how long it was watched."""
    verdict = {"straggler": "held back", "unknown": "not judged"}.get(job.verdict, job.verdict)
    return verdict + (f" (seen for {text.duration(job.window_seconds)})" if job.window_seconds else "")


def suspects(job: rows.Job) -> str:
    """Names the first suspect rank and counts the others, such as `rank 5 on gpu-1/3 +2`."""
    if not job.suspects:
        return ""
    first, more = job.suspects[0], len(job.suspects) - 1
    who = f"rank {first.rank}" if first.rank is not None else first.pod or "a process"
    where = "/".join(filter(None, (first.node, first.device)))
    return who + (f" on {where}" if where else "") + (f" +{more}" if more else "")


def _totals(jobs: list[rows.Job], currency: str | None) -> str:
    """Counts the verdicts and adds the costs up. It doesn't add GPUs up, as jobs may share one."""
    parts = [totals.tally("job", (job.verdict for job in jobs), verdicts.WORST_FIRST)]
    if costs := [job.hourly_cost for job in jobs if job.hourly_cost is not None]:
        parts.append(f"{'at least ' if len(costs) < len(jobs) else ''}{text.money(sum(costs), currency, 2)} an hour")
    return "; ".join(parts)
