"""The command `waste` lists the held GPUs that do no work."""

from dataclasses import dataclass

from kubectl_gpu_top.cli import (
    alert_topics,
    alerts,
    command,
    flags,
    history_source,
    object_names,
    output,
    sources,
    suggestions,
    views,
    waste_flags,
)
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import prices, unheld, waste, wasted_pods
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.history import verdicts
from kubectl_gpu_top.render import waste as waste_rows


@dataclass(frozen=True)
class Options(command.Options):
    waste: waste_flags.Options
    prometheus: history_source.Options
    alerting: alerts.Options


def _from_snapshot(options: Options, table: prices.Table, alerter: alerts.Alerter) -> int:
    flags.refuse([flag.name for flag in history_source.FLAGS], "needs --prometheus")
    group_by = options.source.redactor.grouping(options.waste.group_by)
    cluster, selection, view = waste_flags.sample(options.waste, options.source)
    rows = waste.find(cluster, view, selection, options.waste.rules, table)
    groups = waste.grouped(cluster, rows, group_by) if group_by else None
    any_held = any(gpu.grants for gpu in view.gpus)
    # Unheld cards are no team's, and a run for some pods doesn't read every node.
    is_about_pods = selection.narrows_pods or cluster.snapshot.read_by_exec or options.printing.format == "name"
    unheld_rows = None if is_about_pods else unheld.find(cluster, view, table)
    result = waste_rows.build(rows, groups, group_by, table.currency, any_held, unheld_rows)
    result.footer += waste_rows.unread_servers(cluster.snapshot) + waste_rows.unheld_lines(unheld_rows, table.currency)
    if options.printing.format == "name":
        grants = [held.grants[0] for held, _, _ in waste.judge_all(cluster, view, options.waste.rules, table)]
        result.may_name = wasted_pods.only_waste(rows, ((grant.namespace, grant.pod) for grant in grants))
    status = views.show(options.printing, result, cluster, view)
    topic = alert_topics.of_waste(alerter.maker(cluster), rows, table.currency)
    return alerter.send(topic, cluster.snapshot, view.nodes) or status


def _from_prometheus(options: Options, table: prices.Table, alerter: alerts.Alerter) -> int:
    others = [flag.name for flag in (*flags.SOURCE, *flags.PROBE, flags.DRY_RUN)]
    flags.refuse([*others, "node_selector"], "can't go with --prometheus, which reads no nodes or snapshots")
    flags.refuse(["duration", "interval"], "can't go with --prometheus, whose window is set by --since")
    group_by = options.waste.group_by
    past = history_source.read(options.prometheus, options.source, group_by)
    if not any(node.status == "ok" for node in past.nodes):
        raise errors.GpuTopError(
            f"{past.source} has no DCGM readings at the end of the window, so the present holders are unknown",
            "Check dcgm-exporter, or end the window earlier with --until.",
        )
    waste_flags.check_prices_fit_past(table, past)
    rows = verdicts.find(past, past.selection(options.source.selection), options.waste.rules, table)
    groups = verdicts.grouped(past, rows, group_by) if group_by else None
    result = waste_rows.build(rows, groups, group_by, table.currency)
    holders = ((held.namespace, held.pod) for held in past.holdings if held.final_share)
    # A partial reply may lack a pod's working card.
    result.may_name = (lambda _: False) if past.warnings else wasted_pods.only_waste(rows, holders)
    status = history_source.show(options.printing, result, past)
    envelope = history_source.envelope(past)
    topic = alert_topics.of_waste(alerter.maker(Cluster(envelope)), rows, table.currency)
    return alerter.send(topic, envelope, past.nodes) or status


def _rows(options: Options) -> output.Rows:
    group_by = options.waste.group_by
    naming = object_names.by_group(group_by) if group_by else object_names.MEASURED_POD
    return output.Rows(waste_rows.columns(options.waste.price_table.currency, group_by), naming)


@command.define(
    "waste",
    flags.name_argument("named", suggestions.pods, "Pod", many=True),
    *waste_flags.all_flags(waste_flags.WASTE_WINDOW, "Show totals by"),
    history_source.address_flag("Judge the past: a URL, or service/NAMESPACE/NAME:PORT."),
    *history_source.FLAGS,
    *alerts.FLAGS,
    *output.table_flags(columns=waste_rows.columns("USD", None)),
    *flags.COLLECTING,
    needs=sources.Needs(only_selected_pods=True),
    rows=_rows,
    json_fields={
        "rows": list[waste.Row],
        "total": waste.Total,
        "hours_per_month": int,
        "currency": str | None,
        "price_sources": list[str],
        "unheld": (list[unheld.Row] | None, None),
        "groups": (list[waste.Total], []),
        "group_by": (str, ""),
    },
)
def run(options: Options) -> int:
    """Find the held GPUs that do no work, and what they cost.

    It ends with the cards that nobody holds. A NAME is a pod's, or KIND/NAME. Ctrl-C reports what was sampled so far.

    Examples:
      # Sample for half an hour, and add up the waste of each team
      kubectl gpu-top waste --duration 30m --group-by label:team

      # Judge one workload by the last week, from dcgm-exporter's metrics
      kubectl gpu-top waste sts/jupyter --prometheus https://prom.example.com
    """
    table = options.waste.price_table
    report = _from_prometheus if options.prometheus.address else _from_snapshot
    return report(options, table, alerts.Alerter(options.alerting, options.source, options.waste.rules))
