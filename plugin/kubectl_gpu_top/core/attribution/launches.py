"""Tells which engine a container starts as a server. One that only uses a server's image starts none."""

import dataclasses
import functools
import re

from kubectl_gpu_top.core.facts import command_lines, engines, objects
from kubectl_gpu_top.core.facts.command_lines import Command

_TRAINER = re.compile(r"torchrun|torch\.distributed\.\w+|accelerate|deepspeed|trl|(verl|openrlhf)\..*")
_KEEPS_RUNNING = ("wait", "tail", "sleep", "fg")  # A script that ends so only waits for what it has started.
_NO_MODEL = re.compile(r"sleep|tail|(ba)?sh|vllm|ray|bench|run-batch|jupyter.*|.*\.(py|sh)|vllm\..*")
_IMAGES = [
    (key, engine, re.compile(rf"(^|/)({engine.images})([:@]|$)")) for key, engine in engines.FORMS if engine.images
]
_COMMANDS = [(key, engine, command) for key, engine in engines.FORMS for command in engine.commands]
_PROGRAMS = frozenset(command.split()[0] for _, _, command in _COMMANDS)
_NAMED_PROGRAM = re.compile("|".join(map(re.escape, sorted(_PROGRAMS | {"ray"}))))
_LONGEST_IMAGE, _LONGEST_COMMAND = 500, 32_000


@dataclasses.dataclass
class Launch:
    """Says that a container starts an engine, and with which command."""

    key: str  # of the engine whose series it reports
    engine: engines.Engine
    container: objects.Container
    command: Command


def may_start_engine(container: objects.Container) -> bool:
    """Rules out most containers quickly."""
    words = " ".join((*(container.command or ()), *(container.args or ())))[:_LONGEST_COMMAND]
    return _names_engine(words, container.image)


@functools.lru_cache(maxsize=256)  # Pods are listed by name, so replicas come one after another.
def _names_engine(words: str, image: str | None) -> bool:
    return bool(_NAMED_PROGRAM.search(words) or by_image(image))


def trains(commands: list[Command]) -> bool:
    return any(_TRAINER.fullmatch(command.program) for command in commands)


def find(container: objects.Container, commands: list[Command]) -> list[Launch]:
    """Returns the servers that the container starts. A script may name several, as in the branches of an `if`."""
    found = [launch for command in commands if (launch := _by_command(container, command))]
    if not found:
        return _by_entry_point(container, commands)
    last = commands[-1]
    serves_own_script = all(launch.command.in_background for launch in found) and last is not found[-1].command
    return [] if serves_own_script and last.program not in _KEEPS_RUNNING else found


def by_image(image: str | None) -> tuple[str, engines.Engine] | None:
    name = (image or "")[:_LONGEST_IMAGE]
    return next(((key, engine) for key, engine, pattern in _IMAGES if pattern.search(name)), None)


def _by_command(container: objects.Container, command: Command) -> Launch | None:
    if command.program not in _PROGRAMS or "--help" in command.flags:
        return None
    return next(
        (Launch(key, engine, container, command) for key, engine, name in _COMMANDS if command.starts(name)), None
    )


def _by_entry_point(container: objects.Container, commands: list[Command]) -> list[Launch]:
    """Recognises an image whose entry point is left to run. Many entry points run their arguments as a command."""
    if container.command or len(commands) != 1 or not (known := by_image(container.image)):
        return []
    (key, engine), (command,) = known, commands
    first = (container.args or [""])[0]
    is_model = engine.takes_model_first and command.words[0] == first and not _NO_MODEL.fullmatch(command.program)
    is_variable = engine.takes_model_first and first.startswith(command_lines.UNKNOWN)
    return (
        [Launch(key, engine, container, command)] if command.program in ("", "serve") or is_model or is_variable else []
    )
