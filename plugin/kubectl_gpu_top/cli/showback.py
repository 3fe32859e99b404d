"""`pods --group-by`: its flags, and its run."""

from kubectl_gpu_top.cli import acquire, flags, output, sources, views, waste_flags
from kubectl_gpu_top.core.answers import showback, summaries
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.render import showback as groups

WASTE_WINDOW = "60s"  # `waste` has the same default, so that the two give one figure.
_ONLY_WITH_GROUPS = [
    flags.option(
        "--duration",
        f"With --group-by: how long to sample (default {WASTE_WINDOW}).",
        type=flags.duration(),
        default=WASTE_WINDOW,
    ),
    flags.option(
        "--interval",
        "The time between samples (default 5s), or with --watch between refreshes (default 2s).",
        type=flags.duration(0.2),
    ),
    waste_flags.UTIL_THRESHOLD,
    *waste_flags.PRICES,
]
FLAGS = [
    waste_flags.group_by("Show GPUs held, used and wasted, and their cost, by", showback.GROUPINGS),
    *_ONLY_WITH_GROUPS,
]


def refuse_flags(is_watching: bool) -> None:
    """Refuses the flags that mean nothing without --group-by."""
    unused: list[str | None] = [
        flag.name for flag in _ONLY_WITH_GROUPS if not (is_watching and flag.name == "interval")
    ]
    flags.refuse(unused, "needs --group-by")


def run(source: sources.Source, printing: output.Options, options: waste_flags.Options) -> int:
    """Samples for a window, and prints what each group holds, uses and wastes."""
    table, group_by = options.price_table, source.redactor.grouping(options.group_by) or ""
    cluster, selection = acquire.cluster(source, waste_flags.window(options, source))
    waste_flags.warn_if_no_pod_has_label(source, options, cluster.snapshot)
    view = join.view(cluster)
    waste_flags.check_prices_fit(table, view)
    bill = showback.bill(cluster, view, selection, group_by, options.rules, table)
    view = selection.narrow_view(cluster, view)
    return views.show(
        printing, groups.build(bill, summaries.pods(cluster, view), group_by, table.currency), cluster, view
    )
