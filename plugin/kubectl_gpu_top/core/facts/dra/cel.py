"""Whether a DRA selector picks a device: yes, no, or unknown.

Selectors are written in CEL. The part of it that they commonly use differs from Python's syntax in three operators, so
`ast` parses it. Nothing is executed. A CEL library would not do: a device may be known in part, as by its driver alone.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

from kubectl_gpu_top.core.facts import limits, quantities
from kubectl_gpu_top.core.facts.dra import api_objects

_TOKEN = re.compile(r"""('[^'\\\n]*'|"[^"\\\n]*")|//[^\n]*|&&|\|\||!=|!|\s+|[\\#~]|\b\d+\.?[a-zA-Z_]|[fF][rR]?['"]""")
_IN_PYTHON = {"&&": " and ", "||": " or ", "!=": "!=", "!": "~"}
_STEPS_OF_A_MATCH = 15
_CHARACTERS_IN_A_STEP = 64
# A tenant writes the pattern, so only those that can't backtrack for long are tried.
_PLAIN_PATTERN = re.compile(r"(?:[\w .|^$-]{0,64}\*){0,2}[\w .|^$-]{0,64}")


def _matches(text: str, pattern: str) -> bool | None:
    if len(text) > limits.MATCHED_LENGTH or not _PLAIN_PATTERN.fullmatch(pattern):
        return None
    return bool(re.search(pattern, text))


_COMPARISONS: dict[type, Callable[[Any, Any], bool | None]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, among: item in among if isinstance(among, list | dict) else None,
}
_METHODS: dict[str, Callable[..., Any]] = {
    "lowerAscii": str.lower,
    "upperAscii": str.upper,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "contains": str.__contains__,
    "matches": _matches,
    "compareTo": lambda one, other: (one > other) - (one < other),
    "isGreaterThan": operator.gt,
    "isLessThan": operator.lt,
}
_FUNCTIONS: dict[str, Callable[[str], Any]] = {
    "quantity": quantities.count,
    "semver": lambda text: tuple(map(int, text.split("."))),
}
_ATTRIBUTE_TYPES: dict[str, Callable[[str], Any]] = {
    "string": str,
    "int": int,
    "bool": lambda text: text.lower() == "true",
    "version": _FUNCTIONS["semver"],
}

Subject = dict[str, Any]  # what CEL calls `device`
_Reader = Callable[[Subject], Any]  # gives the value of a part of a selector, or None if that is unknown


class _Domains(dict[str, dict[str, Any]]):
    def __missing__(self, key: str) -> dict[str, Any]:
        return {}


def subject(driver: str, device: api_objects.SliceDevice | None = None) -> Subject:
    """Without a device, any of that driver's."""
    if device is None:
        return {"driver": driver}
    attributes = {name: _typed(value) for name, value in device.body.attributes.items()}
    capacity = {name: quantities.count(each.value) for name, each in device.capacities.items()}
    return {
        "driver": driver,
        "attributes": _by_domain(driver, attributes),
        "capacity": _by_domain(driver, capacity),
        "allowMultipleAllocations": device.body.allow_multiple_allocations,
    }


def selects(expression: str, device: Subject) -> bool | None:
    verdict = _compile(expression)[0](device)
    return verdict if isinstance(verdict, bool) else None


def steps(expression: str) -> int:
    """The work of trying a selector on one device. One that can't be parsed, or is past a limit, takes none."""
    return _compile(expression)[1]


def every(verdicts: Iterable[bool | None]) -> bool | None:
    found = set(verdicts)
    return False if False in found else None if None in found else True


def _by_domain(driver: str, values: dict[str, Any]) -> _Domains:
    found = _Domains()
    for key, value in values.items():
        domain, _, name = key.rpartition("/")
        found.setdefault(domain or driver, {})[name] = value
    return found


def _typed(attribute: dict[str, Any]) -> Any:
    try:
        ((kind, value),) = attribute.items()
        return _ATTRIBUTE_TYPES[kind](str(value))
    except (KeyError, ValueError):
        return None


@functools.lru_cache(maxsize=1024)
def _compile(expression: str) -> tuple[_Reader, int]:
    if len(expression) > limits.SELECTOR_LENGTH:
        return _unknown, 0
    try:
        tree = ast.parse(_TOKEN.sub(_in_python, expression).strip(), mode="eval").body
        work = sum(map(_steps_of, ast.walk(tree))) + len(expression) // _CHARACTERS_IN_A_STEP
        return (_reader(tree), work) if work <= limits.SELECTOR_STEPS else (_unknown, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _unknown, 0


def _in_python(token: re.Match[str]) -> str:
    if token[0].isspace() or token[0].startswith("//"):
        return " "
    if token[1] or token[0] in _IN_PYTHON:
        return token[1] or _IN_PYTHON[token[0]]
    raise ValueError("Python would read this differently, or print a warning about it.")


def _steps_of(node: ast.AST) -> int:
    if isinstance(node, ast.Attribute) and node.attr == "matches":
        return _STEPS_OF_A_MATCH
    return 1 if isinstance(node, ast.expr) else 0


def _reader(node: ast.expr) -> _Reader:
    """The tree is walked once, and the function that results is called for each device."""
    match node:
        case ast.Constant(constant):
            return lambda _: constant
        case ast.Name("true" | "false" as name):
            return lambda _: name == "true"
        case ast.Name("device"):
            return lambda device: device
        case ast.List(items):
            return _applied(lambda *values: list(values), *items)
        case ast.Attribute(holder, name):
            return _applied(operator.itemgetter(name), holder)
        case ast.Subscript(holder, key):
            return _applied(_item, holder, key)
        case ast.UnaryOp(ast.Invert(), operand):
            return _applied(lambda value: not value if isinstance(value, bool) else None, operand)
        case ast.UnaryOp(ast.USub(), operand):
            return _applied(operator.neg, operand)
        case ast.BoolOp(kind, parts):
            return functools.partial(_combined, isinstance(kind, ast.Or), [_reader(part) for part in parts])
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
            return _applied(_COMPARISONS[type(comparison)], left, right)
        case ast.Call(ast.Name("has"), [ast.Attribute(holder, name)]):
            return _applied(operator.contains, holder, ast.Constant(name))
        case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
            return _applied(_FUNCTIONS[name], *map(_text_only, arguments))
        case ast.Call(ast.Attribute(receiver, name), arguments) if name in _METHODS:
            return _applied(_METHODS[name], receiver, *arguments)
    return _unknown


def _applied(function: Callable[..., Any], *parts: ast.expr) -> _Reader:
    readers = [_reader(part) for part in parts]

    def read(device: Subject) -> Any:
        try:
            arguments = [reader(device) for reader in readers]
            return None if None in arguments else function(*arguments)
        except Exception:  # A tenant chooses the arguments, and any error in CEL comes to "unknown".
            return None

    return read


def _combined(decisive: bool, readers: list[_Reader], device: Subject) -> bool | None:
    """`||` if True is decisive, else `&&`. As in CEL, a decisive part outweighs one that is unknown."""
    verdict: bool | None = not decisive
    for reader in readers:
        value = reader(device)
        if not isinstance(value, bool):
            verdict = None
        elif value == decisive:
            return decisive
    return verdict


def _unknown(_: Subject) -> None:
    return None


def _item(holder: Any, key: Any) -> Any:
    """Unlike Python, CEL doesn't index text, nor count from a list's end."""
    return holder[key] if isinstance(holder, dict) or (isinstance(holder, list) and key >= 0) else None


def _text_only(node: ast.expr) -> ast.expr:
    return node if isinstance(node, ast.Constant) and isinstance(node.value, str) else ast.Constant(None)
