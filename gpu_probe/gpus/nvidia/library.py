"""Finds a libnvidia-ml that works with the loaded kernel module, and starts it."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

import pynvml

from gpu_probe import host, source
from gpu_probe.gpus.nvidia import calls, procfs

_NAME = "libnvidia-ml.so.1"
# The GPU Operator's driver container, the node itself, and GKE.
_ROOTS = ("/run/nvidia/driver", "/", "/home/kubernetes/bin/nvidia")
_DIRECTORIES = (
    "usr/lib/{arch}-linux-gnu",  # Ubuntu
    "usr/lib/{arch}-linux-gnu/nvidia/current",  # Debian
    "usr/lib64",  # the RHEL family, Amazon Linux
    "lib/{arch}-linux-gnu",
    "lib64",  # GKE
    "usr/lib/nvidia/tesla",  # Bottlerocket
    "usr/lib64/nvidia/tesla",
    "usr/lib/nvidia",
    "usr/lib",
    "usr/local/lib",  # Talos
    "usr/local/glibc/lib",
    "usr/local/glibc/usr/lib",
    "usr/bin/lib64/lib64",  # AKS
    "run/opengl-driver/lib",  # NixOS
    "usr/lib/wsl/lib",  # WSL 2
    "",  # --driver-root may name the library's own directory.
)


def start(node: host.Host, driver_root: str | None) -> None:
    """Gives the binding the first library that initialises, or raises with the reason why none does."""
    failures, tried = [], set()
    for path, root in _candidates(node, driver_root):
        if path in tried:
            continue
        tried.add(path)
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            if path != _NAME:
                failures.append(str(error))
            continue
        _borrow_device_nodes(node, root)
        if code := library.nvmlInit_v2():
            failures.append(f"{path.removeprefix(str(node.root).rstrip('/'))}: {_explain(code, node)}")
            continue
        pynvml.nvmlLib = library  # The binding has no argument for a path; with this set, it loads nothing itself.
        return
    if failures:
        raise source.SourceError("; ".join(failures))
    if driver_root:
        raise source.SourceAbsentError(f"no {_NAME} under {driver_root}")
    if version := procfs.module_version(node):
        raise source.SourceError(f"kernel module {version} is loaded, but {_NAME} is in none of the usual places")
    raise source.SourceAbsentError(f"no {_NAME} and no NVIDIA kernel module")


def _candidates(node: host.Host, driver_root: str | None) -> Iterator[tuple[str, str]]:
    """Yields each library to try, with its driver root. The bare name is what a container runtime injected."""
    if not driver_root:
        yield _NAME, "/"
    for root in (driver_root,) if driver_root else _ROOTS:
        # Absolute links in a driver container's tree are meant for that tree; elsewhere, for the node's.
        for tree, prefix in ((host.Host(node.path(root)), ""), (node, root)):
            for directory in _DIRECTORIES:
                path = tree.path(f"{prefix}/{directory.format(arch=os.uname().machine)}/{_NAME}".lstrip("/"))
                with contextlib.suppress(OSError):
                    if path.is_file():
                        yield str(path), root


def _borrow_device_nodes(node: host.Host, root: str) -> None:
    """Links /dev/nvidia* into this container, since a driver container may make them only in its own tree."""
    if node.root == Path("/") or root == "/":
        return
    for device in host.list_directory(node.path(f"{root}/dev")):
        if device.name.startswith("nvidia") and device.is_char_device():
            with contextlib.suppress(OSError):
                Path("/dev", device.name).symlink_to(device)


def _explain(code: int, node: host.Host) -> str:
    if code == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return f"driver/library version mismatch (kernel module {procfs.module_version(node) or 'unknown'})"
    return calls.describe(code)
