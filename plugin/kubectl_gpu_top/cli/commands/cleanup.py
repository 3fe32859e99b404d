"""The command `cleanup` removes the probes that killed clients left."""

from dataclasses import dataclass

from kubectl_gpu_top.cli import command, console, flags, object_names, output, sources
from kubectl_gpu_top.core.probe_runs import leftovers
from kubectl_gpu_top.render import cleanup as cleanup_rows


@dataclass(frozen=True)
class Options(command.Options):
    force: bool
    dry_run: bool


@command.define(
    "cleanup",
    flags.option("--force", "Also remove runs that may be live.", is_flag=True),
    flags.option("--dry-run", "Only say what would be removed.", is_flag=True),
    *output.table_flags(),
    *flags.CONNECTION,
    *flags.as_options(flags.PROBE_NAMESPACE),
    *flags.unlisted(*(flag for flag in flags.PROBE if flag is not flags.PROBE_NAMESPACE)),
    rows=output.Rows(cleanup_rows.COLUMNS, object_names.by_field("run", "run")),
    json_fields={"runs": list[leftovers.Outcome]},
)
def run(options: Options) -> int:
    """Remove the probes that killed clients have left.

    Live runs are spared. The cluster removes leftovers by itself within minutes; this is for when you won't wait.

    Examples:
      # See what there is, then remove it
      kubectl gpu-top cleanup --dry-run
      kubectl gpu-top cleanup
    """
    from kubectl_gpu_top.probing import cleanup

    outcomes, problems = cleanup.run(
        sources.connect(options.source.connection), options.source.probe, options.force, options.dry_run
    )
    output.show(options.printing, cleanup_rows.build(outcomes), sources.envelope(options.source, "api"), [])
    for problem in problems:
        console.warn(problem)
    if not problems:
        return console.COMPLETE
    return console.PARTIAL if any(outcome.action == "removed" for outcome in outcomes) else console.NO_RESULT
