"""`history`."""

from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import command, flags, history_source, output, sources, waste_flags
from kubectl_gpu_top.core.history import bill, past_use, slices
from kubectl_gpu_top.render import history as history_rows


@dataclass(frozen=True)
class Options:
    source: sources.Source
    printing: output.Options
    waste: waste_flags.Options
    prometheus: history_source.Options
    unallocated: bool = False


@command.define(
    "history",
    history_source.address("A URL, or service/NAMESPACE/NAME:PORT. Also as GPU_TOP_PROMETHEUS.", env=True),
    *history_source.FLAGS,
    waste_flags.group_by("What a row is (default workload)", past_use.GROUPINGS),
    flags.own(
        "--unallocated", "Add rows for the rest of the cluster's time, so that columns add up to it.", is_flag=True
    ),
    flags.own(
        "--util-threshold", "An hour with less utilisation is wasted (default 5).", type=flags.number("PERCENT", 100)
    ),
    *waste_flags.PRICES,
    *flags.output(),
    *(flag for flag in flags.SELECTION if flag.name != "node_selector"),
    *flags.CONNECTION,
)
def run(options: Options) -> int:
    """Past use and cost per workload, from a Prometheus that scrapes dcgm-exporter. Launches nothing.

    Examples:
      # The last week
      kubectl gpu-top history --prometheus https://prometheus.example.com

      # A month per namespace, from a Service in the cluster
      kubectl gpu-top history --prometheus service/monitoring/prometheus-operated:9090 --since 30d --group-by namespace

      # One cluster of several that Thanos or Mimir holds
      kubectl gpu-top history --prometheus https://thanos.example.com --prometheus-match cluster=prod

      # A bill per team that adds up to the cluster's
      kubectl gpu-top history --prometheus https://prometheus.example.com --group-by label:team --unallocated -o csv
    """
    if options.prometheus.address is None:
        raise click.UsageError("history needs --prometheus URL, or GPU_TOP_PROMETHEUS.")
    table, rules, group_by = (
        waste_flags.price_table(options.waste),
        options.waste.rules,
        options.waste.group_by or "workload",
    )
    output.sort_column(options.printing, history_rows.columns(table.currency, group_by))
    past = history_source.read(options.prometheus, options.source, group_by, with_bill=True)
    waste_flags.check_prices_fit_past(table, past)
    holdings = past.selection(options.source.requested)
    rows, total = (
        past_use.rows(past, holdings, group_by, rules, table),
        past_use.total(past.grid, holdings, rules, table),
    )
    rest, price_sources = bill.of(past, options.source.requested, table)
    fits = slices.find(past, holdings, rules, table)
    result = history_rows.build(rows, total, rest, fits, group_by, table.currency, sorted(price_sources))
    if options.unallocated:
        result.groups += history_rows.rest_of_the_bill(rest, past_use.used_jointly(rows, total), group_by)
    return history_source.show(options.printing, result, past)
