"""Whatever a process's memory holds, the reader ends within its bounds, with a stack or one of its own reasons."""

import os
import random
import sys

import pytest

from gpu_probe import framing, wire
from gpu_probe.stacks import interpreter, lines, memory, symbols
from tests.probe.python_ranks import running

EXAMPLES = 20 * int(os.environ.get("FUZZ_EXAMPLES", "25"))
REASONS = {text for name, text in vars(memory).items() if name.isupper() and isinstance(text, str)}
EXTREMES = (0, 1, 255, 2**31 - 1, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1)
MAX_READS, MAX_READ_BYTES = 20_000, 256 << 10


class Tampered:
    """A real process's memory, in which some reads come back changed. Pointers to earlier reads make cycles."""

    def __init__(self, real, seed, rate):
        self.budget = real.budget
        self._real, self._random, self._rate = real, random.Random(seed), rate
        self._addresses, self._forged = [], {}

    def read(self, address, size):
        self._addresses.append(address)
        assert 0 <= size <= MAX_READ_BYTES
        assert len(self._addresses) <= MAX_READS
        if (address, size) in self._forged:
            return self._forged[address, size]
        data = bytearray(self._real.read(address, size))
        if not size or self._random.random() >= self._rate:
            return bytes(data)
        for _ in range(self._random.randint(1, 4)):
            self._change(data)
        if self._random.random() < 0.7:  # Otherwise it is a change that the process makes between two reads.
            self._forged[address, size] = bytes(data[:size])
        return bytes(data[:size])

    def _change(self, data):
        choose = self._random.choice
        place = self._random.randrange(len(data))
        if choose((True, False, False)):
            data[place] = self._random.randrange(256)
        else:
            value = choose((choose(EXTREMES), choose(self._addresses[-20:]), self._random.getrandbits(64)))
            data[place & ~7 : (place & ~7) + 8] = (value % 2**64).to_bytes(8, "little")


def outcomes(pid, examples):
    """Reads the process through one tampered memory after another, and returns the ways in which that ended."""
    found = set()
    with open(f"/proc/{pid}/mem", "rb") as file:
        real = memory.ProcessMemory(file.fileno(), memory.Budget(float("inf")))
        images = list(symbols.images(f"/proc/{pid}", real.budget))
        for seed in range(examples):
            try:
                python = interpreter.Interpreter(Tampered(real, seed, (0.003, 0.02, 0.1)[seed % 3]), images)
                frames = python.look().frames + python.look().frames
            except memory.UnreadableError as error:
                found.add(str(error))
                continue
            found.add("frames")
            assert len(frames) <= 2 * (interpreter.INNER_FRAMES + interpreter.OUTER_FRAMES)
            for frame in frames:
                assert max(len(frame.file), len(frame.function)) <= interpreter.MAX_NAME
                assert frame.line is None or 0 < frame.line < 2**31
                (frame.file + frame.function).encode()  # A lone surrogate would raise.
            assert list(framing.encode(wire.Stack([pid], frames=frames)))
    return found


def test_tampered_memory_gives_a_bounded_stack_or_a_known_reason(tmp_path):
    with running(tmp_path, "varied") as accounts:
        found = outcomes(*accounts, EXAMPLES)
    assert {"frames", memory.GARBLED} <= found <= {"frames", *REASONS}


@pytest.mark.parametrize("minor", [10, 11])
def test_any_line_table_gives_a_line_in_range_or_none(minor):
    chance, budget = random.Random(0), memory.Budget(float("inf"))
    for _ in range(EXAMPLES):
        table = chance.randbytes(chance.randrange(200))
        line = lines.line_of(chance.randrange(-5, 300), table, chance.choice(EXTREMES), minor, budget)
        assert line is None or 0 < line < 2**31


def test_every_instruction_of_a_real_module_has_the_line_that_python_gives_it():
    budget = memory.Budget(float("inf"))
    for code in (random.Random.sample.__code__, os.makedirs.__code__, outcomes.__code__):
        for start, _, line in code.co_lines():
            found = lines.line_of(start // 2, code.co_linetable, code.co_firstlineno, sys.version_info.minor, budget)
            assert found == line
