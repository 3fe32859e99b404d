"""Every command's JSON for two stored snapshots. After a deliberate change, set UPDATE_GOLDEN=1 and read the diff."""

import gzip
import json
import os
from pathlib import Path

import msgspec
import pytest

from kubectl_gpu_top.files import snapshots

HERE = Path(__file__).parent
DATA = HERE.parent / "data"
# Each was written by a release, and is never recorded again. The second has the same facts as that release's --demo.
SNAPSHOTS = {"first": DATA / "snapshot-v1.json", "demo": DATA / "snapshot-v1-with-backlog.json.gz"}
COMMANDS = [
    *("top", "pods", "procs", "nodes", "waste", "jobs", "why", "capacity", "audit"),
    *("pods --group-by namespace", "audit --checks --expect gpus=8", "describe node", "diff", "report"),
]


def one_entry_a_line(document):
    def lines(value):
        if isinstance(value, list) and value:
            return "[\n" + ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in value) + "\n]"
        return json.dumps(value, ensure_ascii=False)

    return "{\n" + ",\n".join(f'"{key}": {lines(value)}' for key, value in document.items()) + "\n}\n"


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("source", SNAPSHOTS)
def test_a_command_gives_its_stored_answer(gpu_top, source, command):
    path, words = SNAPSHOTS[source], command.split()
    if command == "describe node":
        words.append(snapshots.load(str(path)).nodes[0].metadata.name)
    files = [SNAPSHOTS["first"], path] if command == "diff" else ["--from", path]
    answer = json.loads(gpu_top(*words, *files, "-o", "json").stdout)
    golden = HERE / source / ("-".join(word.lstrip("-") for word in command.split()[:2]) + ".json")
    if os.environ.get("UPDATE_GOLDEN"):
        golden.parent.mkdir(exist_ok=True)
        golden.write_text(one_entry_a_line(answer), "utf-8")
    assert answer == json.loads(golden.read_text("utf-8"))


def lost(stored, kept, path=""):
    """The paths of the stored values that are missing or different after a round trip."""
    if isinstance(stored, dict) and isinstance(kept, dict):
        return [place for key, value in stored.items() for place in lost(value, kept.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(kept, list) and len(stored) == len(kept):
        return [place for pair in zip(stored, kept, strict=True) for place in lost(*pair, f"{path}[]")]
    return [] if stored == kept or not (stored or kept) else [path]


@pytest.mark.parametrize("path", SNAPSHOTS.values(), ids=SNAPSHOTS)
def test_a_stored_snapshot_opens_whole(path):
    stored = json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
    assert lost(stored, json.loads(msgspec.json.encode(snapshots.load(str(path), with_backlog=True)))) == []
