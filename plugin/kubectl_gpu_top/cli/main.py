"""The entry point: finds the command, and turns every way of ending into a message and an exit status."""

import gc
import importlib
import io
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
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
# In the order of the help. Each is a module of `commands`, loaded when it is asked for.
COMMANDS = (
    *("top", "pods", "procs", "nodes", "waste", "jobs", "why", "capacity", "audit"),
    *("describe", "diff", "tui", "history", "serve", "doctor", "cleanup", "manifests", "completion"),
)


def load(name: str) -> command.Command:
    found: command.Command = importlib.import_module(f"kubectl_gpu_top.cli.commands.{name}").run
    return found


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            self.commands = {name: load(name) for name in COMMANDS}  # from which click suggests the nearest
        return load(cmd_name) if cmd_name in COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["says_top"] = "top" in args  # for completion
        return super().parse_args(ctx, self._command_first(args, ctx.resilient_parsing))

    def _command_first(self, args: list[str], completing: bool) -> list[str]:
        """Flags may stand before the command, and no command means `top`. `top pod` and `get pod` are `pods`."""
        named = [load(name) for name in COMMANDS if name == "top" or name in args]
        known = {name for each in named for param in each.params for name in param.opts}
        has_strangers = any(word.startswith("--") and word.partition("=")[0] not in known for word in args)
        candidates = map(load, COMMANDS) if has_strangers else named  # so that its value isn't taken for a command
        options = (param for each in candidates for param in each.params if isinstance(param, click.Option))
        take_a_value = {name for option in options if not option.is_flag for name in option.opts}
        args = [part for word in args for part in _without_equals(word, take_a_value)]
        words = iter(enumerate(args))
        for position, word in words:
            if _last_flag(word, take_a_value) in take_a_value:
                next(words, None)
            elif word in ("help", "version") and not completing:
                return [*args[position + 1 :], f"--{word}"]
            elif not word.startswith("-"):
                rest = [*args[:position], *args[position + 1 :]]
                inner = self._command_first(rest, completing) if word in ("top", "get") else []
                if inner[:1] in (["pods"], ["nodes"]):
                    return inner
                is_a_name = "/" in word and names.is_a_kind(word.partition("/")[0])
                return ["top", *args] if is_a_name else [_of_resource(word) or word, *rest]
        if own := [word for word in args if word in ("-h", "--help", "--version")]:
            return own
        return args if completing and not args else ["top", *args]


def _of_resource(word: str) -> str | None:
    return "pods" if names.means(word, "Pod") else "nodes" if names.means(word, "Node") else None


def _without_equals(word: str, take_a_value: set[str]) -> list[str]:
    """kubectl reads `-o=json` as `-o json`; click would take the sign for part of the value."""
    return [word[:2], word[3:]] if word[:2] in take_a_value and word[2:3] == "=" else [word]


def _last_flag(word: str, take_a_value: set[str]) -> str:
    """`-An` ends in `-n`, but the rest of `-ojson` is a value."""
    is_bundle = re.fullmatch(r"-[a-zA-Z]{2,}", word) and not any(f"-{each}" in take_a_value for each in word[1:-1])
    return f"-{word[-1]}" if is_bundle else word


@click.group(
    cls=_Group,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(gpu_probe.__version__, message=f"{PROGRAM} %(version)s")
def group() -> None:
    """Shows who holds each GPU in a cluster and who really uses it. Nothing is installed, and nothing is left behind.

    Without a command it runs top, whose flags are listed by kubectl gpu-top top --help.

    \b
    Examples:
      kubectl gpu-top --demo        # sample data; needs no cluster
      kubectl gpu-top               # every GPU, by a short-lived probe on each node
      kubectl gpu-top pods -n ml    # one team's pods
      kubectl gpu-top deploy/chat   # one workload's GPUs

    Exit status: 0 complete, 1 no result, 2 usage, 3 partial result, 4 findings that --fail-on names,
    5 alert not delivered.
    """


class _Terminated(KeyboardInterrupt):
    """Cleans up just as Ctrl-C does."""


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # a closing terminal can send it twice
    raise _Terminated(number)


def run(arguments: Sequence[str]) -> int:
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
    """The executable kubectl_complete-gpu_top."""
    _run_and_exit([completion.FOR_KUBECTL, *sys.argv[1:]])


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background commands start with it ignored
    for number in interrupts.TERMINATIONS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=sys.stdout.encoding if sys.stdout.isatty() else "utf-8", errors="replace")
    open_files.raise_limit()
    gc.set_threshold(50_000)  # A large cluster is millions of objects that all stay alive.
    _run_and_exit(sys.argv[1:])


def _run_and_exit(arguments: Sequence[str]) -> NoReturn:
    """An ordinary exit would take seconds to free a large cluster, and wait for threads on dead connections."""
    try:
        status = run(arguments)
    except Exception:
        traceback.print_exc()
        status = console.NO_RESULT
    sys.stderr.flush()
    os._exit(status)
