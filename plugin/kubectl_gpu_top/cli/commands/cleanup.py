"""`cleanup`."""

from dataclasses import dataclass
from datetime import datetime, timezone

from kubectl_gpu_top.cli import command, console, flags, output, sources
from kubectl_gpu_top.core.facts.snapshot import new
from kubectl_gpu_top.render import cleanup as cleanup_rows


@dataclass(frozen=True)
class Options:
    source: sources.Source
    printing: output.Options
    force: bool
    dry_run: bool


@command.define(
    "cleanup",
    flags.own("--force", "Also remove runs that may be live.", is_flag=True),
    flags.own("--dry-run", "Only say what would be removed.", is_flag=True),
    *flags.output(),
    *flags.CONNECTION,
    flags.PROBE_NAMESPACE,
    *flags.unlisted(*(each for each in flags.PROBE if each is not flags.PROBE_NAMESPACE)),
)
def run(options: Options) -> int:
    """Removes the probes that killed clients have left, and spares live runs.

    The cluster removes them by itself within minutes; this is for when you won't wait.

    Examples:
      # See what there is, then remove it
      kubectl gpu-top cleanup --dry-run
      kubectl gpu-top cleanup
    """
    from kubectl_gpu_top.probing import cleanup

    output.sort_column(options.printing, cleanup_rows.COLUMNS)
    outcomes, problems = cleanup.run(
        sources.connect(options.source.connection), options.source.probe, options.force, options.dry_run
    )
    output.show(options.printing, cleanup_rows.build(outcomes), new(datetime.now(timezone.utc), "api"), [])
    for problem in problems:
        console.warn(problem)
    if not problems:
        return console.COMPLETE
    return console.PARTIAL if any(each.action == "removed" for each in outcomes) else console.NO_RESULT
