"""Saves and loads snapshot files. `--from` reads dumps and folders through `load` as well."""

import gzip
import os
import re
import zlib
from importlib import resources

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import lenient_decode
from kubectl_gpu_top.core.facts.snapshot import FORMAT, VERSION, Snapshot
from kubectl_gpu_top.files import disk, documents, dumps, folders, outputs, writing

# Kubernetes supports 150,000 pods on 5,000 nodes. A snapshot of that takes about 0.3 GiB, and kubectl's dump up to 3.
MAX_BYTES = 4 << 30
_SAVE_AGAIN = f"Give a file written by --save, or {dumps.HOW}"
_DELETE_IT = "Choose another path, or delete the file first."
_HEAD_BYTES = 4096
_OPENING = re.compile(rb'\s*\{\s*"format"\s*:\s*"%b"' % FORMAT.encode())


class _Header(msgspec.Struct):
    format: str | None = None
    version: int | None = None
    schema: str | None = None


def check_replaceable(path: str) -> None:
    """Refuses a file that holds anything but a snapshot, since a mistyped path would destroy it."""
    if not os.path.isfile(path):
        return
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(path) as unzipped:
                head = unzipped.read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise errors.GpuTopError(f"won't overwrite {path}: it can't be read", _DELETE_IT) from error
    if head and not _OPENING.match(head):
        raise errors.GpuTopError(f"won't overwrite {path}: it is not a snapshot", _DELETE_IT)


def save(snapshot: Snapshot, path: str) -> None:
    check_replaceable(path)  # The file may have appeared during a long window.
    data = msgspec.json.encode(snapshot) + b"\n"
    writing.write(path, gzip.compress(data, 6, mtime=0) if path.lower().endswith(".gz") else data)


def load(path: str, with_backlog: bool = False) -> Snapshot:
    if path != "-" and os.path.isdir(path):
        return folders.load(path, MAX_BYTES, with_backlog)
    try:
        text = outputs.documents_only(disk.read(path, MAX_BYTES, _SAVE_AGAIN, outputs.without_logs))
    except documents.MalformedError as error:
        raise errors.GpuTopError(f"{path} is damaged: {error}", _SAVE_AGAIN) from error
    return _decode(text, path, with_backlog)


def demo() -> Snapshot:
    snapshot = _decode(resources.files("kubectl_gpu_top").joinpath("data/demo.json").read_bytes(), "the demo snapshot")
    snapshot.sample_data = True
    return snapshot


def _decode(data: bytes, name: str, with_backlog: bool = False) -> Snapshot:
    if not data or data.isspace():
        raise errors.GpuTopError(f"{name} is empty", _SAVE_AGAIN)
    try:
        dump, saved = lenient_decode.at_any_depth(lambda text: _read_documents(text, name, with_backlog), data)
    except (msgspec.MsgspecError, documents.MalformedError, UnicodeError) as error:
        raise errors.GpuTopError(f"{name} is damaged, or not a snapshot: {error}", _SAVE_AGAIN) from error
    except RecursionError as error:
        raise errors.GpuTopError(f"{name} is damaged: it is nested too deeply", _SAVE_AGAIN) from error
    if len(saved) + dump.has_objects > 1:
        raise errors.GpuTopError(f"{name} has a snapshot and further documents", "Keep each in a file of its own.")
    if not saved and not dump.has_objects:
        raise errors.GpuTopError(f"{name} is not a snapshot, nor a dump of Kubernetes objects", _SAVE_AGAIN)
    return _checked(saved[0], name) if saved else dump.finish()


def _read_documents(data: bytes, name: str, with_backlog: bool) -> tuple[dumps.Dump, list[Snapshot]]:
    """Returns the Kubernetes objects in the text as one dump, and any snapshots beside it."""
    dump, saved = dumps.Dump(name, with_backlog), []
    for document in documents.split(data):
        if _is_snapshot(document, name):
            saved.append(lenient_decode.decode_whole(document, Snapshot))
        else:
            dump.add(document)
    return dump, saved


def _is_snapshot(document: documents.Json, name: str) -> bool:
    """Tells whether the document is a snapshot. Raises for our own output, and for a later format."""
    header = (
        lenient_decode.decode_whole(document, _Header) if lenient_decode.first_byte(document) == b"{" else _Header()
    )
    if header.schema:
        raise errors.GpuTopError(f"{name} is the output of -o json or yaml, not a snapshot", _SAVE_AGAIN)
    if header.format == FORMAT and (header.version or 0) > VERSION:
        reason = f"{name} has snapshot format {header.version}, and this client reads up to {VERSION}"
        raise errors.GpuTopError(reason, "Upgrade kubectl gpu-top.")
    return header.format == FORMAT


def _checked(snapshot: Snapshot, name: str) -> Snapshot:
    """Returns the snapshot, unless it contradicts itself in a way that its types can't catch."""
    if snapshot.taken_at.tzinfo is None:
        raise errors.GpuTopError(f"{name} is damaged: taken_at has no time zone", _SAVE_AGAIN)
    if unlisted := snapshot.probes.keys() - {node.metadata.name for node in snapshot.nodes}:
        raise errors.GpuTopError(
            f"{name} is damaged: it has a report of the unlisted node {min(unlisted)!r}", _SAVE_AGAIN
        )
    return snapshot
