"""Packs the probe and its libraries for the stock image, from the client's own installation."""

import functools
import io
import re
import threading
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import gpu_probe
from gpu_probe import loader
from kubectl_gpu_top.core import errors

NAME = "gpu_probe.zip"
# Each distribution's pure-Python part. setup.cfg pins them, to versions that run on the oldest Python of a node.
LIBRARIES = {
    "h2": "h2",
    "hpack": "hpack",
    "hyperframe": "hyperframe",
    "nvidia-ml-py": "pynvml.py",  # Its licence is at the top of that file.
    "protobuf": "google/protobuf",
}
# The single-file executable has no sources to pack, and brings the zip with it.
READY_MADE = Path(__file__).with_name(NAME)
_LICENCE = re.compile(r"(LICEN[CS]E|COPYING|NOTICE)(\.(txt|md|rst))?")
_packing = threading.Lock()


@dataclass(frozen=True)
class Packed:
    content: bytes
    sha256: str  # This hashes the code in the zip, and not the zip's bytes.
    loader: str  # This program checks and starts the code.


def packed() -> Packed:
    """Returns the zip, which is made once in a process. Every installation of one version gives the same hash."""
    with _packing:
        return _packed()


@functools.cache
def _packed() -> Packed:
    content = READY_MADE.read_bytes() if READY_MADE.is_file() else _zip(dict(_files()))
    code = loader.code_in(content)
    return Packed(content, loader.digest(code), code["gpu_probe/loader.py"].decode())


def _zip(files: dict[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # This says Unix, whatever the client runs on.
            writer.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=3)
    return archive.getvalue()


def _files() -> Iterator[tuple[str, bytes]]:
    """Yields the name and content of the probe's files, its libraries' and their licences."""
    yield from _code(Path(gpu_probe.__file__).parent, "gpu_probe")
    yield "google/__init__.py", b""  # A namespace package isn't found in a zip without directory entries.
    for library, name in LIBRARIES.items():
        # Not by import, which may find another project's module: `pynvml` is also a distribution's name.
        paths = (Path(str(distribution.locate_file(name))) for distribution in metadata.distributions(name=library))
        if (installed := next(filter(Path.exists, paths), None)) is None:
            raise errors.GpuTopError(
                f"the stock image needs this client's copy of {library}, which is not installed",
                "Install kubectl-gpu-top again with its dependencies, or pass a built probe image as --image.",
            )
        yield from _code(installed, name)
    for library in ("kubectl-gpu-top", *LIBRARIES):
        listed = (file for distribution in metadata.distributions(name=library) for file in distribution.files or ())
        for file in listed:
            if _LICENCE.fullmatch(file.name) and (path := Path(file.locate())).is_file():
                yield f"licenses/{library}/{file.name}", path.read_bytes()


def _code(path: Path, name: str) -> Iterator[tuple[str, bytes]]:
    """Yields the name and content of a module, or of each code file in a package."""
    if path.is_file():
        yield name, _content(path)
    for file in path.rglob("*"):
        if file.suffix in (".py", ".binpb") and file.stem.isidentifier():  # macOS leaves files such as ._wire.py.
            yield f"{name}/{file.relative_to(path).as_posix()}", _content(file)


def _content(file: Path) -> bytes:
    """Returns a file's bytes. Source gets Unix line endings, which a clone on Windows may lack."""
    content = file.read_bytes()
    return content.replace(b"\r\n", b"\n") if file.suffix == ".py" else content
