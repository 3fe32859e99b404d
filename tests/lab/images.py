"""The images that stand in for a registry's, packed from files on this machine because nodes have no route out."""

import hashlib
import json
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from tests.lab import cache
from tests.lab.errors import output_of
from tests.lab.tools import PYTHON_VERSION, Tools

WORKLOAD_IMAGE = "lab.test/busybox:dev"
STOCK_IMAGE = f"docker.io/library/python:{PYTHON_VERSION}-slim"
PROBE_IMAGE = "lab.test/gpu-probe:dev"
CLI_IMAGE = "lab.test/gpu-top:dev"

# What a manylinux wheel or the driver may expect of any system, beyond what Python itself links to.
_SYSTEM_LIBRARIES = ("libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libpthread.so.0", "librt.so.1", "libstdc++.so.6")

# The real image has no bytecode either, and compiling it is part of what a stock-image probe costs.
_NOT_IN_STOCK = (
    *("__pycache__", "config-3.*", "ensurepip", "idlelib", "test", "tkinter", "turtledemo", "_test*", "_tkinter*"),
    *("_distutils_hack", "distutils-precedence.pth", "pkg_resources", "setuptools*"),
)


def workload(tools: Tools) -> Path:
    """busybox and `hold`. It is the pods' sandbox image too."""
    return _cached("image-workload", WORKLOAD_IMAGE, "/bin/hold", tools, _add_hold)


def stock(tools: Tools) -> Path:
    """CPython and pip in /usr/local, laid out like the official image, on busybox and this machine's C library."""
    return _cached("image-stock", STOCK_IMAGE, "python3", tools, _add_python)


def stock_key(tools: Tools) -> str:
    return cache.digest(
        Path(__file__), tools.hold, *sorted(path.name for path in tools.python.glob("conda-meta/*.json"))
    )


def _cached(name: str, tag: str, command: str, tools: Tools, fill: Callable[[Path, Tools], None]) -> Path:
    def make(directory: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "root")
            _add_busybox(root, tools)
            fill(root, tools)
            _pack(root, tag, command, directory / "image.tar")

    return cache.entry(name, make, stock_key(tools)) / "image.tar"


def _add_busybox(root: Path, tools: Tools) -> None:
    for name in ("bin", "etc", "root", "tmp", "usr/bin"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n")
    (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
    shutil.copy(tools.busybox, root / "bin")
    for applet in set(output_of(tools.busybox, "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "usr/bin/env").symlink_to("../../bin/busybox")


def _add_hold(root: Path, tools: Tools) -> None:
    shutil.copy(tools.hold, root / "bin")
    _add_libraries(root, tools, _needed_by([tools.hold]))


def _add_python(root: Path, tools: Tools) -> None:
    python, local = f"python{PYTHON_VERSION}", root / "usr/local"
    shutil.copytree(
        tools.python / "lib" / python, local / "lib" / python, ignore=shutil.ignore_patterns(*_NOT_IN_STOCK)
    )
    (local / "bin").mkdir()
    shutil.copy(tools.python / "bin" / python, local / "bin")
    for name in ("python", "python3"):
        (local / "bin" / name).symlink_to(python)
    for name in ("pip", "pip3"):
        (local / "bin" / name).write_text('#!/bin/sh\nexec python3 -m pip "$@"\n')
        (local / "bin" / name).chmod(0o755)

    modules = list(local.glob(f"lib/{python}/lib-dynload/*.so"))
    originals = [tools.python / path.relative_to(local) for path in (local / "bin" / python, *modules)]
    system = [Path("/lib/x86_64-linux-gnu", name) for name in _SYSTEM_LIBRARIES]
    _add_libraries(root, tools, {*system, *_needed_by(originals)})
    # Debugging symbols are half of the size, and every node unpacks the image at every start.
    output_of("strip", "--strip-debug", local / "bin" / python, *modules)


def _needed_by(programs: Iterable[Path]) -> set[Path]:
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", output_of("ldd", *programs))}


def _add_libraries(root: Path, tools: Tools, libraries: Iterable[Path]) -> None:
    for library in libraries:
        from_conda = library.is_relative_to(tools.python)
        copy = root / "usr/local/lib" / library.name if from_conda else root / library.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)


def _pack(root: Path, tag: str, command: str, destination: Path) -> None:
    """Writes the format of `docker save`, which both containerd and buildah read."""
    layer, config, manifest = (root.parent / name for name in ("layer.tar", "config.json", "manifest.json"))
    with tarfile.open(layer, "w") as archive:
        for path in sorted(root.iterdir()):
            archive.add(path, path.name)
    description = {
        "os": "linux",
        "architecture": "amd64",
        "created": "2025-01-01T00:00:00Z",
        "history": [{"created": "2025-01-01T00:00:00Z", "created_by": "tests.lab"}],
        "config": {"Cmd": [command], "Env": ["PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.read_bytes()).hexdigest()}"]},
    }
    config.write_text(json.dumps(description))
    manifest.write_text(json.dumps([{"RepoTags": [tag], "Config": config.name, "Layers": [layer.name]}]))
    with tarfile.open(destination, "w") as archive:
        for path in (manifest, config, layer):
            archive.add(path, path.name)
