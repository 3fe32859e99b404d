"""Reads the files that users hand us, however they were saved and within a limit."""

import contextlib
import gzip
import io
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import decoding

_PIECE_BYTES = 1 << 20
_SPOOL_BYTES = 1 << 26  # More of a pipe or a gzip file than this waits on disk until it is known to fit.
# Deflate peaks at about 1,000 to 1, on one repeated byte. Kubernetes objects have UIDs, and stay far below.
_MAX_RATIO = 500
_ANY_RATIO_BYTES = 1 << 24
_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TAR = (257, b"ustar")


class TooLargeError(errors.GpuTopError):
    def __init__(self, path: str, limit_bytes: int, remedy: str) -> None:
        size = f"{limit_bytes >> 20:,} MiB" if limit_bytes >> 20 else f"{limit_bytes:,} bytes"
        super().__init__(f"{path} is larger than {size}, the most that is read", remedy)


def read_text(path: str, limit_bytes: int, remedy: str) -> str:
    """Returns the text of a plain or gzipped file, with its line ends as they are. `-` is standard input."""
    return read(path, limit_bytes, remedy).decode()


def read(path: str, limit_bytes: int, remedy: str, prune: Callable[[bytes], bytes] = bytes) -> bytes:
    """Returns the same text as `read_text`, but as UTF-8, which for a large dump takes much less memory.

    `prune` cuts out the parts that need not be text, such as logs.
    """
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            data = prune(_content(file, path, limit_bytes, remedy))
        decoding.refuse_colour_codes(data, path)
        return _as_utf8(data)
    except UnicodeError as error:
        raise errors.GpuTopError(f"{path} is not a text file, or mixes encodings", remedy) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        reason = f"{path} is a damaged or incomplete gzip file"
        raise errors.GpuTopError(reason, "Copy it again, in binary mode.") from error
    except OSError as error:
        raise errors.GpuTopError(f"can't read {path}: {error.strerror}", "Check the path.") from error


def _as_utf8(data: bytes) -> bytes:
    """Converts piece by piece, so that the whole text is never in memory as a string."""
    with io.TextIOWrapper(utf8 := io.BytesIO(), "utf-8", newline="", write_through=True) as writer:
        shutil.copyfileobj(decoding.open_text(data), writer)
        return utf8.getvalue()


def _content(file: IO[bytes], path: str, limit_bytes: int, remedy: str) -> bytes:
    """Returns the file's bytes, unzipped. Nothing large is held in memory until its size is known to fit."""
    status = os.fstat(file.fileno())
    if status.st_size > limit_bytes:
        raise TooLargeError(path, limit_bytes, remedy)
    source = _Source(file)
    if stat.S_ISREG(status.st_mode) and status.st_size and not source.is_gzip:  # Files in /proc tell no size.
        start = source.read(_PIECE_BYTES)
        _refuse_other_formats(start, path, remedy)
        file.seek(-len(start), os.SEEK_CUR)
        return file.read()
    pieces = _unzipped(source, path, remedy) if source.is_gzip else iter(lambda: source.read(_PIECE_BYTES), b"")
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        for piece in pieces:
            if not spool.tell():
                _refuse_other_formats(piece, path, remedy)
            spool.write(piece)
            if max(spool.tell(), source.bytes_read) > limit_bytes:
                raise TooLargeError(path, limit_bytes, remedy)
        spool.seek(0)
        return spool.read()


class _Source(io.RawIOBase):
    """Shows how a file starts and how much of it was read, which a pipe can't tell by itself."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._start = io.BytesIO(file.read(len(_GZIP)))
        self.is_gzip = self._start.getvalue() == _GZIP
        self.bytes_read = 0

    def read(self, size: int = _PIECE_BYTES) -> bytes:
        piece = self._start.read(size)
        piece += self._file.read(size - len(piece))
        self.bytes_read += len(piece)
        return piece


def _unzipped(source: _Source, path: str, remedy: str) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=source, mode="rb") as unzipped:
        while piece := unzipped.read(_PIECE_BYTES):
            check_ratio(path, source.bytes_read, unzipped.tell(), remedy)
            yield piece


def check_ratio(path: str, stored_bytes: int, expanded_bytes: int, remedy: str) -> None:
    """Raises if data has expanded further than real data could, as a gzip bomb does."""
    if expanded_bytes > max(_ANY_RATIO_BYTES, _MAX_RATIO * stored_bytes):
        reason = f"{path} expands to more than {_MAX_RATIO} times its size, too large to be real data"
        raise errors.GpuTopError(reason, remedy)


def _refuse_other_formats(start: bytes, path: str, remedy: str) -> None:
    if start.startswith(_WORKBOOKS):
        reason = f"{path} is an Excel workbook or a zip archive, not text"
        raise errors.GpuTopError(reason, "Save the sheet as CSV, or unpack the archive and give its folder.")
    if start.startswith(_TAR[1], _TAR[0]):
        raise errors.GpuTopError(f"{path} is a tar archive", "Unpack it with tar -xf, and give the folder.")
    if start.startswith(bytes(8)):  # An empty disk image or /dev/zero would otherwise be read up to the limit.
        raise errors.GpuTopError(f"{path} is not a text file", remedy)
