"""Reads a folder of JSON and YAML, such as a must-gather or a support bundle, as one dump."""

import os
import re
from collections.abc import Iterator
from typing import NoReturn

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import lenient_decode
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.files import disk, documents, dumps, outputs

MAX_ENTRIES = 500_000  # A must-gather has a few files and folders for each pod.
_NAME = re.compile(r"[^.].*\.(json|jsonl|yaml|yml)(\.gz)?", re.IGNORECASE)
_API_OBJECT = re.compile(rb"""apiVersion["']?\s*:""")
_REMEDY = f"Give a folder that holds one cluster's objects, or {dumps.HOW}"


def load(folder: str, limit_bytes: int, with_backlog: bool) -> Snapshot:
    dump = dumps.Dump(folder, with_backlog)
    text_bytes = built_bytes = 0
    for path, text in _texts(folder, limit_bytes):
        text_bytes += len(text)
        if _API_OBJECT.search(text):  # A bundle also has reports and settings of its own.
            built_bytes += _add(dump, path, text)
        if built_bytes > documents.most_expanded_bytes(text_bytes):
            raise errors.GpuTopError(f"the YAML aliases in {folder} expand to many times its size", _REMEDY)
    if not dump.has_objects:
        raise errors.GpuTopError(f"{folder} has no .json or .yaml file with Kubernetes objects", _REMEDY)
    return dump.finish()


def _add(dump: dumps.Dump, path: str, text: bytes) -> int:
    """Adds a file's documents to the dump, and returns their size."""

    def add_all(data: bytes) -> int:
        size = 0
        for document in documents.split(data):
            dump.add(document)
            size += len(document)
        return size

    try:
        return lenient_decode.at_any_depth(add_all, outputs.documents_only(text))
    except (msgspec.MsgspecError, documents.MalformedError, RecursionError) as error:
        raise errors.GpuTopError(f"{path} is damaged: {error}", "Copy it again, or move it away.") from error


def _texts(folder: str, limit_bytes: int) -> Iterator[tuple[str, bytes]]:
    """Yields each file's path and text. The limits of one file hold for all of them together."""
    too_large = disk.TooLargeError(folder, limit_bytes, _REMEDY)
    try:
        paths = sorted(_paths(folder))
        stored_bytes = sum(map(os.path.getsize, paths))
    except OSError as error:
        raise errors.GpuTopError(f"can't read {error.filename}: {error.strerror}", "Check its permissions.") from error
    if stored_bytes > limit_bytes:
        raise too_large
    text_bytes = 0
    for path in paths:
        try:
            text = disk.read(path, limit_bytes - text_bytes, "Copy it again, or move it away.")
        except disk.TooLargeError as error:
            raise too_large from error
        text_bytes += len(text)
        disk.check_ratio(folder, stored_bytes, text_bytes, _REMEDY)
        yield path, text


def _paths(folder: str) -> Iterator[str]:
    """Yields the JSON and YAML files below the folder. Links to folders are not followed, and pipes are left out."""
    entries = 0
    for parent, folders, names in os.walk(folder, onerror=_fail):
        entries += len(folders) + len(names)
        if entries > MAX_ENTRIES:
            raise errors.GpuTopError(f"{folder} has more than {MAX_ENTRIES:,} files, the most that are read", _REMEDY)
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in names if _NAME.fullmatch(name)))


def _fail(error: OSError) -> NoReturn:
    raise error
