"""Handles `--webhook` and the state. Network code is loaded only for a webhook."""

import dataclasses
import functools
import os
import re
import urllib.parse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Protocol, TypeVar

import click

from kubectl_gpu_top.cli import console, flags, sources
from kubectl_gpu_top.cli.alert_topics import Topic
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import findings, waste
from kubectl_gpu_top.core.answers.alerts import memory, notices, places, state
from kubectl_gpu_top.core.answers.alerts.memory import Memory, digest
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.files import disk, writing
from kubectl_gpu_top.render import alerts as messages

T = TypeVar("T")
UNDELIVERED = 5
_MAX_STATE_BYTES = 1 << 26
_SHOWN_IN_A_REPORT = ("state", "state_configmap", "owner_label")
_flag = functools.partial(flags.Flag, "Alerts")


@dataclass(frozen=True)
class Options:
    webhook: str | None = None
    state: str | None = None
    state_configmap: list[str] | None = None
    webhook_format: str | None = None
    alert_on: findings.Severity | None = None
    owner_label: str | None = None


def _format(value: str) -> str:
    if value.lower() not in ("auto", "slack", "json"):
        # The value is not quoted, because it may be the secret URL in the wrong place.
        raise ValueError("it is not one of auto, slack or json")
    return value.lower()


def _config_map(value: str) -> list[str]:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", value):
        raise ValueError("it is not NAMESPACE/NAME, such as gpu-top/alert-state")
    return value.split("/")


DELIVERY = [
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
    _flag(
        "--state", "Remember here what was seen, to post it once and say since when.", metavar="FILE", type=click.Path()
    ),
    _flag("--state-configmap", "Remember it in this ConfigMap instead.", type=flags.Parsed("NS/NAME", _config_map)),
]
FLAGS = [
    *DELIVERY,
    _flag("--owner-label", "The label that names an owner (default: the namespace).", metavar="KEY"),
]
ALERT_ON = _flag(
    "--alert-on",
    "Post findings this severe (default warning).",
    type=click.Choice(findings.SEVERITIES, case_sensitive=False),
    metavar="SEVERITY",
)


class _Store(Protocol):
    def load(self) -> dict[str, Memory]: ...

    def save(self, scope: str, remembered: Memory, instead_of: str) -> bool: ...


class _FileState:
    def __init__(self, path: str) -> None:
        self._path = path

    def load(self) -> dict[str, Memory]:
        data = disk.read(self._path, _MAX_STATE_BYTES, state.REMEDY) if os.path.exists(self._path) else b""
        return state.decode(data, self._path)

    def save(self, scope: str, remembered: Memory, instead_of: str) -> bool:
        scopes = self.load()
        removed = {scope, instead_of, *state.abandoned(scopes, remembered)}
        others = {key: other for key, other in scopes.items() if key not in removed}
        kept = state.within(remembered, _MAX_STATE_BYTES // 2 - len(state.encode(others)))
        writing.write(self._path, state.encode(others | {scope: kept}))
        return kept == remembered


class Alerter:
    """Keeps the state and posts to the webhook. Make it before collecting, so that a bad URL or state costs no run."""

    def __init__(self, options: Options, source: sources.Source, rules: waste.Rules, is_report: bool = False) -> None:
        _check_flags(options, source, _SHOWN_IN_A_REPORT if is_report else ())
        self._options, self._source, self._rules = options, source, rules
        self._post: Callable[[bytes], None] | None = None
        self._receiver, self._is_slack = "", False
        if options.webhook is not None:
            self._use_webhook(options.webhook.strip())  # A Secret that is made from a file ends in a newline.
        self._store = None if source.dry_run else _open_store(options, source)
        self._scopes = self._store.load() if self._store else {}

    def _use_webhook(self, url: str) -> None:
        from kubectl_gpu_top.services import webhook

        if not webhook.is_valid(url):
            raise click.UsageError("--webhook (or GPU_TOP_WEBHOOK) is not an http(s) URL. It is secret, so not shown.")
        address = urllib.parse.urlsplit(url)
        self._receiver = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()  # It has no password.
        chosen = self._options.webhook_format or "auto"
        self._is_slack = webhook.is_slack(url) if chosen == "auto" else chosen == "slack"
        if not self._source.dry_run:
            self._post = webhook.Webhook(url).post

    def maker(self, cluster: Cluster) -> Callable[[], notices.Maker]:
        """Returns a function that prepares to make the notices of this cluster."""
        labels = self._source.redactor.label_keys(self._options.owner_label)
        typed = [] if self._source.redact else self._source.connection.as_flags()  # They hold names.
        return lambda: notices.Maker(cluster, labels, typed)

    def recall(self, topic: Topic[T], snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> list[memory.Notice[T]]:
        """Returns the topic's notices with what the state knows of their past. It changes and posts nothing."""
        run = self._follow(topic, snapshot, nodes) if self._store else None
        return run.notices if run else []

    def send(self, topic: Topic[T], snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> int:
        """Posts what is due and updates the state. Returns `UNDELIVERED` if either fails, and 0 otherwise."""
        if not (self._post or self._store):
            return 0
        try:
            if self._store:
                self._scopes = self._store.load()  # Another run may have ended during this one.
            if run := self._follow(topic, snapshot, nodes):
                self._deliver(run, topic, snapshot, nodes)
            else:
                latest = self._remembered(topic, snapshot).taken_at
                reason = (
                    f"the state has a later run, of {latest:%Y-%m-%d %H:%M:%S %Z}, so this one is not posted or kept"
                )
                console.warn(errors.Problem(reason, "To replay old snapshots, give them a state of their own."))
        except errors.GpuTopError as error:
            console.warn(error.problem, "error")
            return UNDELIVERED
        return 0

    def _follow(self, topic: Topic[T], snapshot: Snapshot, nodes: Sequence[model.NodeStatus]) -> memory.Run[T] | None:
        """Adds this run to what is remembered. Returns None if it is older than that, since it says nothing of now."""
        before = self._remembered(topic, snapshot)
        if before.taken_at and snapshot.taken_at < before.taken_at:
            if not snapshot.taken_at <= datetime.now(timezone.utc) < before.taken_at:
                return None
            before = memory.set_back(before, snapshot.taken_at)  # A wrong clock must not hold back all later alerts.
        sight = places.Sight(snapshot, nodes, topic.checked)
        run = memory.Run(before, topic.list_notices(), snapshot.taken_at, topic.wording.currency, sight.covers)
        if not self._store:
            for notice in run.notices:
                notice.first_seen = None
        return run

    def _remembered(self, topic: Topic[T], snapshot: Snapshot) -> Memory:
        """Returns this run's memory. A new webhook starts from what the runs without one have seen."""
        keys = (*self._keys(topic, snapshot, self._receiver), *self._keys(topic, snapshot, ""))
        return next((self._scopes[key] for key in keys if key in self._scopes), Memory(records={}))

    def _keys(self, topic: Topic[T], snapshot: Snapshot, receiver: str) -> list[str]:
        """Returns this run's key, and then those that it takes over, such as its key before the cluster was named.

        Runs with different questions or clusters must not take each other's troubles for resolved.
        """
        former_key = self._former_key(topic, snapshot)
        unnamed = digest(former_key, receiver, topic.expected, sorted(self._source.selection.node))
        named = [] if snapshot.cluster == snapshot.context else [digest(unnamed, snapshot.cluster)]
        return [*named, unnamed, former_key]

    def _former_key(self, topic: Topic[T], snapshot: Snapshot) -> str:
        """Returns this run's key in a release that told neither webhooks nor --expect apart."""
        selection, rules = self._source.selection, self._rules
        return digest(
            topic.question,
            (snapshot.context, snapshot.source, snapshot.sample_data, snapshot.redaction, snapshot.node_scope),
            (selection.namespace, selection.selector and selection.selector.text),
            (rules.util_threshold, rules.mem_threshold),
            *sorted({name.text for name in selection.pods}),
        )

    def _deliver(
        self, run: memory.Run[T], topic: Topic[T], snapshot: Snapshot, nodes: Sequence[model.NodeStatus]
    ) -> None:
        """Posts, and then saves. What was seen is saved even if the post fails, and is then still due."""
        try:
            if self._post:
                entries = run.news(waits=topic.waits and self._store is not None)
                alert = messages.Alert(topic.wording, entries, run.resolved, run.unchanged())
                if entries or run.resolved:
                    self._post((messages.slack if self._is_slack else messages.document)(alert, snapshot, nodes))
                    told = (
                        messages.shown_in_slack(alert, snapshot.taken_at) if self._is_slack else (entries, run.resolved)
                    )
                    run.mark_delivered(*told)
                console.say(_outcome(alert, run.held_back(entries)))
        finally:
            self._save(run.memory, topic, snapshot)

    def _save(self, remembered: Memory, topic: Topic[T], snapshot: Snapshot) -> None:
        keys = self._keys(topic, snapshot, self._receiver)
        key = keys[0]
        if self._store is None or self._scopes.get(key) == remembered:
            return
        taken_over = next((each for each in keys if each in self._scopes), key)  # It must not serve another run.
        if not self._store.save(key, remembered, instead_of=taken_over):
            remedy = "Give each command and selection a state of its own, or use a file."
            console.warn(errors.Problem("the state is full, so some troubles will be repeated or missed", remedy))


def _outcome(alert: messages.Alert[T], held_back: int) -> str:
    counts = {
        "reported": len(alert.subjects),
        "resolved": len(alert.resolved),
        "unchanged": alert.unchanged,
        "snoozed or too recent": held_back,
    }
    parts = [f"{count:,} {word}" for word, count in counts.items() if count]
    if alert.entries or alert.resolved:
        return f"Alert posted: {', '.join(parts)}."
    return f"No alert posted: {', '.join(['nothing to report', *parts])}."


def _check_flags(options: Options, source: sources.Source, useful_without_webhook: Sequence[str]) -> None:
    given = [key for key, value in dataclasses.asdict(options).items() if value is not None]
    useless = [key for key in given if key not in useful_without_webhook]
    if useless and options.webhook is None:
        raise click.UsageError(f"--{useless[0].replace('_', '-')} needs --webhook or GPU_TOP_WEBHOOK.")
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
    return store
