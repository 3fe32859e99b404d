"""The flag --stacks, and what to say where a source has no stacks."""

import click

from kubectl_gpu_top.cli import flags, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.jobs import stacks
from kubectl_gpu_top.core.facts.snapshot import Snapshot

FLAG = flags.option("--stacks", "Show where each rank's Python code is. It reads the ranks' memory.", is_flag=True)


def check_source(source: sources.Source) -> None:
    """Refuses the sources that start no probe."""
    if source.probe.stacks and source.name in ("--exec", "--api-only"):
        raise click.UsageError(
            f"--stacks needs a probe on the node, and {source.name} starts none. Leave one of the two out."
        )


def find(source: sources.Source, snapshot: Snapshot) -> stacks.ByProcess:
    """Returns the snapshot's stacks, and refuses a recording that was made without them."""
    if source.name in ("--from", "--demo") and not stacks.were_read(snapshot):
        raise errors.GpuTopError(
            "this snapshot has no stacks", "Save one that has them with kubectl gpu-top jobs --stacks --save FILE."
        )
    return stacks.by_process(snapshot.with_both_looks())
