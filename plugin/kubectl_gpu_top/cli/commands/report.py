"""The command `report` lists all that needs attention, with its cost, its owner and the next step."""

import dataclasses
import shutil
import sys

import click

from kubectl_gpu_top.cli import (
    acquire,
    alert_topics,
    alerts,
    command,
    console,
    flags,
    gate,
    output,
    sources,
    waste_flags,
)
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import findings, names
from kubectl_gpu_top.core.answers.alerts import report_notices
from kubectl_gpu_top.core.answers.report import actions, gather
from kubectl_gpu_top.core.answers.report.model import Category, Item, Report, Totals
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.render import listing, report_markdown, report_screen
from kubectl_gpu_top.render import report as report_rows

_CATEGORIES = report_rows.CATEGORIES
_FAILURES = (*findings.SEVERITIES, *_CATEGORIES)
# These are the categories whose items may be missing, by the code of what was not seen.
# As in `audit`, a card that can't report its health, such as a VM's, does not keep a gate from passing.
_MAY_HIDE = {
    "window": {"stalled", "slow", "waste", "underused"},
    "use": {"waste", "underused"},
    "servers": {"slow", "underused"},
    "backlog": {"waiting"},
}


@dataclasses.dataclass(frozen=True)
class Options(command.Options):
    waste: waste_flags.Options
    alerting: alerts.Options
    only: tuple[list[Category], ...] = ()
    top: int | None = None
    fail_on: tuple[list[str], ...] = ()
    owner_label: str | None = None

    @property
    def categories(self) -> list[Category]:
        """Returns what --only names, which is nothing if all categories are wanted."""
        return [category for category in _CATEGORIES if any(category in given for given in self.only)]

    @property
    def failures(self) -> set[str]:
        """Returns the categories and severities that fail the gate. A severity brings the worse ones with it."""
        given = {word for words in self.fail_on for word in words}
        least = min((findings.SEVERITIES.index(word) for word in findings.SEVERITIES if word in given), default=None)
        return given if least is None else given | set(findings.SEVERITIES[least:])

    @property
    def gated_categories(self) -> set[str]:
        """Returns the categories in which an item could fail the gate."""
        if "warning" in self.failures:
            return set(self.categories or _CATEGORIES)
        gated = self.failures | ({"stalled", "fault"} if "critical" in self.failures else set())
        return gated.intersection(self.categories or _CATEGORIES)


def _some_of(name: str, choices: tuple[str, ...]) -> flags.Parsed:
    """Returns the type of a flag whose value is a list of choices, with commas between them."""

    def parse(value: str) -> list[str]:
        words = [word.strip().lower() for word in value.split(",")]
        if unknown := [word for word in words if word not in choices]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return words

    return flags.Parsed(name, parse, choices)


@command.define(
    "report",
    flags.option(
        "--only", f"Only these: {', '.join(_CATEGORIES)}.", type=_some_of("CATEGORY,...", _CATEGORIES), multiple=True
    ),
    flags.option(
        "--top",
        "Print this many items, or all with 0. By default, the table has those that fit a screen.",
        type=click.IntRange(min=0),
        metavar="N",
    ),
    flags.option(
        "--fail-on",
        "Exit with 4 on an item of these categories, or this severe: info, warning or critical.",
        type=_some_of("WHAT,...", _FAILURES),
        multiple=True,
    ),
    flags.option("--owner-label", "The label that names an owner (default: the namespace).", metavar="KEY"),
    *waste_flags.sampling(waste_flags.WASTE_WINDOW, "5s"),
    waste_flags.UTIL_THRESHOLD,
    *waste_flags.PRICES,
    *alerts.DELIVERY,
    *output.table_flags((*output.WITH_METRICS, "html"), report_rows.columns("USD"), with_names=False),
    *flags.COLLECTING_WHOLE_NODES,
    needs=sources.Needs(whole_nodes=True, slow_readings=True, whole_jobs=True, backlog=True, snoozes=True),
    rows=lambda options: output.Rows(report_rows.columns(options.waste.price_table.currency), None),
    json_fields={"items": list[Item], "totals": Totals, "unseen": list[errors.Problem], "currency": str | None},
)
def run(options: Options) -> int:
    """List what needs attention, what it costs, and what to do.

    Critical faults and stalled jobs come first, and then the dearest. Unless you give --duration, a job that seems
    stalled is watched for two minutes in all.

    Examples:
      # Look at the whole cluster, and keep a snapshot that every other command can read with --from
      kubectl gpu-top report --save monday.json.gz

      # Write a ticket about all the waste, with each team's name
      kubectl gpu-top report --only waste,underused --owner-label team -o markdown

      # Exit with 4 if anything is critical, or if work waits
      kubectl gpu-top report --fail-on critical,waiting
    """
    source, table = options.source, options.waste.price_table
    _check_gate_can_fail(options)
    _check_unheld_can_be_seen(options)
    alerter = alerts.Alerter(options.alerting, source, options.waste.rules, is_report=True)
    guard = gate.Gate(source, bool(options.fail_on))
    cluster, selection = acquire.cluster(
        source,
        waste_flags.sampling_window(options.waste, source),
        settles_stalls=not flags.was_typed("duration"),
        reads_servers=waste_flags.reads_servers(options.waste, source),
    )
    report = gather.build(cluster, selection, options.waste.rules, table, _owner_keys(options, cluster.snapshot))
    _aim_commands(report, source, cluster.snapshot)
    view = report.view
    assert view
    guard.check_run(cluster, selection, view)
    waste_flags.check_prices_fit(table, view)
    topic = alert_topics.of_report(report, options.categories)
    report_notices.mark_items(alerter.recall(topic, cluster.snapshot, view.nodes), cluster.snapshot.taken_at)
    if only := options.categories:
        report = dataclasses.replace(report, items=[item for item in report.items if item.category in only])
    if not report.items and selection.pod_flags and not selection.matches_any_work(cluster.snapshot):
        report.unseen.append(errors.Problem(f"no GPU work matches {' and '.join(selection.pod_flags)}"))
    gated, failures = options.gated_categories, options.failures
    guard.require_sight_of(problem for problem in report.unseen if gated & _MAY_HIDE.get(problem.code or "", set()))
    has_failed = any(item.category in failures or item.severity in failures for item in report.items)
    # The warnings come first, so that the screen ends with the report however many there are.
    status = guard.status(has_failed, output.conclude(cluster.snapshot, view.nodes))
    _show(options, report, cluster.snapshot, selection, view.nodes)
    return alerter.send(topic, cluster.snapshot, view.nodes) or status


def _owner_keys(options: Options, snapshot: Snapshot) -> str | None:
    """Returns --owner-label as the snapshot spells it, and warns if nothing has the label, as after a typo."""
    keys = options.source.redactor.label_keys(options.owner_label)
    if not keys:
        return None
    kinds = (snapshot.pods, snapshot.owners, snapshot.outer_owners, snapshot.vmis, snapshot.nodes)
    known_keys = {key for holders in kinds for holder in holders for key in holder.metadata.labels}
    if known_keys.isdisjoint(keys.split(",")):
        candidates = () if options.source.redact else known_keys
        remedy = names.suggest(keys, "Label", candidates, "See kubectl get pods -A --show-labels.")
        console.warn(errors.Problem(f"nothing has the label {keys!r}, so namespaces are the owners", remedy))
    return keys


def _aim_commands(report: Report, source: sources.Source, snapshot: Snapshot) -> None:
    """Makes the commands reach the cluster that was read. --redact leaves the flags out, since they hold names."""
    connection = source.connection
    has_real_context = not (snapshot.sample_data or snapshot.redaction or snapshot.context == "in-cluster")
    if source.from_file is not None and has_real_context:  # By now, the current context may be another cluster's.
        connection = dataclasses.replace(connection, context=connection.context or snapshot.context)
    if not source.redact and (aim := connection.as_flags()):
        for item in report.items:
            item.commands = [actions.with_flags(pasted, aim) for pasted in item.commands]


def _check_gate_can_fail(options: Options) -> None:
    hidden = [name for name in _CATEGORIES if name in options.failures and name not in options.categories]
    if options.only and hidden:
        raise click.UsageError(f"--only leaves out {hidden[0]}, so --fail-on {hidden[0]} could never fail.")


def _check_unheld_can_be_seen(options: Options) -> None:
    selection = options.source.selection
    if selection.narrows_pods and (options.categories == ["unheld"] or "unheld" in options.failures):
        raise click.UsageError(f"{selection.pod_flags[0]} selects pods, so it leaves out all unheld cards. Drop it.")


def _show(
    options: Options, report: Report, snapshot: Snapshot, selection: Selection, nodes: list[model.NodeStatus]
) -> None:
    printing = options.printing
    only = [f"--only {','.join(options.categories)}"] if options.only else []
    scope = report_rows.scope_of(snapshot, [*selection.pod_flags, *only])
    if printing.sort_by is not None:
        rows = report_rows.build(report)
        order = rows.order(listing.find_column(rows.columns, printing.sort_by))
        report = dataclasses.replace(report, items=[report.items[index] for index in order])
    first_items = dataclasses.replace(report, items=report.items[: options.top or None])
    if printing.format == "table" and not printing.no_headers:
        size = console.terminal_width(), shutil.get_terminal_size().lines if sys.stdout.isatty() else None
        page = report_screen.Page(report, scope, snapshot.taken_at, *size, console.wants_colour(sys.stdout))
        console.data(console.encodable(page.draw(options.top)))
    elif printing.format == "markdown":
        console.data(report_markdown.ticket(report, scope, options.top, snapshot))
    elif printing.format == "html":
        from kubectl_gpu_top.render import html_report

        console.data(html_report.page(report, snapshot, [*selection.pod_flags, *only], options.top))
    elif printing.format == "prometheus":
        from kubectl_gpu_top.render import metrics, report_metrics

        console.data(metrics.exposition(report_metrics.gauges(first_items, snapshot)))
    else:
        output.show(printing, report_rows.build(report, scope, options.top, snapshot.cluster), snapshot, nodes)
