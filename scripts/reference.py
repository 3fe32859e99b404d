"""The command reference, from the commands' own help. It lists each flag once."""

from collections import defaultdict

import click

from kubectl_gpu_top.cli import flags, main

_SECTIONS = {
    "Selection": "Choosing pods and nodes",
    "Source": "Sources",
    "Output": "Output",
    "Options": "Flags of single commands",
    "Prometheus": "Prometheus",
    "Alerts": "Alerts",
    "Connection": "Connection",
    "Probe": "Probe",
}
# The help of these flags differs between commands, so they need words that hold for all.
_IN_GENERAL = {
    "--output": "table, wide, json, yaml, csv, markdown, name, jsonpath=TEMPLATE or custom-columns=HEADER:PATH. "
    "`report` and `audit` have html; `report`, `top`, `procs` and `capacity` have prometheus.",
    "--sort-by": "A column's header, such as mem-used.",
    "--ephemeral": "Launch a short-lived probe on each GPU node. It is the default, except in `why`.",
    "--demo": "Replay sample data, recorded with simulated GPUs.",
    "--dry-run": "Print what would be created or removed, and change nothing.",
    "--duration": "How long to sample.",
    "--interval": "The time between samples or refreshes.",
    "--group-by": "Add up by namespace, workload, node, model or label:KEY.",
    "--util-threshold": "A lower mean utilisation is waste (default 5).",
    "--fail-on": "Exit with 4 on a finding or a verdict that is this bad, or worse.",
    "--prometheus": "A URL, or service/NAMESPACE/NAME:PORT. `history` also reads GPU_TOP_PROMETHEUS.",
}
_HEAD = """\
# Commands

<!-- Written by `make generated`. Edit the commands' help instead. -->

Run `kubectl gpu-top [COMMAND] [NAME]... [FLAGS]`. The default command is `top`, and flags may stand before or after
the command. `kubectl gpu-top COMMAND --help` shows a command's examples, the flags that it takes, and their defaults.

A name is written as for kubectl, such as `deploy/coder` or `node/h100-1`. Durations are written like `90s`, `1h30m` or
`7d`, and times like `2026-03-01` or `2026-03-01T12:00:00Z`. Each connection and probe flag can also be set by a
variable: `GPU_TOP_PROBE_NAMESPACE` sets `--probe-namespace`. So can `--prometheus-tenant`.
"""
_Uses = dict[str, flags.Flag]  # This is one flag as each command has it, by the command's name.


def page() -> str:
    """Returns the text of docs/commands.md."""
    parts = [_HEAD]
    for purpose, members in main.COMMANDS_BY_PURPOSE.items():
        parts += [f"## {purpose}\n", "".join(f"- `{name}`: {main.load(name).short_help}\n" for name in members)]
    lines = defaultdict(list)
    for uses in _uses_by_flag().values():
        lines[next(iter(uses.values())).section].append(_flag_line(uses))
    for section in sorted(lines, key=list(_SECTIONS).index):
        parts += [f"## {_SECTIONS[section]}\n", "".join(lines[section])]
    return "\n".join(parts)


def _uses_by_flag() -> dict[str, _Uses]:
    by_flag: dict[str, _Uses] = defaultdict(dict)
    for name in main.COMMANDS:
        for flag in main.load(name).listed_flags:
            by_flag[flag.opts[-1]][name] = flag
    return by_flag


def _flag_line(uses: _Uses) -> str:
    """Returns a flag's entry, which names the commands that take it unless it is in a shared section."""
    flag = next(iter(uses.values()))
    spelling, description = flag.get_help_record(click.Context(main.group)) or ("", "")
    if len({use.help for use in uses.values()}) > 1:
        description = _IN_GENERAL[flag.opts[-1]]
    commands = f" ({', '.join(uses)})" if flag.section == "Options" else ""
    return f"- `{spelling}`{commands}: {description}\n"
