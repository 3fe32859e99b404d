"""The tables of `servers`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.servers import rows, verdicts
from kubectl_gpu_top.core.text import some
from kubectl_gpu_top.render import common_columns as common
from kubectl_gpu_top.render import listing, text, totals
from kubectl_gpu_top.render.listing import Column

_HOW_TO_MARK = "If one is not recognised, give its pods the annotation gpu-top/server: ENGINE:PORT, such as vllm:8000."
_WORST_FIRST = get_args(verdicts.Verdict)
_TONES: dict[str, listing.Tone] = {
    "stuck": "bad",
    "saturated": "warn",
    "idle": "warn",
    "starved": "warn",
    "unknown": "dim",
}
_MAX_REMEDIES = 5


def _amount(value: float) -> str:
    """Writes a mean or a rate. A small one keeps a decimal, so that a trickle doesn't pass for nothing."""
    return text.number(value) if value < 10 else f"{value:,.0f}"


_ENGINE = Column("ENGINE", "engine", priority="spare")
_MODEL = Column("MODEL", "models", some, kind="name", priority="spare", empty=text.UNKNOWN)
_GPUS = replace(common.GPUS, format=text.number, priority="useful")
_VERDICT = Column("VERDICT", "verdict", priority="always", order=_WORST_FIRST[::-1])
_NOTE = Column("NOTE", "evidence", kind="sentence", priority="below")
_REMEDY = replace(common.REMEDY, shown="csv", none="")


def _load_and_cost(currency: str | None) -> tuple[Column, ...]:
    """Returns the figures that a workload and a replica both have."""
    hourly_cost = replace(common.hourly_cost(currency), shown="always")
    per_million = f"{text.currency_sign(currency)}/MTOK"
    return (
        Column("RUNNING", "requests_running", _amount, priority="always"),
        Column("WAITING", "requests_waiting", _amount, priority="always"),
        Column("KV", "kv_cache_percent", text.percent, priority="always"),
        Column("TOK/S", "generated_tokens_per_second", _amount, priority="always"),
        replace(common.UTIL, priority="useful"),
        hourly_cost,
        Column(per_million, "cost_per_million_tokens", hourly_cost.format, priority="always"),
    )


def columns(currency: str | None) -> tuple[Column, ...]:
    return (
        common.NAMESPACE,
        Column("SERVER", "name", kind="subject", priority="always"),
        Column("KIND", "kind", shown="wide"),
        _ENGINE,
        _MODEL,
        Column("REPLICAS", "replicas"),
        _GPUS,
        *_load_and_cost(currency),
        _VERDICT,
        Column("NEEDED", "replicas_needed", shown="wide", none=text.NONE),
        replace(common.WINDOW, shown="wide"),
        _NOTE,
        _REMEDY,
    )


def replica_columns(currency: str | None) -> tuple[Column, ...]:
    return (
        replace(common.NAMESPACE, shown="wide"),
        common.POD,
        replace(common.NODE, priority="useful"),
        replace(_ENGINE, shown="wide"),
        replace(_MODEL, shown="wide"),
        Column("ROLE", "role", shown="wide", none=text.NONE),
        Column("WORKERS", "workers", some, "wide"),
        replace(_GPUS, priority="spare"),
        *_load_and_cost(currency),
        _VERDICT,
        Column("MARK", "mark", priority="always", none=text.NONE),
        replace(common.WINDOW, shown="wide"),
        _NOTE,
        _REMEDY,
    )


def build(servers: list[rows.Server], currency: str | None) -> listing.Listing:
    """Returns the table of `servers`, which has a row for each workload."""
    groups = listing.one_row_each(servers, lambda server: _tones(verdict=server.verdict))
    _blank_cost_of_no_tokens(groups)
    empty = f"No inference server was found. {_HOW_TO_MARK}"
    result = listing.Listing("servers", "servers", columns(currency), groups, empty, {"currency": currency})
    result.totals = lambda: _totals(servers, currency)
    result.footer = _remedies(servers)
    if uneven := next((server for server in servers if any(replica.mark for replica in server.pods)), None):
        command = shell.command("kubectl gpu-top servers {} -n {}", uneven.name, uneven.namespace)
        result.footer.append(f"A row for each replica: {command}")
    return result


def build_replicas(servers: list[rows.Server], currency: str | None) -> listing.Listing:
    """Returns the table of `servers NAME`, which has a row for each replica."""
    replicas = [replica for server in servers for replica in server.pods]
    groups = listing.one_row_each(replicas, lambda replica: _tones(verdict=replica.verdict, mark=replica.mark))
    _blank_cost_of_no_tokens(groups)
    extra = {"servers": servers, "currency": currency}
    result = listing.Listing("servers", "replicas", replica_columns(currency), groups, "", extra)
    for server in servers:
        verdict = "not judged" if server.verdict == "unknown" else server.verdict
        result.footer += filter(None, [f"{_title(server)} is {verdict}: {server.evidence}.", server.remedy])
    return result


def _tones(**cells: str | None) -> dict[str, listing.Tone]:
    return {key: _TONES[value] for key, value in cells.items() if value in _TONES}


def _blank_cost_of_no_tokens(groups: Sequence[listing.Group]) -> None:
    """Takes the cost of a token out of the rows that generated none. There is no such cost, so it is not unknown."""
    for row in (row for group in groups for row in group.rows):
        if row["generated_tokens_per_second"] == 0:
            del row["cost_per_million_tokens"]


def _title(server: rows.Server) -> str:
    return f"{server.kind} {server.namespace}/{server.name}"


def _remedies(servers: list[rows.Server]) -> list[str]:
    """Returns the remedies of the worst servers. One that several share is given once."""
    advised: dict[str, list[str]] = {}
    for server in servers:
        if server.remedy:
            advised.setdefault(server.remedy, []).append(f"{server.namespace}/{server.name}")
    lines = [f"{some(names)}: {remedy}" for remedy, names in advised.items()]
    if len(lines) > _MAX_REMEDIES:
        return [*lines[:_MAX_REMEDIES], "The other remedies are in -o json, and under kubectl gpu-top servers NAME."]
    return lines


def _totals(servers: list[rows.Server], currency: str | None) -> str:
    """Counts the verdicts, adds the costs up, and says how long the servers were watched."""
    parts = [totals.tally("server", (server.verdict for server in servers), _WORST_FIRST)]
    if costs := [server.hourly_cost for server in servers if server.hourly_cost is not None]:
        parts.append(f"{'at least ' if len(costs) < len(servers) else ''}{text.money(sum(costs), currency, 2)} an hour")
    if seconds := max(server.window_seconds or 0 for server in servers):
        parts.append(f"seen for {text.duration(seconds)}")
    return "; ".join(parts)
