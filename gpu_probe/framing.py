"""Carries JSON documents through a container's log.

A log mixes stdout with stderr, and can be cut anywhere. So a document travels as short numbered lines, each written in
one piece, and a last line gives their number and checksum:

    GPU-TOP/2 data 0 15 {"final":true}
    GPU-TOP/2 end 1 3a0f5c21
"""

import dataclasses
import json
import re
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

# Raise this, here and in `loader`, when a client can no longer work with the probe images that were built before.
VERSION = 2
# Writes under PIPE_BUF (4096) are atomic, so another writer's text can't land inside a line.
CHUNK_BYTES = 2000
# The kubelet rotates a log at 10 MiB, and serves only the newest file.
MAX_DOCUMENT_BYTES = 8 * 1024 * 1024

_MAX_LINE_BYTES = 64 * 1024
_FRAME = re.compile(rb"GPU-TOP/(\d{1,6}) (?:data (\d{1,9}) (\d{1,9}) |end (\d{1,9}) ([0-9a-f]{8}))?")


class FrameError(Exception):
    """The log can't be trusted."""


class VersionError(FrameError):
    def __init__(self, version: int) -> None:
        super().__init__(f"the probe writes report format {version}, and this client reads format {VERSION}")


def encode(record: Any) -> Iterator[bytes]:
    """Yields the log lines that carry a `wire` record."""
    encoder = json.JSONEncoder(default=_changed_fields, separators=(",", ":"), allow_nan=False)
    document = bytearray()
    for piece in encoder.iterencode(record):  # `dumps` would need several times its result's memory.
        document += piece.encode()
    starts = range(0, len(document), CHUNK_BYTES)
    for number, start in enumerate(starts):
        chunk = document[start : start + CHUNK_BYTES]
        yield b"GPU-TOP/%d data %d %d %s\n" % (VERSION, number, len(chunk), chunk)
    yield b"GPU-TOP/%d end %d %08x\n" % (VERSION, len(starts), zlib.crc32(document))


def _changed_fields(record: Any) -> dict[str, Any]:
    """Returns a record's fields without those at their default, which the reader fills in again."""
    values = ((field, getattr(record, field.name)) for field in dataclasses.fields(record))
    return {field.name: value for field, value in values if value is not field.default}


class Decoder:
    """Takes a log in pieces of any size, and gives back the documents in it.

    A rotated log may begin inside a document, which is skipped. A `lossy` one may also lack lines further on.
    """

    def __init__(self, lossy: bool = False) -> None:
        self.has_skipped = False
        self._lossy = lossy
        self._has_begun = False
        self._pending = b""
        self._chunks: list[bytes] = []
        self._size = 0
        self._stray: deque[bytes] = deque(maxlen=3)

    @property
    def inside_document(self) -> bool:
        """Tells whether a document has begun and not ended. At the end of a log, this means that it was cut."""
        return bool(self._chunks) or b"GPU-TOP/" in self._pending

    @property
    def stray_text(self) -> str:
        """Returns the last lines that were not frames. They usually say why a probe died."""
        lines = [*self._stray, self._pending[:300]]
        return " ".join(line.decode(errors="replace").strip() for line in lines).strip()

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Takes the next piece of the log, and yields the documents that it completes."""
        *lines, rest = (self._pending + data).split(b"\n")
        self._pending = rest[-_MAX_LINE_BYTES:]
        for line in lines:
            if (document := self._read_line(line)) is not None:
                yield document

    def _read_line(self, line: bytes) -> bytes | None:
        """Reads one line, and returns the document if the line ends one."""
        frame = _FRAME.search(line)
        if frame and int(frame[1]) != VERSION:
            raise VersionError(int(frame[1]))
        if frame and frame[2]:
            self._add_chunk(int(frame[2]), int(frame[3]), line[frame.end() :])
        elif frame and frame[4]:
            return self._finish(int(frame[4]), int(frame[5], 16))
        elif line.strip():
            self._stray.append(line[:300])
        return None

    def _skip_document(self) -> None:
        """Drops a document that lacks lines, or raises if this log may not lose any."""
        if self._has_begun and not self._lossy:
            raise FrameError("part of the report is missing from the log")
        self._chunks, self._size, self.has_skipped = [], 0, True

    def _add_chunk(self, number: int, length: int, rest: bytes) -> None:
        if number == 0 and self._chunks:
            self._skip_document()
        self._has_begun |= number == 0
        if number != len(self._chunks) or not 0 < length <= len(rest):
            self._skip_document()
            return
        self._size += length
        if self._size > MAX_DOCUMENT_BYTES:
            raise FrameError(f"the report is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
        self._chunks.append(rest[:length])

    def _finish(self, count: int, checksum: int) -> bytes | None:
        """Returns the document that an end line closes, once its length and checksum are right."""
        chunks, self._chunks, self._size = self._chunks, [], 0
        document = b"".join(chunks)
        if not chunks or count != len(chunks):
            self._skip_document()
            return None
        if checksum != zlib.crc32(document):
            raise FrameError("the report's checksum is wrong")
        return document
