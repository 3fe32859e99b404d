"""The command `top` lists every GPU with its holder."""

import difflib

import click
from click.shell_completion import CompletionItem

from kubectl_gpu_top.cli import command, console, flags, live, object_names, output, sources, suggestions, views
from kubectl_gpu_top.core.answers import names, stalls
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.render import top as rows

_RESOURCES = ("node", "pod")  # The entry point hands these to `nodes` and `pods`.


def _with_kinds(ctx: click.Context, param: click.Parameter, given: tuple[names.Name, ...]) -> tuple[names.Name, ...]:
    """Reads `deploy chat` as `deploy/chat`, as kubectl get does, and refuses a name that has no kind."""
    if len(given) > 1 and names.is_a_kind(given[0].text):
        given = tuple(name if name.qualifier else names.parse(f"{given[0].text}/{name.text}") for name in given[1:])
    bare = next((name.text for name in given if not name.qualifier), None)
    if bare and not ctx.resilient_parsing:
        forms = f"pod {bare}, node {bare} or KIND/{bare}"
        near = [f"{bare}/NAME"] if names.is_a_kind(bare) else difflib.get_close_matches(bare, _RESOURCES, 1)
        raise click.UsageError(f"top takes pod, node or KIND/NAME, not {bare!r}. Did you mean {(near or [forms])[0]}?")
    return given


def _complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    if "/" in incomplete:
        return list(map(CompletionItem, suggestions.pods(ctx, param, incomplete)))
    if ctx.params.get("named"):
        return []
    if not ctx.meta["says_top"]:  # Only flags were typed so far, and the command may follow them.
        return ctx.find_root().command.shell_complete(ctx.find_root(), incomplete)
    return [CompletionItem(word) for word in _RESOURCES if word.startswith(incomplete)]


@command.define(
    "top",
    click.Argument(
        ["named"],
        nargs=-1,
        metavar="[pod|node] [KIND/NAME]...",
        type=flags.Parsed("NAME", lambda text: names.parse(text, "Pod")),
        callback=_with_kinds,
        shell_complete=_complete,
    ),
    views.WATCH,
    live.INTERVAL,
    *output.table_flags(output.WITH_METRICS, rows.COLUMNS),
    *flags.COLLECTING,
    needs=sources.Needs(only_selected_pods=True),
    rows=output.Rows(rows.COLUMNS, object_names.GPU),
    json_fields={"gpus": list[model.Gpu]},
)
def run(options: views.Options) -> int:
    """Show every GPU, its readings and the pod that holds it.

    "top pod" and "top node" are the commands pods and nodes.

    Examples:
      # Show the GPUs of every node
      kubectl gpu-top

      # Show one team's GPUs, busiest first
      kubectl gpu-top -n research --sort-by util

      # Show the GPUs of one workload
      kubectl gpu-top top deploy/coder

      # List the free GPUs and MIG slices for a script
      kubectl gpu-top -o jsonpath='{range .gpus[?(@.state=="free")]}{.node} {.device}{"\\n"}{end}'

      # Save a snapshot, and look at it again later
      kubectl gpu-top --save today.json.gz
      kubectl gpu-top --from today.json.gz -o wide
    """
    return views.run(options, _show)


def _show(printing: output.Options, selection: Selection, cluster: Cluster, view: model.View) -> int:
    whole, view = view, selection.narrow_view(cluster, view)
    if printing.format != "prometheus":
        view = _with_stalls(view, cluster, whole)
        build = rows.without_rows if printing.format == "json" and printing.sort_by is None else rows.build
        return views.show(printing, build(view), cluster, view)
    from kubectl_gpu_top.render import metrics

    console.data(metrics.exposition(metrics.gpu_gauges(view)))
    return output.conclude(cluster.snapshot, view.nodes)


def _with_stalls(view: model.View, cluster: Cluster, whole: model.View) -> model.View:
    """Marks the cards of stalled jobs, which only a snapshot with a window can tell."""
    if not any(probe.earlier for probe in cluster.snapshot.probes.values()):
        return view
    from kubectl_gpu_top.core.answers.jobs import lasting

    return stalls.mark(view, lasting.judge(cluster, whole))
