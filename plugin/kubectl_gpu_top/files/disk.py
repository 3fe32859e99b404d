"""Reads the files that users hand us, however they were saved."""

import contextlib
import gzip
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable
from typing import IO

from kubectl_gpu_top.core import errors

_PIECE_BYTES = 1 << 22
_HEAD_BYTES = 1 << 16
_SPOOL_BYTES = 1 << 26  # more of a pipe than this waits on disk until it is known to fit
# Deflate peaks at about 1,000 to 1, on one repeated byte. Kubernetes objects have UIDs, and stay far below.
_MAX_RATIO = 500
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read(path: str, limit_bytes: int, remedy: str, may_open_with: Callable[[bytes], bool] = lambda _: True) -> bytes:
    """The content as UTF-8, from plain or gzipped text in Unicode or Windows-1252. `-` is standard input.

    Nothing large is held in memory until its first bytes have passed `may_open_with` and its size is known to fit.
    """
    too_large = errors.GpuTopError(f"{path} is larger than {limit_bytes >> 20:,} MiB, the most that is read", remedy)

    def as_text(data: bytes, examined_bytes: int | None = None) -> bytes:
        if (text := _as_utf8(data, examined_bytes)) is None:
            raise errors.GpuTopError(f"{path} is not a text file", remedy)
        return text

    def check(head: bytes) -> None:
        if head.startswith(_WORKBOOKS):
            reason = f"{path} is an Excel workbook or a zip archive, not text"
            raise errors.GpuTopError(reason, "Save the sheet as CSV, or unpack the archive.")
        text = as_text(head, _HEAD_BYTES - 4)  # so that a cut character is known to go on
        if not may_open_with(text):
            start = text.decode(errors="replace")[:24]
            raise errors.GpuTopError(f"{path} is not JSON or YAML: it starts with {start!r}", remedy)

    try:
        with contextlib.ExitStack() as stack:
            file: IO[bytes] = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            status = os.fstat(file.fileno())
            if (size := status.st_size) > limit_bytes:
                raise too_large
            head = file.read(_HEAD_BYTES)
            if not (zipped := head.startswith(b"\x1f\x8b")):
                check(head)
            if path == "-" or not stat.S_ISREG(status.st_mode):
                pipe, file = file, stack.enter_context(tempfile.SpooledTemporaryFile(_SPOOL_BYTES))
                size = file.write(head)
                while size <= limit_bytes and (piece := pipe.read(_PIECE_BYTES)):
                    size += file.write(piece)
                if size > limit_bytes:
                    raise too_large
            file.seek(0)
            if not zipped:
                return as_text(file.read())
            with gzip.GzipFile(fileobj=file, mode="rb") as unzipped:
                check(unzipped.read(_HEAD_BYTES))
                while unzipped.tell() <= limit_bytes and unzipped.read(_PIECE_BYTES):
                    if unzipped.tell() > max(_SPOOL_BYTES, _MAX_RATIO * file.tell()):
                        reason = f"{path} expands to more than {_MAX_RATIO} times its size, too large to be real data"
                        raise errors.GpuTopError(reason, remedy)
                if (size := unzipped.tell()) > limit_bytes:
                    raise too_large
                unzipped.seek(0)
                return as_text(unzipped.read(size))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise errors.GpuTopError(
            f"{path} is a damaged or incomplete gzip file", "Copy it again, in binary mode."
        ) from error
    except OSError as error:
        raise errors.GpuTopError(f"can't read {path}: {error.strerror}", "Check the path.") from error


def _as_utf8(data: bytes, examined_bytes: int | None = None) -> bytes | None:
    """None if it is not text. All of it is examined by default, since the one telling byte may come late."""
    import chardet  # slow, and most runs read no file

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=examined_bytes or len(data) + 1)["encoding"]
    if found is None:
        return None
    return data if found in ("ascii", "utf-8") else data.decode(found, "replace").encode()  # a dump may be huge
