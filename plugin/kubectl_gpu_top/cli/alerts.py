"""Handles `--webhook` and its state for `waste`, `jobs` and `audit`. Network code is loaded only for a webhook."""

import dataclasses
import functools
import os
import re
import urllib.parse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import click

from kubectl_gpu_top.cli import console, flags, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import alerts, audit, findings, waste
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.files import disk, writing
from kubectl_gpu_top.render import alerts as messages

T = TypeVar("T")
UNDELIVERED = 5
_MAX_STATE_BYTES = 1 << 26
_flag = functools.partial(flags.Flag, "Alerts")


@dataclass(frozen=True)
class Options:
    webhook: str | None = None
    state: str | None = None
    state_configmap: list[str] | None = None
    webhook_format: str | None = None
    alert_on: findings.Severity | None = None


def _format(value: str) -> str:
    if value.lower() not in ("auto", "slack", "json"):
        # The value is not quoted, because it may be the secret URL in the wrong place.
        raise ValueError("it is not one of auto, slack or json")
    return value.lower()


def _config_map(value: str) -> list[str]:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", value):
        raise ValueError("it is not NAMESPACE/NAME, such as gpu-top/alert-state")
    return value.split("/")


FLAGS = [
    _flag(
        "--webhook",
        "Post alerts here (or GPU_TOP_WEBHOOK).",
        env=True,
        metavar="URL",
    ),
    _flag(
        "--webhook-format",
        "slack, json or auto (default: by the host).",
        type=flags.Parsed("FORMAT", _format),
    ),
    _flag("--state", "Remember alerts here, to post each once.", metavar="FILE", type=click.Path()),
    _flag("--state-configmap", "Remember them in this ConfigMap instead.", type=flags.Parsed("NS/NAME", _config_map)),
]
ALERT_ON = _flag(
    "--alert-on",
    "Post findings this severe (default warning).",
    type=click.Choice(findings.SEVERITIES, case_sensitive=False),
    metavar="SEVERITY",
)


class _Store(Protocol):
    def load(self) -> dict[str, alerts.Reported]: ...

    def save(self, scope: str, reported: alerts.Reported) -> bool: ...


class _FileState:
    def __init__(self, path: str) -> None:
        self._path = path

    def load(self) -> dict[str, alerts.Reported]:
        data = disk.read(self._path, _MAX_STATE_BYTES, alerts.REMEDY) if os.path.exists(self._path) else b""
        return alerts.decode(data, self._path)

    def save(self, scope: str, reported: alerts.Reported) -> bool:
        writing.write(self._path, alerts.encode(self.load() | {scope: reported}))
        return True


@dataclass(frozen=True)
class Topic(Generic[T]):
    """What one command has to report. Its functions are called only if there is a webhook."""

    question: tuple[object, ...]  # The state keeps the answers to different questions apart.
    list_items: Callable[[], list[alerts.Item[T]]]
    describe: Callable[[list[T]], messages.Alert]
    expected: Sequence[str] = ()
    not_looked_for: Callable[[alerts.Reported], alerts.Reported] = lambda reported: {}


def audit_topic(
    result: audit.Audit, least: findings.Severity, ignored: set[str], expected: Sequence[str]
) -> Topic[findings.Finding]:
    return Topic(
        ("audit", least, sorted(ignored)),
        lambda: alerts.finding_items(result, least),
        messages.findings_alert,
        expected,
        lambda reported: alerts.not_looked_for(result, reported),
    )


def waste_topic(rows: list[waste.Row], currency: str | None) -> Topic[waste.Row]:
    return Topic(("waste",), lambda: alerts.waste_items(rows), lambda new: messages.waste_alert(new, currency))


def jobs_topic(jobs: list[job_rows.Job], selection: Selection, currency: str | None) -> Topic[job_rows.Job]:
    question = ("jobs", [name.text for name in selection.job])
    return Topic(question, lambda: alerts.job_items(jobs), lambda new: messages.jobs_alert(new, currency))


class Alerter:
    """Posts to the webhook. Make it before collecting, so that a bad URL or state costs no run."""

    def __init__(self, options: Options, source: sources.Source, rules: waste.Rules) -> None:
        _check_flags(options, source)
        self._options, self._selection, self._rules = options, source.selection, rules
        self._post: Callable[[bytes], None] | None = None
        self._store: _Store | None = None
        if options.webhook is None:
            return
        from kubectl_gpu_top.services import webhook

        url = options.webhook.strip()  # A Secret that is made from a file ends in a newline.
        if not webhook.is_valid(url):
            raise click.UsageError("--webhook (or GPU_TOP_WEBHOOK) is not an http(s) URL. It is secret, so not shown.")
        address = urllib.parse.urlsplit(url)
        self._receiver = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()  # It has no password.
        self._is_slack = {"slack": True, "json": False}.get(options.webhook_format or "", webhook.is_slack(url))
        if not source.dry_run:
            self._post = webhook.Webhook(url).post
            self._store = _open_store(options, source)

    def send(self, topic: Topic[T], snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> int:
        """Posts what is new and updates the state. Returns `UNDELIVERED` if either fails, and 0 otherwise."""
        if self._post is None:
            return 0
        try:
            key, former_key = self._state_keys(topic, snapshot)
            state = self._store.load() if self._store else {}
            inherits = key not in state and former_key in state
            reported = state.get(former_key if inherits else key, {})
            items = self._post_news(self._post, topic, reported, snapshot, nodes)
            unsure = {node: reported.get(node, {}) for node in alerts.unsure_nodes(snapshot, nodes)}
            remembered = alerts.remembered(items, reported, topic.not_looked_for(reported) | unsure)
            if self._store and inherits:
                self._store.save(former_key, {})  # If it stayed, it would silence a finding that returns.
            if self._store and (inherits or remembered != reported) and not self._store.save(key, remembered):
                remedy = "Give each command and selection a ConfigMap of its own, or use --state."
                console.warn(errors.Problem("the alert state is full, so some findings will be repeated", remedy))
        except errors.GpuTopError as error:
            console.warn(error.problem, "error")
            return UNDELIVERED
        return 0

    def _state_keys(self, topic: Topic[T], snapshot: Snapshot) -> tuple[str, str]:
        """Returns this run's key in the state, and its key in a release that told neither webhooks nor --expect apart.

        Runs that ask different questions get different keys, or they would take each other's findings for resolved.
        """
        selection, rules = self._selection, self._rules
        former_key = alerts.digest(
            topic.question,
            (snapshot.context, snapshot.source, snapshot.sample_data, snapshot.redaction, snapshot.node_scope),
            (selection.namespace, selection.selector and selection.selector.text),
            (rules.util_threshold, rules.mem_threshold),
            *sorted({name.text for name in selection.pods}),
        )
        return alerts.digest(former_key, self._receiver, topic.expected, sorted(selection.node)), former_key

    def _post_news(
        self,
        post: Callable[[bytes], None],
        topic: Topic[T],
        reported: alerts.Reported,
        snapshot: Snapshot,
        nodes: Sequence[model.NodeStatus],
    ) -> list[alerts.Item[T]]:
        """Posts what is new, and returns the topic's items. Those that Slack had no room for are marked as unsent."""
        items = topic.list_items()
        new = alerts.news(items, reported)
        unchanged = sum(item.level is not None for item in items) - len(new)
        if new:
            render = messages.slack if self._is_slack else messages.document
            post(render(topic.describe(new), snapshot, nodes, unchanged))
            if self._is_slack:
                items = alerts.postponed(items, new[messages.shown_in_slack(topic.describe(new)) :])
        outcome = f"Alert posted: {len(new):,} reported" if new else "No alert posted: nothing to report"
        console.say(outcome + (f", {unchanged:,} unchanged." if unchanged else "."))
        return items


def _check_flags(options: Options, source: sources.Source) -> None:
    given = [key for key, value in dataclasses.asdict(options).items() if value is not None]
    if given and options.webhook is None:
        raise click.UsageError(f"--{given[0].replace('_', '-')} needs --webhook or GPU_TOP_WEBHOOK.")
    stores = [key for key in given if key.startswith("state")]
    if len(stores) > 1:
        raise click.UsageError("--state and --state-configmap are different places; choose one.")
    if stores and source.redact and not os.environ.get("GPU_TOP_REDACT_KEY"):
        raise click.UsageError("With --redact, a state needs GPU_TOP_REDACT_KEY: otherwise every run has new names.")
    if options.state in ("", "-"):
        raise click.UsageError("--state needs a file that lasts from run to run.")
    if options.state and source.save and os.path.realpath(options.state) == os.path.realpath(source.save):
        raise click.UsageError("--state and --save name the same file.")


def _open_store(options: Options, source: sources.Source) -> _Store | None:
    store: _Store
    if options.state:
        sources.check_writable(source, options.state)
        store = _FileState(options.state)
    elif options.state_configmap:
        from kubectl_gpu_top.kube import alert_state

        store = alert_state.ConfigMapState(sources.connect(source.connection), *options.state_configmap)
    else:
        return None
    store.load()
    return store
