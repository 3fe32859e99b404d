"""Tells whether a DRA selector picks a device: yes, no, or unknown.

Selectors are written in CEL. The part of it that they commonly use differs from Python's syntax in three operators, so
`ast` parses it. Nothing is executed. The cel-python library is not used, because it is about 13 times slower for each
device, needs compiled packages, and lacks Kubernetes' `quantity` and `semver`.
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

Subject = dict[str, Any]  # This is what a selector calls `device`.
_Reader = Callable[[Subject], Any]  # It gives the value of a part of a selector, or None if that is unknown.


class _Domains(dict[str, dict[str, Any]]):
    """Holds attributes by their domain. As in Kubernetes, a domain that a device lacks is empty, and no error."""

    def __missing__(self, key: str) -> dict[str, Any]:
        return {}


def subject(driver: str, device: api_objects.SliceDevice | None = None) -> Subject:
    """Returns a device as selectors see it. Without a device, only its driver is known."""
    if device is None:
        return {"driver": driver}
    attributes = {name: _typed(value) for name, value in device.body.attributes.items()}
    capacity = {name: quantities.count(given.value) for name, given in device.capacities.items()}
    return {
        "driver": driver,
        "attributes": _by_domain(driver, attributes),
        "capacity": _by_domain(driver, capacity),
        "allowMultipleAllocations": device.body.allow_multiple_allocations,
    }


def selects(expression: str, device: Subject) -> bool | None:
    """Tries a selector on a device. Returns None if it fails, or isn't understood."""
    verdict = _compile(expression)[0](device)
    return verdict if isinstance(verdict, bool) else None


def steps(expression: str) -> int:
    """Returns the work of trying a selector on one device. One that can't be parsed, or is past a limit, takes none."""
    return _compile(expression)[1]


def every(verdicts: Iterable[bool | None]) -> bool | None:
    """Returns True if all verdicts are true, False if any is false, and None otherwise."""
    distinct = set(verdicts)
    if False in distinct:
        return False
    return None if None in distinct else True


def _by_domain(driver: str, values: dict[str, Any]) -> _Domains:
    """Groups values by the domain in their names. A name without one belongs to the driver."""
    domains = _Domains()
    for key, value in values.items():
        domain, _, name = key.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def _typed(attribute: dict[str, Any]) -> Any:
    """Returns the value of an attribute such as `{"int": 8}`, or None if it is malformed."""
    try:
        ((kind, value),) = attribute.items()
        return _ATTRIBUTE_TYPES[kind](str(value))
    except (KeyError, ValueError):
        return None


@functools.lru_cache(maxsize=1024)
def _compile(expression: str) -> tuple[_Reader, int]:
    """Returns a function that evaluates the selector, and the steps that one call takes."""
    if len(expression) > limits.SELECTOR_LENGTH:
        return _unknown, 0
    try:
        tree = ast.parse(_TOKEN.sub(_in_python, expression).strip(), mode="eval").body
        work = sum(map(_steps_of, ast.walk(tree))) + len(expression) // _CHARACTERS_IN_A_STEP
        return (_reader(tree), work) if work <= limits.SELECTOR_STEPS else (_unknown, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _unknown, 0


def _in_python(token: re.Match[str]) -> str:
    """Translates one token of CEL into Python's syntax."""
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
    """Turns a part of a selector into a function of the device, so that the tree is walked only once."""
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
    return _call_reader(node)


def _call_reader(node: ast.expr) -> _Reader:
    """Does what `_reader` does for a call of a function or a method. Anything else is not understood."""
    match node:
        case ast.Call(ast.Name("has"), [ast.Attribute(holder, name)]):
            return _applied(operator.contains, holder, ast.Constant(name))
        case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
            return _applied(_FUNCTIONS[name], *map(_text_only, arguments))
        case ast.Call(ast.Attribute(receiver, name), arguments) if name in _METHODS:
            return _applied(_METHODS[name], receiver, *arguments)
    return _unknown


def _applied(function: Callable[..., Any], *parts: ast.expr) -> _Reader:
    """Returns a reader that calls the function with the values of the parts, unless one of them is unknown."""
    readers = [_reader(part) for part in parts]

    def read(device: Subject) -> Any:
        try:
            arguments = [reader(device) for reader in readers]
            return None if None in arguments else function(*arguments)
        except Exception:  # A tenant chooses the arguments, and any error in CEL comes to "unknown".
            return None

    return read


def _combined(decisive: bool, readers: list[_Reader], device: Subject) -> bool | None:
    """Evaluates `||` if True is decisive, and else `&&`. As in CEL, a decisive part outweighs an unknown one."""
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
    """Evaluates `holder[key]`. Unlike Python, CEL doesn't index text, nor count from a list's end."""
    return holder[key] if isinstance(holder, dict) or (isinstance(holder, list) and key >= 0) else None


def _text_only(node: ast.expr) -> ast.expr:
    """Keeps an argument that is a string literal, and makes any other unknown."""
    return node if isinstance(node, ast.Constant) and isinstance(node.value, str) else ast.Constant(None)
