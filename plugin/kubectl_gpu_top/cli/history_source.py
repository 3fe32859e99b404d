"""Prometheus as a command's source: its flags, and reading and showing a window."""

import functools
import os
import re
import time
import urllib.parse
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING

import click

from kubectl_gpu_top.cli import console, flags, output, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts import selectors
from kubectl_gpu_top.core.facts.snapshot import Snapshot, new
from kubectl_gpu_top.core.history import grids, past_use, promql
from kubectl_gpu_top.files import disk
from kubectl_gpu_top.render import history as history_rows
from kubectl_gpu_top.render import listing

if TYPE_CHECKING:
    from kubectl_gpu_top.services import prometheus

_SERVICE = re.compile(r"(?:service|svc)/[a-z0-9-]+/(?:https?:)?[a-z0-9-]+:[a-z0-9-]+(?:/[\w-][\w.-]*)*/?", re.ASCII)
_DEFAULT_SECONDS = 7 * 86400
_LEAST_SECONDS = 60
_MAX_TOKEN_BYTES = 1 << 20
_flag = functools.partial(flags.Flag, "Prometheus")


@dataclass(frozen=True)
class Options:
    address: str | None = None
    since: float | datetime | None = None  # It is a length in seconds, or the start.
    until: datetime | None = None
    prometheus_token_file: str | None = None
    prometheus_ca: str | None = None
    prometheus_tenant: str | None = None
    prometheus_match: tuple[tuple[str, str], ...] = ()


def _address(value: str) -> str:
    """Checks the value of --prometheus. The error doesn't quote it, as it may hold a password."""
    try:
        parts = urllib.parse.urlsplit(value)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.query
    except ValueError:
        is_url = False
    if not (is_url or _SERVICE.fullmatch(value)):
        raise ValueError("write it like https://HOST[:PORT][/PREFIX] or service/NAMESPACE/NAME:PORT")
    return value


def _tenant(value: str) -> str:
    if not re.fullmatch(r"[!-~]+", value):
        raise ValueError(f"{value!r} is not a tenant's ID; write it like team-a, or several like 'team-a|team-b'")
    return value


def _match(value: str) -> tuple[str, str]:
    """Parses LABEL=VALUE. It drops quotes around the value, as a matcher copied from PromQL has them."""
    parts = re.fullmatch(r"""(?!__name__=)([a-zA-Z_][a-zA-Z0-9_]*)=(?![~=])(["']?)(.*)\2""", value)
    if not (parts and value.isprintable()):
        raise ValueError(f"{value!r} is not a label and its exact value; write it like cluster=prod")
    return parts[1], parts[3]


def _moment(value: str) -> datetime:
    """Parses a date or a time. Without a zone, it is in UTC."""
    try:
        moment = datetime.fromisoformat(value.replace("Z", "+00:00"))
    except ValueError:
        raise ValueError(f"{value!r} is not a time; write it like 2026-03-01 or 2026-03-01T12:00:00Z") from None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc)


def _length_or_start(value: str) -> float | datetime:
    """Parses a duration to seconds, or else a date or a time."""
    if re.match(r"\d+[-/]", value):
        return _moment(value)
    try:
        seconds: float = flags.duration(_LEAST_SECONDS)(value)
    except click.BadParameter as error:
        raise ValueError(f"{error.message}. A date, such as 2026-03-01, serves too") from None
    return seconds


def address_flag(description: str, env: bool = False) -> flags.Flag:
    return _flag("--prometheus address", description, env, type=flags.Parsed("URL", _address))


FLAGS = [
    _flag("--since", "A duration or a UTC date (default 7d).", type=flags.Parsed("START", _length_or_start)),
    _flag("--until", "A UTC date or time, excluded (default now).", type=flags.Parsed("END", _moment)),
    _flag(
        "--prometheus-token-file",
        "A file with a bearer token (or set GPU_TOP_PROMETHEUS_TOKEN).",
        metavar="FILE",
        type=click.Path(),
    ),
    _flag("--prometheus-ca", "A private CA's certificate.", metavar="FILE", type=click.Path()),
    _flag(
        "--prometheus-tenant",
        "Mimir's tenant, sent as X-Scope-OrgID.",
        env=True,
        type=flags.Parsed("ID", _tenant),
    ),
    _flag(
        "--prometheus-match",
        "Only series with this label. Can be repeated.",
        multiple=True,
        type=flags.Parsed("LABEL=VALUE", _match),
    ),
]


def _token(path: str | None) -> str:
    if path is None:
        return os.environ.get("GPU_TOP_PROMETHEUS_TOKEN", "").strip()
    remedy = "Put the bearer token alone in it."
    if not os.path.exists(path) and path != "-":  # The path isn't quoted, as it may be the token itself.
        raise errors.GpuTopError("can't read --prometheus-token-file: there is no such file", "Check the path.")
    if not (token := disk.read_text(path, _MAX_TOKEN_BYTES, remedy).strip()):
        raise errors.GpuTopError("--prometheus-token-file is empty", remedy)
    return token


def read(options: Options, source: sources.Source, group_by: str | None, with_bill: bool = False) -> past_use.History:
    """Reads the window that the flags name from Prometheus, and keeps the nodes that --node selects."""
    from kubectl_gpu_top.collect import history

    selection = source.selection
    end, seconds = _window(options, with_bill)
    client = _connect(options, source)
    label_keys = _label_keys(selection.selector, group_by)
    try:
        past = history.read(client, end, seconds, label_keys, with_bill)
    finally:  # A partial reply may also be the cause of an error.
        for warning in sorted(client.warnings):
            console.warn(errors.Problem(f"{client.name}: {warning}", "The result may be incomplete."))
    _check_labels(past, label_keys)
    past.misses_its_date = isinstance(options.since, datetime) and past.extent.data_start > past.extent.requested_start
    if missing := sorted(set(selection.node) - {node.name for node in past.nodes}):
        raise errors.GpuTopError(f"no DCGM series is from a node named {missing[0]!r}", "-o json lists the nodes.")
    _check_names(past, selection)
    past.nodes = [node for node in past.nodes if not selection.node or node.name in selection.node]
    past.cluster_name = source.cluster_name or None
    return past


def _window(options: Options, with_bill: bool) -> tuple[float, float]:
    """Returns the window's end and its length, in seconds."""
    now = time.time()
    end = min(options.until.timestamp(), now) if options.until else now
    since = options.since or _DEFAULT_SECONDS
    seconds = end - since.timestamp() if isinstance(since, datetime) else since
    if seconds > end:
        raise click.UsageError("The window that --since and --until give starts before 1970.")
    if seconds < _LEAST_SECONDS:
        raise click.UsageError("--since must be at least a minute before --until, and before now.")
    if with_bill and isinstance(since, datetime):
        # Steps are counted back from the end, so an unfinished one would bill time from before the date.
        unfinished = seconds % grids.plan(end, seconds).step_seconds
        return round(end - unfinished), round(seconds - unfinished)
    return end, seconds


def _check_names(past: past_use.History, selection: Selection) -> None:
    """Raises if a name matches no selected pod, since a typo would else read as no cost and no waste."""
    if not selection.pods:
        return
    selected = {ref for held in past.selection(selection) for ref in past.refs(held)}
    if missing := [name for name in selection.pods if not name.among(selected)]:
        known = [ref for held in past.holdings for ref in past.refs(held)]
        reason = f"no pod or workload that held a GPU in this window is named {names.quoted(missing)}"
        raise selection.not_found(reason, missing, known, envelope(past), "history")


def _connect(options: Options, source: sources.Source) -> "prometheus.Client":
    """Returns a client for a URL, or for a Service behind the cluster's API."""
    from kubectl_gpu_top.collect import history

    address, tenant, match = options.address or "", options.prometheus_tenant, dict(options.prometheus_match)
    if len(match) < len(set(options.prometheus_match)):
        raise click.UsageError("--prometheus-match gives two values for one label. Run the command once for each.")
    if _SERVICE.fullmatch(address):
        flags.refuse(
            ["prometheus_token_file", "prometheus_ca"], "needs a URL: a Service is reached with the kubeconfig"
        )
        return history.behind_service(sources.connect(source.connection), address, tenant, match)
    flags.refuse(
        ["context", "cluster", "user", "as_user", "as_group"],
        "has no effect on a URL; it applies to service/NAMESPACE/NAME:PORT",
    )
    token, timeout_seconds = _token(options.prometheus_token_file), source.connection.request_timeout or 3600.0
    return history.at_url(address, token, options.prometheus_ca, timeout_seconds, tenant, match)


def _label_keys(selector: selectors.Selector | None, group_by: str | None) -> list[str]:
    """Returns the keys of the pod labels that the run depends on."""
    kind, _, grouped_key = (group_by or "").partition(":")
    keys = selector.keys if selector else set()
    return sorted(keys | {grouped_key} if kind == "label" else keys)


def _check_labels(past: past_use.History, keys: list[str]) -> None:
    """Warns of a key that is mistyped or not exported, which puts the whole bill in one row."""
    if not (keys and past.holdings):
        return
    pods = [past.labels(held) for held in past.holdings]
    allowlist = "kube-state-metrics exports those in its --metric-labels-allowlist."
    if not any(pods):
        raise click.UsageError(
            f"{past.source} has no labels of these pods in kube_pod_labels, so pods can't be chosen or grouped by "
            f"label. {allowlist}"
        )
    known_keys = {key for labels in pods for key in labels}
    for key in keys:
        if key not in known_keys:
            remedy = names.suggest(key, "Label", known_keys, f"Of a pod's labels, {allowlist}")
            console.warn(errors.Problem(f"no pod that was read has the label {key!r} in kube_pod_labels", remedy))


def envelope(past: past_use.History) -> Snapshot:
    """Returns an empty snapshot that says when and where a result is from."""
    snapshot = new(datetime.fromtimestamp(past.grid.end, timezone.utc), "api")
    snapshot.cluster_name = past.cluster_name
    snapshot.interrupted = bool(past.warnings)  # A finding that a partial reply lacks is not resolved.
    snapshot.context = f"{past.source} (tenant {past.tenant})" if past.tenant else past.source
    if past.match:  # The context is part of an alert's scope, so each cluster has its own.
        snapshot.context += f" {{{promql.matchers(past.match)}}}"
    return snapshot


def show(printing: output.Options, result: listing.Listing, past: past_use.History) -> int:
    """Prints a result with its window and source, and returns the exit status."""
    history_rows.describe(result, past)
    output.show(printing, result, envelope(past), past.nodes)
    return console.PARTIAL if past.warnings or past.misses_its_date else console.COMPLETE
