"""The command `audit` lists what is wrong with the hardware and its use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from kubectl_gpu_top.cli import (
    acquire,
    alert_topics,
    alerts,
    command,
    console,
    flags,
    gate,
    object_names,
    output,
    sources,
    suggestions,
    waste_flags,
)
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, checklist, checks, findings, inventory
from kubectl_gpu_top.core.answers.checks import expectations
from kubectl_gpu_top.render import audit as audit_rows
from kubectl_gpu_top.render import listing


def _codes(value: str) -> list[str]:
    codes = [code.strip().lower() for code in value.split(",")]
    if unknown := [code for code in codes if code not in checks.CODES]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(checks.CODES)}")
    return codes


@dataclass(frozen=True)
class Options(command.Options):
    waste: waste_flags.Options
    alerting: alerts.Options
    fail_on: findings.Severity | None = None
    ignore: tuple[list[str], ...] = ()
    inventory: bool = False
    checks: bool = False
    expect: tuple[expectations.Expectation, ...] = ()


def _rows(options: Options) -> output.Rows:
    if options.inventory and options.checks:
        raise click.UsageError("--inventory and --checks are different lists; choose one.")
    if options.checks:
        return output.Rows(audit_rows.CHECK_COLUMNS, object_names.CHECK)
    return output.Rows(audit_rows.INVENTORY_COLUMNS if options.inventory else audit_rows.COLUMNS, object_names.ITS_NODE)


@command.define(
    "audit",
    flags.name_argument("named", suggestions.nodes_or_workloads, "Node", many=True),
    flags.option(
        "--fail-on",
        "Exit with 4 on a finding this severe: info, warning or critical.",
        type=click.Choice(findings.SEVERITIES, case_sensitive=False),
        metavar="SEVERITY",
    ),
    flags.option(
        "--ignore",
        "Leave out this finding. Can be repeated.",
        type=flags.Parsed("CODE", _codes, checks.CODES),
        multiple=True,
    ),
    flags.option("--inventory", "Print a row for each card instead.", is_flag=True),
    flags.option("--checks", "Print every check of every node instead.", is_flag=True),
    flags.option(
        "--expect",
        f"What every node must have, else it is a critical finding: {', '.join(expectations.KEYS)}. Can be repeated.",
        type=flags.Parsed("KEY=VALUE", expectations.parse, (f"{key}=" for key in expectations.KEYS)),
        multiple=True,
    ),
    *waste_flags.all_flags("0s", "Group the HTML report's waste by"),
    *alerts.FLAGS,
    alerts.ALERT_ON,
    *output.table_flags((*output.FORMATS, "html"), audit_rows.COLUMNS),
    *flags.COLLECTING_WHOLE_NODES,
    needs=sources.Needs(whole_nodes=True, slow_readings=True),
    rows=_rows,
    json_fields={
        "findings": list[findings.Finding],
        "inventory": list[inventory.Card],
        "checks": (list[checklist.Check], []),
    },
)
def run(options: Options) -> int:
    """Find faulty cards, bad links and misuse, worst first.

    A NAME is a node's, or KIND/NAME for what concerns a pod or a workload.

    Examples:
      # Write a report to send on, with a minute's evidence of waste
      kubectl gpu-top audit --duration 60s -o html > audit.html

      # Accept or reject two new nodes
      kubectl gpu-top audit h100-1 h100-2 --checks --expect gpus=8 --fail-on warning

      # Export the list of cards
      kubectl gpu-top audit --inventory -o csv
    """
    table = options.waste.price_table
    if options.inventory and options.alerting.webhook is not None:  # An export may have inherited GPU_TOP_WEBHOOK.
        console.say("No alert is posted with --inventory.")
    alerting = alerts.Options() if options.inventory else options.alerting
    alerter = alerts.Alerter(alerting, options.source, options.waste.rules)
    guard = gate.Gate(options.source, bool(options.fail_on))
    window = waste_flags.sampling_window(options.waste, options.source)
    reads_servers = waste_flags.reads_servers(options.waste, options.source)
    cluster, selection = acquire.cluster(options.source, window, reads_servers=reads_servers)
    ignored = {code for codes in options.ignore for code in codes}
    result = audit.run(cluster, selection, options.waste.rules, table, ignored, list(dict.fromkeys(options.expect)))
    guard.check_run(cluster, selection, result.joined)
    if options.checks:
        guard.require(result.checks)
    failed = findings.at_least(result.findings, options.fail_on) if options.fail_on else []
    waste_flags.check_prices_fit(table, result.joined)
    if options.printing.format == "html":
        from kubectl_gpu_top.render import html

        group_by = options.source.redactor.grouping(options.waste.group_by) or "namespace"
        is_acceptance_test = options.checks or bool(options.expect)
        console.data(html.report(cluster, result, group_by, table.currency, is_acceptance_test=is_acceptance_test))
        for warning in result.unchecked:
            console.warn(errors.Problem(warning))
    else:
        shown = _listing(options, result)
        shown.may_name = _has_failed(options, failed) if options.fail_on else None
        output.show(options.printing, shown, cluster.snapshot, result.view.nodes)
    status = guard.status(bool(failed), output.conclude(cluster.snapshot, result.view.nodes))
    expected = sorted({expectations.check_name(wanted) for wanted in options.expect})
    topic = alert_topics.of_audit(
        alerter.maker(cluster), result, options.alerting.alert_on or "warning", ignored, expected
    )
    return alerter.send(topic, cluster.snapshot, result.view.nodes) or status


def _has_failed(options: Options, failed: list[findings.Finding]) -> Callable[[Any], bool]:
    """Returns a test of whether a row's check or node has failed the gate. -o name prints only such rows."""
    if options.checks:
        failed_checks = {finding.check or finding.code for finding in failed}
        return lambda row: row.check in failed_checks
    failed_nodes = {finding.node for finding in failed}
    return lambda row: row.node in failed_nodes


def _listing(options: Options, result: audit.Audit) -> listing.Listing:
    if options.checks:
        return audit_rows.checks(result)
    if options.inventory:
        return audit_rows.inventory(result)
    how = options.printing
    grouped = how.format in ("table", "markdown") and not how.no_headers and how.sort_by is None
    return audit_rows.build(result, grouped=grouped, whole_inventory=how.format not in ("table", "wide"))
