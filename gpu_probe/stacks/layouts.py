"""Says where each version of CPython keeps what a stack needs, on 64-bit Linux.

To add a version, take `offsetof` of each field that is named below from its headers, and add it to the lab's Pythons.
"""

from typing import NamedTuple

from gpu_probe.stacks import memory

_COOKIE = b"xdebugpy"
_MAX_OFFSET = 1 << 16


class Layout(NamedTuple):
    """Offsets in bytes, each with its structure and its name in the newest version."""

    interpreters: int  # _PyRuntimeState: interpreters.head, which the main interpreter follows
    threads: int  # PyInterpreterState: threads.head
    older_thread: int  # PyThreadState: next
    frame: int  # PyThreadState: current_frame; in 3.11 and 3.12, cframe
    caller: int  # _PyInterpreterFrame: previous
    code: int  # _PyInterpreterFrame: f_executable
    instruction: int  # _PyInterpreterFrame: instr_ptr; in 3.10, the index f_lasti
    owner: int  # _PyInterpreterFrame: owner; 3.10 has none
    variables: int  # _PyInterpreterFrame: localsplus
    file: int  # PyCodeObject: co_filename
    function: int  # PyCodeObject: co_name
    line_table: int  # PyCodeObject: co_linetable
    first_line: int  # PyCodeObject: co_firstlineno
    variable_names: int  # PyCodeObject: co_localsplusnames
    bytecode: int  # PyCodeObject: co_code_adaptive; 3.10 has none
    ascii_text: int  # the size of PyASCIIObject


_FIXED = {
    10: Layout(32, 8, 8, 24, 24, 32, 96, 0, 352, 104, 112, 120, 40, 72, 0, 48),
    11: Layout(40, 16, 8, 56, 48, 32, 56, 69, 72, 112, 120, 136, 72, 96, 184, 48),
    12: Layout(40, 72, 8, 56, 8, 0, 56, 70, 72, 112, 120, 136, 68, 96, 192, 40),
}
# Later versions publish their offsets in _Py_DebugOffsets, with which the runtime begins. These are places in that.
_PUBLISHED = {
    13: Layout(40, 72, 168, 184, 232, 240, 248, 264, 256, 280, 288, 304, 312, 328, 344, 560),
    14: Layout(40, 72, 192, 208, 256, 264, 272, 288, 280, 320, 328, 344, 352, 368, 384, 640),
}
# The offset of current_frame in _PyCFrame, for the versions whose threads point to one.
IN_C_FRAME = {11: 8, 12: 0}


def of(source: memory.Memory, minor: int, runtime: int) -> Layout:
    """Returns the layout of a Python 3 whose _PyRuntime is at this address."""
    if minor in _FIXED:
        return _FIXED[minor]
    if minor not in _PUBLISHED:
        raise memory.UnreadableError(memory.WRONG_VERSION)
    if source.read(runtime, len(_COOKIE)) != _COOKIE:
        raise memory.GarbledError
    if memory.word(source, runtime + 16):
        raise memory.UnreadableError(memory.FREE_THREADED)
    layout = Layout(*(memory.word(source, runtime + place) for place in _PUBLISHED[minor]))
    if max(layout) > _MAX_OFFSET:
        raise memory.GarbledError
    return layout
