"""The one guarded path to NVML: a failed call costs one field."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import pynvml

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_LACKING = (
    pynvml.NVML_ERROR_INVALID_ARGUMENT,  # no such link, clock or field
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    26,  # deprecated, which older bindings have no name for
)
# The member of a field's union, by its type.
_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_DESCRIPTIONS = {
    pynvml.NVML_ERROR_NO_PERMISSION: "no permission",
    pynvml.NVML_ERROR_INSUFFICIENT_POWER: "a power cable is not attached",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the kernel module is not loaded",
    pynvml.NVML_ERROR_GPU_IS_LOST: "the GPU has fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: "the GPU requires a reset",
    pynvml.NVML_ERROR_OPERATING_SYSTEM: "the device cgroup blocks access",
    pynvml.NVML_ERROR_UNKNOWN: "unknown error",
}


class GpuLostError(Exception):
    """No further call on this card can succeed."""


def describe(code: int) -> str:
    return f"{_DESCRIPTIONS.get(code, 'error')} (NVML {code})"


def check_alive(code: int) -> None:
    if code in _LOST:
        raise GpuLostError(describe(code))


def attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Any, int | None]:
    """The call's result, or else its error code."""
    try:
        return function(*arguments), None
    except pynvml.NVMLError as error:
        check_alive(error.value)
        return None, error.value


def query(function: Callable[..., Any], *arguments: Any) -> Any:
    return attempt(function, *arguments)[0]


def watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000


def symbol(name: str) -> Any:
    """A C function, or None where this driver lacks it."""
    return getattr(pynvml.nvmlLib, name, None)


def text(name: str, *arguments: Any) -> str | None:
    """A string, read without the binding, which raises on bytes that are not UTF-8."""
    if (function := symbol(name)) is None:
        return None
    buffer = ctypes.create_string_buffer(pynvml.NVML_DEVICE_NAME_V2_BUFFER_SIZE)
    code = function(*arguments, buffer, ctypes.c_uint(len(buffer)))
    check_alive(code)
    return None if code else buffer.value.decode(errors="replace") or None


class DeviceQuery:
    """Asks one card, and tells what the card or its driver lacks from what failed."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.failed = False

    def __call__(self, name: str, *arguments: Any) -> Any:
        """`name` is without `nvmlDeviceGet`. The oldest binding that we accept lacks some."""
        function = getattr(pynvml, f"nvmlDeviceGet{name}", None)
        value, code = attempt(function, self.handle, *arguments) if function else (None, None)
        self._note(code)
        return value

    def flag(self, name: str) -> bool | None:
        return None if (value := self(name)) is None else bool(value)

    def fill(self, name: str, struct: Any) -> Any:
        return None if self(name, ctypes.byref(struct)) is None else struct

    def fields(self, number: int, scopes: Sequence[int]) -> dict[int, int]:
        """A field's value in each scope that has one."""
        found = {}
        for scope, entry in zip(scopes, self("FieldValues", [(number, each) for each in scopes]) or (), strict=False):
            self._note(entry.nvmlReturn)
            if not entry.nvmlReturn and entry.valueType < len(_MEMBERS):
                found[scope] = int(getattr(entry.value, _MEMBERS[entry.valueType]))
        return found

    def _note(self, code: int | None) -> None:
        if code and code not in _LACKING:
            self.failed = True
