"""Reads the files that users hand us, however they were saved, and writes files whole or not at all."""

import codecs
import contextlib
import gzip
import io
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from kubectl_gpu_top.core import errors

_PIECE_BYTES = 1 << 22
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read(path: str, limit_bytes: int, remedy: str) -> bytes:
    """The content as UTF-8, from plain or gzipped text in any Unicode encoding. `-` is standard input."""
    too_large = errors.GpuTopError(f"{path} is larger than {limit_bytes >> 20:,} MiB, the most that is read", remedy)
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit_bytes or (data := _read_up_to(file, limit_bytes)) is None:
                raise too_large
        if data.startswith(b"\x1f\x8b"):
            # Measured first without being kept, so that a small file can't fill the memory.
            if not _fits(gzip.GzipFile(fileobj=io.BytesIO(data)), limit_bytes):
                raise too_large
            data = gzip.decompress(data)
        return _as_utf8(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise errors.GpuTopError(
            f"{path} is a damaged or incomplete gzip file", "Copy it again, in binary mode."
        ) from error
    except OSError as error:
        raise errors.GpuTopError(f"can't read {path}: {error.strerror}", "Check the path.") from error
    except UnicodeError as error:
        raise errors.GpuTopError(
            f"{path} is damaged: it is not valid {getattr(error, 'encoding', 'text')}", remedy
        ) from error


def _pieces(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    return iter(lambda: file.read(_PIECE_BYTES), b"")


def _read_up_to(file: IO[bytes], limit_bytes: int) -> bytes | None:
    data = io.BytesIO()
    for piece in _pieces(file):
        if data.tell() + data.write(piece) > limit_bytes:
            return None
    return data.getvalue()


def _fits(file: gzip.GzipFile, limit_bytes: int) -> bool:
    return all(file.tell() <= limit_bytes for _ in _pieces(file))


def _as_utf8(data: bytes) -> bytes:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding).encode()
    if len(data) > 3 and (data[0] == 0) != (data[1] == 0):
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError:  # Excel's "CSV" and PowerShell's Set-Content use the Windows code page
            return data.decode("cp1252", errors="replace").encode()
    return data


def check_writable(path: str) -> None:
    """Lets a long run fail before it starts."""
    target = Path(path).resolve()
    if target.is_dir():
        raise errors.GpuTopError(f"can't write {path}: it is a directory", "Name a file.")
    if not target.parent.is_dir():
        raise errors.GpuTopError(
            f"can't write {path}: its directory does not exist", "Create it, or choose another path."
        )
    if not _is_special(Path(path)) and not os.access(target.parent, os.W_OK):
        raise errors.GpuTopError(f"can't write {path}: no permission for its directory", "Choose another path.")


def write(path: str, data: bytes) -> None:
    """An existing file is replaced only by a complete one. A new file is private, as it names every tenant."""
    target = Path(path).resolve()
    try:
        if _is_special(Path(path)):  # renaming over /dev/null or a pipe would destroy it
            Path(path).write_bytes(data)
            return
        descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=".gpu-top-")
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            if target.exists():
                os.chmod(temporary, stat.S_IMODE(target.stat().st_mode))
            os.replace(temporary, target)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        remedy = "Any earlier file of that name is unchanged. Free some space, or choose another path."
        raise errors.GpuTopError(f"can't write {path}: {error.strerror}", remedy) from error


def _is_special(path: Path) -> bool:
    return path.exists() and not path.is_file()
