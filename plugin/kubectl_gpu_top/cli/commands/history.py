"""The command `history` reports past use and cost from Prometheus."""

from dataclasses import dataclass
from typing import Any

import click

from kubectl_gpu_top.cli import command, flags, history_source, object_names, output, suggestions, waste_flags
from kubectl_gpu_top.core.answers import mig_advice
from kubectl_gpu_top.core.history import bill, past_use, slices
from kubectl_gpu_top.render import history as history_rows


@dataclass(frozen=True)
class Options(command.Options):
    waste: waste_flags.Options
    prometheus: history_source.Options
    unallocated: bool = False


def _rows(options: Options) -> output.Rows:
    group_by = options.waste.group_by or "workload"
    naming = object_names.ITS_WORKLOAD if group_by == "workload" else object_names.by_group(group_by)
    return output.Rows(history_rows.columns(options.waste.price_table.currency, group_by), naming)


@command.define(
    "history",
    flags.name_argument("named", suggestions.jobs, many=True),
    history_source.address_flag("A URL, or service/NAMESPACE/NAME:PORT. Also as GPU_TOP_PROMETHEUS.", env=True),
    *history_source.FLAGS,
    waste_flags.group_by("What a row is (default workload)"),
    flags.option(
        "--unallocated", "Add rows for the rest of the cluster's time, so that columns add up to it.", is_flag=True
    ),
    flags.option("--util-threshold", "An hour with less utilisation is wasted (default 5).", type=waste_flags.PERCENT),
    *waste_flags.PRICES,
    *output.table_flags(columns=history_rows.columns("USD", "workload")),
    *(flag for flag in flags.SELECTION if flag.name != "node_selector"),
    *flags.CONNECTION,
    rows=_rows,
    json_fields={
        "rows": list[past_use.Row],
        "total": past_use.Row,
        "group_by": str,
        "window": dict[str, Any],
        **bill.Bill.__annotations__,
        "mig_fits": list[mig_advice.Fit],
        "gpu_hours_used_jointly": float,
        "currency": str | None,
        "price_sources": list[str],
    },
)
def run(options: Options) -> int:
    """Report past use and cost from Prometheus.

    It needs dcgm-exporter's metrics, and starts no probe. A NAME is a workload's or a pod's, also as KIND/NAME.

    Examples:
      # Report the last week, by workload
      kubectl gpu-top history --prometheus https://prom.example.com

      # Report on one workload, through a Service in the cluster
      kubectl gpu-top history deploy/coder --prometheus service/monitoring/prometheus-operated:9090

      # Choose one of the clusters that Thanos or Mimir holds
      kubectl gpu-top history --prometheus https://thanos.example.com --prometheus-match cluster=prod

      # Bill each team for March, with rows that add up to the cluster's cost
      kubectl gpu-top history --since 2026-03-01 --until 2026-04-01 --group-by label:team --unallocated -o csv
    """
    if options.prometheus.address is None:
        raise click.UsageError("history needs --prometheus URL, or GPU_TOP_PROMETHEUS.")
    table, rules, group_by = options.waste.price_table, options.waste.rules, options.waste.group_by or "workload"
    past = history_source.read(options.prometheus, options.source, group_by, with_bill=True)
    waste_flags.check_prices_fit_past(table, past)
    holdings = past.selection(options.source.selection)
    rows = past_use.rows(past, holdings, group_by, rules, table)
    total = past_use.total(past.grid, holdings, rules, table)
    rest, price_sources = bill.build(past, options.source.selection, table)
    fits = slices.find(past, holdings, rules, table)
    result = history_rows.build(rows, total, rest, fits, group_by, table.currency, sorted(price_sources))
    if options.unallocated:
        result.groups += history_rows.rest_of_the_bill(rest, past_use.used_jointly(rows, total), group_by)
    return history_source.show(options.printing, result, past)
