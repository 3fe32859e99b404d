"""Finds the programs that a container's command starts, also inside a shell's script. It runs nothing.

A tenant writes the command, so every size is limited. A variable whose value isn't known keeps its `$`.
"""

import dataclasses
import functools
import re
from collections.abc import Iterator

from kubectl_gpu_top.core.facts import objects

UNKNOWN = "$"  # stands for a value that the pod's spec doesn't give
_LONGEST_SCRIPT, _LONGEST_VALUE, _MOST_WORDS, _MOST_REPLACEMENTS, _MOST_SHELLS = 32_000, 1000, 500, 20, 3
_SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh"})
# These run the command that follows their own options.
_PREFIX = re.compile(
    r"exec|env|nohup|time|then|else|do|\{|tini|dumb-init|stdbuf|numactl|taskset|uv|run|mpirun|trtllm-llmapi-launch"
    r"|nvidia_entrypoint\.sh|python[\d.]*|export|-.*|[\d,-]+"
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_KUBERNETES_VARIABLE = re.compile(r"\$\((\w+)\)")
_SHELL_VARIABLE = re.compile(r"\$(\w+|@)|\$\{(\w+|@)(?::?[-=]([^{}$]*))?\}")
_QUOTED = r""""((?:[^"\\]|\\.)*)"|'([^']*)'|\\(.)"""
_TOKEN = re.compile(
    rf"""#[^\n]*|(?P<word>(?:>&|&>|\$\([^()]*\)|{_QUOTED}|[^\s;&|()"'\\])+)|(?P<end>&&|[;&|()\n])""", re.DOTALL
)


@dataclasses.dataclass
class Command:
    """Holds one program with its arguments. A Python module or script counts as the program."""

    words: list[str]
    environment: dict[str, str]
    in_background: bool = False

    @property
    def program(self) -> str:
        return _base_name(self.words[0]) if self.words else ""

    def starts(self, command: str) -> bool:
        """Tells whether it starts this program, with the subcommand if one is named."""
        program, *subcommand = command.split()
        return self.program == program and self.words[1 : 1 + len(subcommand)] == subcommand

    @functools.cached_property
    def flags(self) -> dict[str, str]:
        """Maps each flag, spelt with dashes, to its value, which is empty for a switch."""
        found = {}
        for word, following in zip(self.words, [*self.words[1:], ""], strict=False):
            if _is_flag(word):
                name, equals, value = word.partition("=")
                found[name.replace("_", "-")] = value if equals or _is_flag(following) else following
        return found

    def setting(self, *names: str) -> str | None:
        """Returns the value of the first of these flags and variables that is given."""
        values = ((self.flags if name.startswith("-") else self.environment).get(name) for name in names)
        return next((value for value in values if value is not None), None)


def _environment(container: objects.Container) -> dict[str, str]:
    variables: dict[str, str] = {}
    for variable in (container.env or [])[:_MOST_WORDS]:
        value = UNKNOWN if variable.value_from else variable.value
        variables[variable.name] = _expand_as_kubernetes(value, variables) if "$(" in value else value
    return variables


def commands(container: objects.Container) -> list[Command]:
    """Returns what the container's command and arguments start, in order. The image's entry point isn't known."""
    variables = _environment(container)
    given = [*(container.command or ()), *(container.args or ())]
    if len(given) > _MOST_WORDS:
        return []
    words = [_expand_as_kubernetes(word, variables) for word in given]
    if not container.command and (not words or _is_flag(words[0])):
        return [Command(["", *words], variables)]
    return list(_Reader(variables, has_hidden_variables=bool(container.env_from)).read(words, _MOST_SHELLS))


class _Reader:
    """Follows a command into its shells, and remembers the variables that they set."""

    def __init__(self, variables: dict[str, str], has_hidden_variables: bool) -> None:
        self._variables, self._has_hidden_variables = variables, has_hidden_variables
        self._words_left = 10 * _MOST_WORDS

    def read(self, words: list[str], shells_left: int, in_background: bool = False) -> Iterator[Command]:
        words = self._without_prefixes(words)
        if not words:
            return
        program, operands = _base_name(words[0]), words[1:]
        script_at = next((at for at, word in enumerate(operands) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), None)
        if program == "eval" and shells_left:
            yield from self._read_script(" ".join(operands), shells_left - 1)
        elif program in _SHELLS and script_at is not None and shells_left:
            rest = operands[script_at + 1 :]
            script, *parameters = (rest[1:] if rest[:1] == ["--"] else rest) or [""]
            self._variables["@"] = " ".join(parameters[1:])
            yield from self._read_script(script, shells_left - 1)
        elif program in _SHELLS and operands:
            yield Command(self._without_prefixes(operands) or words, dict(self._variables), in_background)
        else:
            yield Command(words, dict(self._variables), in_background)

    def _without_prefixes(self, words: list[str]) -> list[str]:
        for at, word in enumerate(words):
            if assignment := _ASSIGNMENT.fullmatch(word):
                self._variables[assignment[1]] = assignment[2]
            elif not _PREFIX.fullmatch(word if word.startswith("-") else _base_name(word)):
                return words[at:]
        return []

    def _read_script(self, script: str, shells_left: int) -> Iterator[Command]:
        words: list[str] = []
        # Only whole commands count, since one that is cut short could lack the flag that matters.
        whole_lines = (script.replace("\\\n", "") + "\n")[:_LONGEST_SCRIPT].rpartition("\n")[0]
        for token in _TOKEN.finditer(whole_lines + "\n"):
            if self._words_left <= 0:
                return
            if token["word"]:
                expanded = self._expand(token["word"])
                words += expanded
                self._words_left -= len(expanded)
            elif token["end"]:
                yield from self.read(words, shells_left, in_background=token["end"] == "&")
                words = []

    def _expand(self, word: str) -> list[str]:
        """Returns the words that the shell makes of one, once it has replaced variables and removed quotes."""
        plain = re.sub(_QUOTED, lambda quoted: quoted[1] or quoted[2] or quoted[3] or "", word, flags=re.DOTALL)
        if word.startswith("'"):
            return [plain]
        expanded = _SHELL_VARIABLE.sub(self._value, plain, _MOST_REPLACEMENTS)
        return expanded.split() if word.startswith("$") or plain in ("$@", "${@}") else [expanded]

    def _value(self, variable: re.Match[str]) -> str:
        value = self._variables.get(variable[1] or variable[2])
        if not value and variable[3] is not None and not self._has_hidden_variables:
            return variable[3]
        return UNKNOWN if value is None or len(value) > _LONGEST_VALUE else value


def _expand_as_kubernetes(text: str, variables: dict[str, str]) -> str:
    def value(variable: re.Match[str]) -> str:
        found = variables.get(variable[1])
        return variable[0] if found is None or len(found) > _LONGEST_VALUE else found

    return _KUBERNETES_VARIABLE.sub(value, text, _MOST_REPLACEMENTS)


def _base_name(path: str) -> str:
    return path.rpartition("/")[2]


def _is_flag(word: str) -> bool:
    return word.startswith("-") and not word[1:].isdigit()
