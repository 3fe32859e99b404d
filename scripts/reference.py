"""The command reference, from the commands' own help."""

from collections.abc import Iterable

import click

from kubectl_gpu_top.cli import command, flags, main

_SHARED = ("Output", "Selection", "Source", "Connection", "Probe")
_HEAD = """\
# Commands

<!-- Written by `make generated`. Edit the commands' help instead. -->

`kubectl gpu-top [COMMAND] [FLAGS]`. Flags may stand before or after the command, and the default command is `top`.
Durations are written like `90s`, `5m`, `1h30m` or `7d`. Flags that several commands take are listed
[at the end](#shared-flags).
"""


def page() -> str:
    parts, shared = [_HEAD], {section: dict[str, flags.Flag]() for section in _SHARED}
    for name, each in main.group.commands.items():
        assert isinstance(each, command.Command)
        listed = [param for param in each.params if isinstance(param, flags.Flag) and not param.hidden]
        own = [flag for flag in listed if flag.section not in shared or flag.name == "output"]
        taken = [flag for flag in listed if flag not in own]
        for flag in taken:
            shared[flag.section].setdefault(flag.opts[-1], flag)
        examples = "\n".join(line.removeprefix("  ") for line in each.examples.splitlines())
        parts += [f"## {name}\n\n{each.help}\n\n```sh\n{examples}\n```\n", _table(own)]
        parts.append(f"Also takes {', '.join(f'`{flag.opts[-1]}`' for flag in taken)}.\n" if taken else "")
    parts.append("## Shared flags\n")
    for section, members in shared.items():
        parts += [f"### {section}\n", _table(members.values())]
    return "\n".join(filter(None, parts))


def _table(listed: Iterable[flags.Flag]) -> str:
    rows = []
    for flag in listed:
        names, description = flag.get_help_record(click.Context(main.group)) or ("", "")
        variable = f" Variable: `{flag.envvar}`." if flag.envvar and str(flag.envvar) not in description else ""
        cells = (cell.replace("|", "\\|") for cell in (f"`{names}`", description + variable))
        rows.append(f"| {' | '.join(cells)} |\n")
    return "| Flag | Meaning |\n|---|---|\n" + "".join(rows) if rows else ""
