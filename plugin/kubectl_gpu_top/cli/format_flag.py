"""The value of `-o`."""

from collections.abc import Mapping
from typing import Any

import click
from click.shell_completion import CompletionItem

from kubectl_gpu_top.core.answers import names

PICKING = ("name", "jsonpath=", "custom-columns=")
# The commands whose names are those of pods or workloads, and the values of --group-by with which they are.
_NAMESPACED = {
    **dict.fromkeys(("pods", "procs", "waste", "jobs", "why", "describe"), (None,)),
    "history": (None, "workload"),
}


def require_one_namespace(command: str | None, values: Mapping[str, Any]) -> None:
    """`values` are those of the command's flags. kubectl would look for every name in a single namespace."""
    if values.get("format") != "name" or values.get("group_by") not in _NAMESPACED.get(command or "", ()):
        return
    if command == "describe" and not names.means("/".join(values["words"]).partition("/")[0], "Pod"):
        return
    if values.get("all_namespaces") or not values.get("namespace"):
        raise click.UsageError(
            "-o name prints no namespace, so a name could be taken for another namespace's. Choose one with -n, and "
            "leave out -A. For all of them, use -o custom-columns or -o json."
        )


class Format(click.Choice):  # type: ignore[type-arg]
    """One of a command's own formats, or one of kubectl's that pick from its JSON."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        kind, _, argument = str(value).partition("=")
        if (with_sign := kind.lower() + "=") in PICKING:
            from kubectl_gpu_top.render import kubectl_formats

            try:
                kubectl_formats.parse(with_sign + argument)  # now, so that a typo costs no run
            except ValueError as error:
                self.fail(str(error), param, ctx)
            return with_sign + argument
        return super().convert(value, param, ctx)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        """Those that need more typing come once the word rules the others out."""
        found = super().shell_complete(ctx, param, incomplete)
        return [each for each in found if not each.value.endswith("=")] or found
