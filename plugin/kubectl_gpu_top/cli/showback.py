"""`pods --group-by`: its flags, and its run."""

from kubectl_gpu_top.cli import flags, history_source, output, sources, views, waste_flags
from kubectl_gpu_top.core.answers import showback, summaries
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.render import showback as groups

WASTE_WINDOW = "60s"  # `waste` has the same default, so that the two give one figure.
_OF_GROUPS = [
    flags.own(
        "--duration",
        f"With --group-by: how long to sample (default {WASTE_WINDOW}).",
        type=flags.duration(),
        default=WASTE_WINDOW,
    ),
    flags.own(
        "--interval",
        "The time between samples (default 5s), or with --watch between refreshes (default 2s).",
        type=flags.duration(0.2),
    ),
    waste_flags.UTIL_THRESHOLD,
    *waste_flags.PRICES,
]
FLAGS = [waste_flags.group_by("Show GPUs held, used and wasted, and their cost, by", showback.GROUPINGS), *_OF_GROUPS]


def refuse_flags(is_watching: bool) -> None:
    unused: list[str | None] = [flag.name for flag in _OF_GROUPS if not (is_watching and flag.name == "interval")]
    history_source.refuse(unused, "needs --group-by")


def run(source: sources.Source, printing: output.Options, options: waste_flags.Options) -> int:
    table, group_by = waste_flags.price_table(options), source.grouping(options.group_by) or ""
    output.sort_column(printing, groups.columns(table.currency, group_by))
    cluster = sources.acquire(source, waste_flags.window(options, source))
    waste_flags.warn_if_no_pod_has_label(source, options, cluster.snapshot)
    view = join.view(cluster)
    waste_flags.check_prices_fit(table, view)
    bill = showback.bill(cluster, view, source.selection, group_by, options.rules, table)
    view = source.selection.narrow_view(cluster, view)
    return views.show(
        printing, groups.build(bill, summaries.pods(cluster, view), group_by, table.currency), cluster, view
    )
