"""Guards every call to NVML, so that a failed call costs only one field."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import pynvml

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_LACKING = (
    pynvml.NVML_ERROR_INVALID_ARGUMENT,  # There is no such link, clock or field.
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    26,  # The call is deprecated. Older bindings have no name for this code.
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
    """Raises `GpuLostError` if this code means that the card is gone."""
    if code in _LOST:
        raise GpuLostError(describe(code))


def attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Any, int | None]:
    """Returns the call's result and None, or else None and its error code."""
    try:
        return function(*arguments), None
    except pynvml.NVMLError as error:
        check_alive(error.value)
        return None, error.value


def query(function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns the call's result, or None if it fails."""
    return attempt(function, *arguments)[0]


def watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000


def symbol(name: str) -> Any:
    """Returns one of the library's C functions, or None if this driver lacks it."""
    return getattr(pynvml.nvmlLib, name, None)


def text(name: str, *arguments: Any) -> str | None:
    """Returns the string that a C function writes. The binding would raise on bytes that are not UTF-8."""
    if (function := symbol(name)) is None:
        return None
    buffer = ctypes.create_string_buffer(pynvml.NVML_DEVICE_NAME_V2_BUFFER_SIZE)
    code = function(*arguments, buffer, ctypes.c_uint(len(buffer)))
    check_alive(code)
    return None if code else buffer.value.decode(errors="replace") or None


class DeviceQuery:
    """Queries one card. `failed` is set once a call fails for another reason than a missing feature."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.failed = False

    def __call__(self, name: str, *arguments: Any) -> Any:
        """Returns the result of `nvmlDeviceGet<name>`, or None. The oldest binding that we accept lacks some calls."""
        function = getattr(pynvml, f"nvmlDeviceGet{name}", None)
        value, code = attempt(function, self.handle, *arguments) if function else (None, None)
        self._note(code)
        return value

    def flag(self, name: str) -> bool | None:
        return None if (value := self(name)) is None else bool(value)

    def fill(self, name: str, struct: Any) -> Any:
        """Has the driver fill in a struct, and returns it, or None if the call fails."""
        return None if self(name, ctypes.byref(struct)) is None else struct

    def fields(self, number: int, scopes: Sequence[int]) -> dict[int, int]:
        """Returns a field's value in each scope that has one. A scope is a link's number, for example."""
        values = {}
        for scope, entry in zip(scopes, self("FieldValues", [(number, scope) for scope in scopes]) or (), strict=False):
            self._note(entry.nvmlReturn)
            if not entry.nvmlReturn and entry.valueType < len(_MEMBERS):
                values[scope] = int(getattr(entry.value, _MEMBERS[entry.valueType]))
        return values

    def _note(self, code: int | None) -> None:
        if code and code not in _LACKING:
            self.failed = True
