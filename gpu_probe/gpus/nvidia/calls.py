"""The one guarded path to NVML: a failed call costs one field."""

import ctypes
from collections.abc import Callable
from typing import Any

import pynvml

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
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
