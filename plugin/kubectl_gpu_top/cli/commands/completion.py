"""Shell completion, for the executable itself and through kubectl."""

from collections.abc import Sequence
from dataclasses import dataclass

import click
from click import shell_completion

from kubectl_gpu_top.cli import command, console

VARIABLE = "_GPU_TOP_COMPLETE"
EXECUTABLE = "kubectl-gpu_top"
FOR_KUBECTL = "__complete"
_SHIM = f'#!/bin/sh\nexec {EXECUTABLE} {FOR_KUBECTL} "$@"\n'
# kubectl's directives: what the shell offers besides the candidates.
_FILES, _NOTHING, _NO_SPACE = ":0", ":4", ":6"


@dataclass(frozen=True)
class Options:
    shell: str


@command.define("completion", click.Argument(["shell"], type=click.Choice(["bash", "zsh", "fish", "kubectl"])))
def run(options: Options) -> int:
    """Print a script for shell completion.

    kubectl's own completion covers this plugin through kubectl_complete-gpu_top, which pip and pipx install.

    Examples:
      # Complete the executable's own name
      source <(kubectl gpu-top completion bash)

      # Complete kubectl gpu-top, if you have the single-file executable
      kubectl gpu-top completion kubectl > ~/.local/bin/kubectl_complete-gpu_top
      chmod +x ~/.local/bin/kubectl_complete-gpu_top
    """
    shell = shell_completion.get_completion_class(options.shell)
    group = click.get_current_context().find_root().command
    console.data(shell(group, {}, EXECUTABLE, VARIABLE).source() + "\n" if shell else _SHIM)
    return console.COMPLETE


def for_kubectl(group: click.Group, words: Sequence[str]) -> str:
    """Returns the offers in kubectl's protocol. The last word is the one being typed, and may be empty."""
    *before, incomplete = words or [""]
    completer = shell_completion.ShellComplete(group, {}, EXECUTABLE, VARIABLE)
    if not before and (incomplete.startswith("-") or "/" in incomplete):
        before = ["top"]
    items = completer.get_completions(before, incomplete)
    if any(item.type == "file" for item in items):
        return _FILES + "\n"
    lines = [item.value + (f"\t{item.help}" if item.help else "") for item in items]
    needs_more_typing = items and all(item.value.endswith("=") for item in items)
    return "\n".join([*lines, _NO_SPACE if needs_more_typing else _NOTHING]) + "\n"
