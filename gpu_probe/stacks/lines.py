"""Decodes a code object's line table.

CPython describes it in Objects/lnotab_notes.txt for 3.10, and in InternalDocs/code_objects.md for later versions.
"""

from collections.abc import Iterator

from gpu_probe.stacks import memory

_NO_LINE_310 = -128
_ONE_LINE_FORMS, _VARINT_FORMS, _NO_LINE_FORM = (10, 11, 12), (13, 14), 15
_MAX_VARINT_BYTES = 6
_MAX_LINE = (1 << 31) - 1
# A run of instructions: how many there are, and how far their line is from the one before. None means no line.
_Run = tuple[int, int | None]


def line_of(instruction: int, table: bytes, first_line: int, minor: int, budget: memory.Budget) -> int | None:
    """Returns the line of the instruction with this index, if it has one."""
    line, passed = first_line, 0
    for number, (count, step) in enumerate(_runs_310(table) if minor == 10 else _runs(table)):
        if number % 256 == 0:
            budget.charge()
        line += step or 0
        passed += count
        if instruction < passed:
            return line if step is not None and 0 < line <= _MAX_LINE else None
    return None


def _runs_310(table: bytes) -> Iterator[_Run]:
    for size, step in zip(table[::2], memoryview(table).cast("b")[1::2], strict=False):
        yield size // 2, None if step == _NO_LINE_310 else step


def _runs(table: bytes) -> Iterator[_Run]:
    for place, byte in enumerate(table):
        if byte < 0x80:  # Only an entry's first byte has its top bit set.
            continue
        form, count = byte >> 3 & 15, (byte & 7) + 1
        if form in _VARINT_FORMS:
            yield count, _signed_varint(table[place + 1 : place + 1 + _MAX_VARINT_BYTES])
        elif form in _ONE_LINE_FORMS:
            yield count, form - _ONE_LINE_FORMS[0]
        else:
            yield count, None if form == _NO_LINE_FORM else 0


def _signed_varint(data: bytes) -> int:
    """Decodes six bits a byte, lowest first. The seventh says that more follow, and the number's lowest is its sign."""
    value = 0
    for number, byte in enumerate(data):
        value += byte % 64 << 6 * number
        if byte < 64:
            break
    return -(value // 2) if value % 2 else value // 2
