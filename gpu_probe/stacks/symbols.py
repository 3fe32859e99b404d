"""Finds the interpreter's symbols as the dynamic linker does, in memory. See elf(5).

No file of the tenant's is opened, so this works in any mount namespace, and for a stripped or deleted program.
"""

import itertools
import os
import re
from collections.abc import Iterable, Iterator

from gpu_probe.stacks import memory
from gpu_probe.stacks.memory import Memory

_MAX_IMAGES = 8
_MAX_MAPPINGS = 1 << 17
_MAX_LINE_BYTES = 8192
_MAX_HEADERS = 64
_MAX_TAGS = 256
_MAX_CHAIN = 256
_MAGIC = b"\x7fELF\x02\x01"  # The last two bytes say 64 bits and little-endian.
_ET_DYN, _PT_DYNAMIC = 3, 2
_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 5, 6, 0x6FFFFEF5
_HEADER_BYTES, _TAG_BYTES, _SYMBOL_BYTES = 56, 16, 24
_START_OF_FILE = re.compile(rb"([0-9a-f]+)-\S+ r..p 0+ \S+ \d+ +(/.*)")


def images(directory: str, budget: memory.Budget) -> Iterator[int]:
    """Yields the addresses of the program and of any libpython, given a process's directory in /proc."""
    program = _file_name(os.readlink(os.fsencode(f"{directory}/exe")))
    with open(f"{directory}/maps", "rb") as maps:
        for number in range(_MAX_MAPPINGS):
            if not (line := maps.readline(_MAX_LINE_BYTES)):
                return
            if number % 64 == 0:
                budget.charge()
            if (program in line or b"/libpython" in line) and (mapping := _START_OF_FILE.match(line)):
                name = _file_name(mapping[2])
                if name == program or name.startswith(b"libpython"):
                    yield int(mapping[1], 16)


def _file_name(path: bytes) -> bytes:
    return os.path.basename(path.removesuffix(b" (deleted)"))


def find(source: Memory, starts: Iterable[int], names: Iterable[str], last: str) -> dict[str, int]:
    """Returns each name's address in the first image that defines it. No image is read after the one with `last`."""
    found: dict[str, int] = {}
    for start in itertools.islice(starts, _MAX_IMAGES):
        if source.read(start, len(_MAGIC)) != _MAGIC:
            continue
        base, tables = _tables(source, start)
        if tables.keys() >= {_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH}:
            values = {name: _look_up(source, tables, name.encode()) for name in names}
            found = {name: base + value for name, value in values.items() if value} | found
        if last in found:
            break
    return found


def _tables(source: Memory, start: int) -> tuple[int, dict[int, int]]:
    """Returns how far an image was moved when it was loaded, and the addresses in its dynamic section by tag."""
    kind, headers, count = memory.numbers(source, start, "<16xH14xQ16xH")
    base = start if kind == _ET_DYN else 0
    tables = {}
    for number in range(min(count, _MAX_HEADERS)):
        segment, address = memory.numbers(source, start + headers + number * _HEADER_BYTES, "<I12xQ")
        if segment == _PT_DYNAMIC:
            for entry in range(_MAX_TAGS):
                tag, value = memory.numbers(source, base + address + entry * _TAG_BYTES, "<QQ")
                if not tag:
                    break
                tables[tag] = value if value >= base else base + value  # glibc moves these, and musl doesn't.
            break
    return base, tables


def _look_up(source: Memory, tables: dict[int, int], name: bytes) -> int | None:
    """Returns the value of a symbol that the image defines, by way of its GNU hash table."""
    bucket_count, first_hashed, filter_words = memory.numbers(source, tables[_DT_GNU_HASH], "<III")
    if not bucket_count:
        return None
    buckets = tables[_DT_GNU_HASH] + 16 + 8 * filter_words
    hashes = buckets + 4 * (bucket_count - first_hashed)
    [first] = memory.numbers(source, buckets + 4 * (_gnu_hash(name) % bucket_count), "<I")
    if not first:
        return None
    for index in range(first, first + _MAX_CHAIN):
        name_at, section, value = memory.numbers(source, tables[_DT_SYMTAB] + index * _SYMBOL_BYTES, "<I2xHQ")
        if section and source.read(tables[_DT_STRTAB] + name_at, len(name) + 1) == name + b"\0":
            return value
        if memory.numbers(source, hashes + 4 * index, "<I")[0] & 1:  # This bit ends a bucket's chain.
            break
    return None


def _gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = (33 * value + byte) % (1 << 32)
    return value
