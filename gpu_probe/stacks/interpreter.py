"""Walks the main thread of a CPython that keeps running. The only texts that it reads are code objects' two names."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from gpu_probe import wire
from gpu_probe.stacks import layouts, lines, memory, symbols

# Py_Version came with 3.11, and Py_NewRef with 3.10.
_SYMBOLS = ("_PyRuntime", "PyCode_Type", "PyUnicode_Type", "Py_Version", "Py_NewRef")
_MAX_THREADS = 4096
_MAX_DEPTH = 4096
INNER_FRAMES, OUTER_FRAMES = 100, 28  # A deeper stack loses what lies between these.
_MAX_VARIABLES = 256
_MAX_TABLE_BYTES = 256 << 10
MAX_NAME = 256
_MAX_PATH = 4096
_OWNED_BY_C = 3  # From this owner on, a frame only marks where C called Python.
_SHIM = ("__init__", "__init__")  # Since 3.13, a frame with this file and function lies below some constructors.
_TYPE, _LENGTH, _BYTES = 8, 16, 32  # These are the offsets of any object's type and length, and of bytes' content.
_CODECS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3\.\d+/|^<frozen ")


class _Call(NamedTuple):
    """A frame as the interpreter has it. The instruction is an address, or in 3.10 an index."""

    address: int
    code: int
    instruction: int


class _Named(NamedTuple):
    frame: wire.Frame
    variable_count: int


class Look(NamedTuple):
    """The main thread at one moment."""

    frames: list[wire.Frame]
    place: int  # This hashes where all frames are.
    own_state: int  # This hashes where the job's own frames are, and the addresses that their variables hold.


class Interpreter:
    """Every method raises `UnreadableError`, and nothing else, whatever the memory holds."""

    def __init__(self, source: memory.Memory, images: Iterable[int]) -> None:
        self._memory = source
        self._symbols = symbols.find(source, images, _SYMBOLS, last="_PyRuntime")
        if not self._symbols.keys() >= {"_PyRuntime", "PyCode_Type", "PyUnicode_Type"}:
            raise memory.UnreadableError(memory.WRONG_VERSION if "PyCode_Type" in self._symbols else memory.NOT_PYTHON)
        self._minor = self._minor_version()
        self._at = layouts.of(source, self._minor, self._symbols["_PyRuntime"])
        self._calls: list[_Call] = []  # These two are what the last look saw.
        self._named: list[_Named] = []

    def _minor_version(self) -> int:
        if "Py_Version" not in self._symbols:
            return 10 if "Py_NewRef" in self._symbols else 0
        minor, major = memory.numbers(self._memory, self._symbols["Py_Version"], "<2xBB")
        return minor if major == 3 else 0

    def _word(self, address: int) -> int:
        return memory.word(self._memory, address)

    @functools.cached_property
    def _main_thread(self) -> int:
        """Returns the main interpreter's oldest thread, which is the last in its list."""
        interpreter = self._word(self._symbols["_PyRuntime"] + self._at.interpreters + 8)
        if not interpreter or not (thread := self._word(interpreter + self._at.threads)):
            raise memory.UnreadableError(memory.NO_FRAMES)
        for _ in range(_MAX_THREADS):
            if not (older := self._word(thread + self._at.older_thread)):
                return thread
            thread = older
        raise memory.GarbledError

    def look(self) -> Look:
        """Reads the stack once. One that has not moved since the last look costs little more than a walk."""
        calls = self._walk()
        if calls != self._calls:
            name = functools.cache(self._name)
            named = [name(call.code, call.instruction) for call in calls]
            # A call that returned meanwhile may have had its names freed, and a value put in their place.
            lasting = _lasting(calls, self._walk())
            self._calls, self._named = calls[-lasting:], named[-lasting:]
        places, own_states = [], []
        for call, (frame, variable_count) in zip(self._calls, self._named, strict=True):
            # Lines are compared, since a call that the interpreter specialises moves to another instruction.
            places.append((call.code, frame.line))
            if not frame.is_library:
                variables = self._memory.read(call.address + self._at.variables, 8 * variable_count)
                own_states.append((places[-1], variables))
        frames = [frame for frame, _ in self._named if (frame.file, frame.function) != _SHIM]
        if not frames:
            raise memory.GarbledError
        return Look(frames, hash(tuple(places)), hash(tuple(own_states)))

    def _walk(self) -> list[_Call]:
        """Returns the calls, innermost first."""
        at, calls = self._at, []
        address = self._word(self._main_thread + at.frame)
        if self._minor in layouts.IN_C_FRAME:
            address = self._word(address + layouts.IN_C_FRAME[self._minor])
        size = max(at.caller, at.code, at.instruction) + 8
        for _ in range(_MAX_DEPTH):
            if not address:
                break
            data = self._memory.read(address, max(size, at.owner + 1))
            if self._minor == 10:
                calls.append(_Call(address, _field(data, at.code), _field(data, at.instruction, 4)))
            elif data[at.owner] < _OWNED_BY_C:  # Since 3.14, a reference's lowest bits are flags.
                calls.append(_Call(address, _field(data, at.code) & ~3, _field(data, at.instruction)))
            address = _field(data, at.caller)
        else:
            raise memory.UnreadableError(memory.TOO_LARGE)
        if not calls:
            raise memory.UnreadableError(memory.NO_FRAMES)
        del calls[INNER_FRAMES:-OUTER_FRAMES]
        return calls

    def _name(self, code: int, instruction: int) -> _Named:
        at = self._at
        data = self._memory.read(code, max(at.file, at.function, at.line_table, at.first_line, at.variable_names) + 8)
        if _field(data, _TYPE) != self._symbols["PyCode_Type"]:
            raise memory.GarbledError
        table = _field(data, at.line_table)
        line = lines.line_of(
            instruction if self._minor == 10 else (instruction - code - at.bytecode) // 2,
            self._memory.read(table + _BYTES, min(self._word(table + _LENGTH), _MAX_TABLE_BYTES)),
            _field(data, at.first_line, 4),
            self._minor,
            self._memory.budget,
        )
        file, function = self._text(_field(data, at.file)), self._text(_field(data, at.function))
        frame = wire.Frame(file[-MAX_NAME:], function[:MAX_NAME], line, is_library=bool(_LIBRARY.search(file)))
        return _Named(frame, min(self._word(_field(data, at.variable_names) + _LENGTH), _MAX_VARIABLES))

    def _text(self, address: int) -> str:
        """Returns the start of a `str`, which Include/cpython/unicodeobject.h describes."""
        type_address, length, state = memory.numbers(self._memory, address, "<8xQQ8xB")
        width, is_compact, is_ascii = state >> 2 & 7, state & 0x20, state & 0x40
        if type_address != self._symbols["PyUnicode_Type"] or not is_compact or width not in _CODECS:
            raise memory.GarbledError
        start = address + self._at.ascii_text
        if not is_ascii:
            start += 24 if self._minor < 12 else 16
        return self._memory.read(start, min(length, _MAX_PATH) * width).decode(_CODECS[width], errors="replace")


def _field(data: bytes, offset: int, size: int = 8) -> int:
    return int.from_bytes(data[offset : offset + size], "little", signed=True)


def _lasting(before: list[_Call], after: list[_Call]) -> int:
    """Counts the outer calls that both walks saw. The innermost of these may have gone on to another instruction."""
    count = 0
    for old, new in zip(reversed(before), reversed(after), strict=False):
        count += (old.address, old.code) == (new.address, new.code)
        if old != new:
            break
    if not count:
        raise memory.GarbledError
    return count
