"""The command reference, from the commands' own help."""

from collections.abc import Iterable

import click

from kubectl_gpu_top.cli import command, flags, main

_Sections = dict[str, dict[str, flags.Flag]]
_SHARED = ("Output", "Selection", "Source", "Connection", "Probe")
_HEAD = """\
# Commands

<!-- Written by `make generated`. Edit the commands' help instead. -->

`kubectl gpu-top [COMMAND] [FLAGS]`. Flags may stand before or after the command, and the default command is `top`.
Durations are written like `90s`, `5m`, `1h30m` or `7d`. Flags that several commands take are listed
[at the end](#shared-flags).
"""


def page() -> str:
    """Returns the text of docs/commands.md."""
    commands = [main.load(name) for name in main.COMMANDS]
    shared = _shared_flags(commands)
    parts = [_HEAD, *(part for cli_command in commands for part in _command_parts(cli_command, shared))]
    parts.append("## Shared flags\n")
    for section, members in shared.items():
        parts += [f"### {section}\n", _table(members.values())]
    return "\n".join(filter(None, parts))


def _listed_flags(cli_command: command.Command) -> list[flags.Flag]:
    return [param for param in cli_command.params if isinstance(param, flags.Flag) and not param.hidden]


def _shared_flags(commands: list[command.Command]) -> _Sections:
    """Returns the flags that are listed once, at the end. -o is not among them, as its formats vary."""
    shared: _Sections = {section: {} for section in _SHARED}
    for flag in (flag for cli_command in commands for flag in _listed_flags(cli_command)):
        if flag.section in shared and flag.name != "format":
            shared[flag.section].setdefault(flag.opts[-1], flag)
    return shared


def _command_parts(cli_command: command.Command, shared: _Sections) -> list[str]:
    """Returns a command's help with its examples, its own flags, and links to the shared ones."""
    listed = _listed_flags(cli_command)
    links = list(filter(None, (_group(section, members, listed) for section, members in shared.items())))
    examples = "\n".join(line.removeprefix("  ") for line in cli_command.examples.splitlines())
    return [
        f"## {cli_command.name}\n\n{cli_command.help}\n\n```sh\n{examples}\n```\n",
        _table(flag for flag in listed if flag.opts[-1] not in shared.get(flag.section, ())),
        f"Shared flags: {'; '.join(links)}.\n" if links else "",
    ]


def _group(section: str, members: dict[str, flags.Flag], listed: list[flags.Flag]) -> str:
    """Returns a link to a group, with the flags that the command takes or lacks, whichever are fewer."""
    taken = {flag.opts[-1] for flag in listed if flag.section == section}
    has, lacks = ([f"`{name}`" for name in members if (name in taken) == wanted] for wanted in (True, False))
    link = f"[{section}](#{section.lower()})"
    if not has or not lacks:
        return link if has else ""
    return f"{link}, without {', '.join(lacks)}" if len(lacks) < len(has) else f"{link}, only {', '.join(has)}"


def _table(listed: Iterable[flags.Flag]) -> str:
    rows = []
    for flag in listed:
        names, description = flag.get_help_record(click.Context(main.group)) or ("", "")
        variable = f" Variable: `{flag.envvar}`." if flag.envvar and str(flag.envvar) not in description else ""
        cells = (cell.replace("|", "\\|") for cell in (f"`{names}`", description + variable))
        rows.append(f"| {' | '.join(cells)} |\n")
    return "| Flag | Meaning |\n|---|---|\n" + "".join(rows) if rows else ""
