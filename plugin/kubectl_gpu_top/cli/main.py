"""The entry point: finds the command, and turns every way of ending into a message and an exit status."""

import ctypes
import gc
import importlib
import io
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import NoReturn

import click
from click import shell_completion

import gpu_probe
from kubectl_gpu_top.cli import command, console
from kubectl_gpu_top.cli.commands import completion
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.kube import open_files
from kubectl_gpu_top.probing import interrupts

PROGRAM = "kubectl gpu-top"
_M_ARENA_MAX = -8
# The help lists the commands in this order. Each is a module of `commands`, loaded when it is asked for.
COMMANDS_BY_PURPOSE = {
    "Usage commands": ("report", "top", "pods", "procs", "nodes", "tui"),
    "Cost commands": ("waste", "servers", "history"),
    "Troubleshooting commands": ("why", "jobs", "audit", "describe", "diff"),
    "Capacity commands": ("capacity", "serve"),
    "Setup commands": ("manifests", "doctor", "cleanup", "completion", "options"),
}
COMMANDS = tuple(name for members in COMMANDS_BY_PURPOSE.values() for name in members)
_EXAMPLES = """\
  # Try it on sample data, without a cluster
  kubectl gpu-top --demo

  # List what needs attention, and what it costs
  kubectl gpu-top report

  # Show one team's pods
  kubectl gpu-top pods -n research

  # Show the GPUs of one workload
  kubectl gpu-top deploy/coder
"""
_EPILOG = """\
Exit status: 0 complete, 1 no result, 2 usage error, 3 partial result, 4 failed by --fail-on, 5 alert not delivered.

\b
Use "kubectl gpu-top COMMAND --help" for a command's flags and examples.
Use "kubectl gpu-top options" for the connection and probe flags.
"""


def load(name: str) -> command.Command:
    """Imports a command by its name."""
    loaded: command.Command = importlib.import_module(f"kubectl_gpu_top.cli.commands.{name}").run
    return loaded


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            self.commands = {name: load(name) for name in COMMANDS}  # Click suggests the nearest of these.
        return load(cmd_name) if cmd_name in COMMANDS else None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write(_EXAMPLES)
        super().format_options(ctx, formatter)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for purpose, members in COMMANDS_BY_PURPOSE.items():
            with formatter.section(purpose):
                formatter.write_dl([(name.ljust(width), load(name).short_help or "") for name in members])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["says_top"] = "top" in args  # Completion reads this.
        return super().parse_args(ctx, command_first(args, ctx.resilient_parsing))


def command_first(args: list[str], completing: bool = False) -> list[str]:
    """Returns the arguments with the command in front, as click needs it. No command means `top`."""
    take_a_value = _flags_with_values(args)
    args = [part for word in args for part in _without_equals(word, take_a_value)]
    position = _first_bare_word(args, take_a_value)
    if position is None:
        group_flags = [word for word in args if word in ("-h", "--help", "--version")]
        return group_flags or ([] if completing and not args else ["top", *args])
    word, rest = args[position], [*args[:position], *args[position + 1 :]]
    if word in ("help", "version") and not completing:
        return [*args[position + 1 :], f"--{word}"]
    if word in ("top", "get") and (inner := command_first(rest, completing))[:1] in (["pods"], ["nodes"]):
        return inner  # As in kubectl, `top pod` and `get pod` list pods.
    if "/" in word and names.is_a_kind(word.partition("/")[0]):
        return ["top", *args]
    return [_command_for(word), *rest]


def _flags_with_values(args: list[str]) -> set[str]:
    """Returns the flags that take a value, which must not be mistaken for the command.

    Only the commands that the arguments mention are loaded, unless a flag is unknown to them.
    """
    options = _options(name for name in COMMANDS if name == "top" or name in args)
    known = {name for option in options for name in option.opts}
    if any(word.startswith("--") and word.partition("=")[0] not in known for word in args):
        options = _options(COMMANDS)
    return {name for option in options if not option.is_flag for name in option.opts}


def _options(command_names: Iterable[str]) -> list[click.Option]:
    return [param for name in command_names for param in load(name).params if isinstance(param, click.Option)]


def _first_bare_word(args: list[str], take_a_value: set[str]) -> int | None:
    """Returns the position of the first word that is neither a flag nor a flag's value."""
    words = enumerate(args)
    for position, word in words:
        if _last_flag(word, take_a_value) in take_a_value:
            next(words, None)
        elif not word.startswith("-"):
            return position
    return None


def _command_for(word: str) -> str:
    """Takes kubectl's spellings of pods and nodes, such as `po`, for the commands of those names."""
    return "pods" if names.means(word, "Pod") else "nodes" if names.means(word, "Node") else word


def _without_equals(word: str, take_a_value: set[str]) -> list[str]:
    """Splits `-o=json` into `-o json`, as kubectl does. Click would take the sign for part of the value."""
    return [word[:2], word[3:]] if word[:2] in take_a_value and word[2:3] == "=" else [word]


def _last_flag(word: str, take_a_value: set[str]) -> str:
    """Returns the flag that a word ends in: `-An` ends in `-n`, but the rest of `-ojson` is a value."""
    is_bundle = re.fullmatch(r"-[a-zA-Z]{2,}", word) and not any(f"-{letter}" in take_a_value for letter in word[1:-1])
    return f"-{word[-1]}" if is_bundle else word


@click.group(
    cls=_Group,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(gpu_probe.__version__, message=f"{PROGRAM} %(version)s")
def group() -> None:
    """Show who holds each GPU in a cluster, and who really uses it.

    Most commands start a short-lived privileged pod, the probe, on each GPU node, and remove it afterwards. An
    administrator first applies the namespace and roles that "kubectl gpu-top manifests" prints. Without a command,
    top is run.
    """


class _Terminated(KeyboardInterrupt):
    """Raised on a signal to terminate, so that the command cleans up as it does after Ctrl-C."""


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # A closing terminal can send it twice.
    raise _Terminated(number)


def run(arguments: Sequence[str]) -> int:
    """Runs one command line, and returns its exit status."""
    if instruction := os.environ.get(completion.VARIABLE):
        return shell_completion.shell_complete(group, {}, completion.EXECUTABLE, completion.VARIABLE, instruction)
    if arguments and arguments[0] == completion.FOR_KUBECTL:
        console.data(completion.for_kubectl(group, arguments[1:]))
        return console.COMPLETE
    try:
        with group.make_context(PROGRAM, list(arguments)) as context:
            return int(group.invoke(context))
    except click.exceptions.Exit as early:
        return early.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else PROGRAM
        console.warn(errors.Problem(error.format_message(), f"See {path} --help."), "error")
        return console.USAGE
    except errors.GpuTopError as error:
        console.warn(error.problem, "error")
        return console.NO_RESULT
    except MemoryError:
        console.warn(errors.Problem("out of memory: allow this process more, or give it less to read"), "error")
        return console.NO_RESULT
    except KeyboardInterrupt as interruption:
        console.say("Interrupted.")
        return 128 + int(interruption.args[0] if isinstance(interruption, _Terminated) else signal.SIGINT)
    except BrokenPipeError:
        return console.COMPLETE


def complete_for_kubectl() -> NoReturn:
    """Answers kubectl's completion, as the executable kubectl_complete-gpu_top."""
    _run_and_exit([completion.FOR_KUBECTL, *sys.argv[1:]])


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A script's background commands start with it ignored.
    for number in interrupts.TERMINATIONS:
        if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup it must stay ignored.
            signal.signal(number, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=sys.stdout.encoding if sys.stdout.isatty() else "utf-8", errors="replace")
    open_files.raise_limit()
    gc.set_threshold(50_000)  # A large cluster is millions of objects that all stay alive.
    _share_one_heap()
    _run_and_exit(sys.argv[1:])


def _share_one_heap() -> None:
    """Stops glibc from giving threads heaps of their own, which on 5,000 nodes would keep over 100 MiB more."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):  # musl has one heap anyway.
        libc.mallopt(_M_ARENA_MAX, 1)


def _run_and_exit(arguments: Sequence[str]) -> NoReturn:
    """Exits at once: an ordinary exit takes seconds to free a large cluster, and waits for stuck threads."""
    try:
        status = run(arguments)
    except Exception:
        traceback.print_exc()
        status = console.NO_RESULT
    sys.stderr.flush()
    os._exit(status)
