"""The command `options` lists the flags that the other commands' help leaves out."""

from dataclasses import dataclass

import click

from kubectl_gpu_top.cli import command, console, flags


@dataclass(frozen=True)
class Options:
    """The command has none."""


@command.define("options", *flags.unlisted(*flags.CONNECTION, *flags.PROBE))
def run(options: Options) -> int:
    """List the connection and probe flags that commands share.

    Examples:
      # See how to choose a cluster, or the probe's image
      kubectl gpu-top options
    """
    context = click.get_current_context()
    formatter = context.make_formatter()
    formatter.write_text(
        "These flags can be passed to any command that reads a cluster. Each can also be set by a variable: "
        "GPU_TOP_PROBE_NAMESPACE sets --probe-namespace, and so on."
    )
    command.write_flags([*flags.CONNECTION, *flags.PROBE], context, formatter)
    console.data(formatter.getvalue())
    return console.COMPLETE
