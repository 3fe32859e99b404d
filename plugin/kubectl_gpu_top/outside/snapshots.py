"""Snapshot files."""

import gzip
from importlib import resources

import msgspec

from kubectl_gpu_top.core import errors, snapshot
from kubectl_gpu_top.outside import files

# Kubernetes supports 150,000 pods on 5,000 nodes. A snapshot of that takes about 0.3 GiB, and kubectl's dump up to 3.
MAX_BYTES = 4 << 30
_SAVE_AGAIN = "Give a file written by --save."


class _Header(msgspec.Struct):
    format: str | None = None
    version: int | None = None
    schema: str | None = None


def save(facts: snapshot.Snapshot, path: str) -> None:
    data = msgspec.json.encode(facts) + b"\n"
    files.write(path, gzip.compress(data, 6, mtime=0) if path.lower().endswith(".gz") else data)


def load(path: str) -> snapshot.Snapshot:
    return _decode(files.read(path, MAX_BYTES, _SAVE_AGAIN), path)


def demo() -> snapshot.Snapshot:
    facts = _decode(resources.files("kubectl_gpu_top").joinpath("data/demo.json").read_bytes(), "the demo snapshot")
    facts.sample_data = True
    return facts


def _decode(data: bytes, name: str) -> snapshot.Snapshot:
    if not data or data.isspace():
        raise errors.GpuTopError(f"{name} is empty", _SAVE_AGAIN)
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.schema:
            raise errors.GpuTopError(f"{name} is the output of -o json, not a snapshot", _SAVE_AGAIN)
        if header.format != snapshot.FORMAT:
            raise errors.GpuTopError(f"{name} is not a snapshot", _SAVE_AGAIN)
        if (header.version or 0) > snapshot.VERSION:
            reason = f"{name} has snapshot format {header.version}, and this client reads up to {snapshot.VERSION}"
            raise errors.GpuTopError(reason, "Upgrade kubectl gpu-top.")
        facts = msgspec.json.decode(data, type=snapshot.Snapshot)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise errors.GpuTopError(f"{name} is damaged, or not a snapshot: {error}", _SAVE_AGAIN) from error
    if strays := facts.probes.keys() - {node.metadata.name for node in facts.nodes}:
        raise errors.GpuTopError(
            f"{name} is damaged: it has a report of the unlisted node {min(strays)!r}", _SAVE_AGAIN
        )
    return facts
