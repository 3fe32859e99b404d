"""Recorded replies of inference servers give the values that were read from them by hand."""

import pytest

from kubectl_gpu_top.core.facts import server_metrics
from tests.captures import recordings

pytestmark = recordings.needed
FOLDER = recordings.ROOT / "servers"
COLUMNS = ("running", "waiting", "kv_cache_fraction", "generated_tokens", "prompt_tokens", "finished_requests")


def read(name):
    engine = name.split("/")[0].split("-")[0]
    return server_metrics.parse(engine, (FOLDER / name).read_bytes(), 0)


def right_values():
    table = (FOLDER / "SOURCES.md").read_text().partition("## Right values")[2]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if ".txt |" in line]
    return {name: [None if cell == "none" else float(cell) for cell in cells] for name, *cells in rows}


def test_every_recording_gives_its_right_values():
    expected = right_values()
    files = [path for path in FOLDER.rglob("*.txt") if path.parent.name != "licenses"]
    assert files
    assert {str(path.relative_to(FOLDER)) for path in files} == set(expected)
    for name, values in expected.items():
        reading = read(name)
        assert [getattr(reading, column) for column in COLUMNS] == pytest.approx(values, abs=1e-7), name


def test_llama_cpps_steps_move_while_its_tokens_stand_still():
    names = ("2-idle", "3-idle-again", "4-busy", "5-queued")
    idle, idle_again, busy, queued = (read(f"llama.cpp/{name}.txt") for name in names)
    assert idle.steps == idle_again.steps < busy.steps < queued.steps
    assert idle.generated_tokens == queued.generated_tokens


def test_models_are_named():
    assert read("vllm-v1-idle.txt").models == ["Qwen/Qwen3.6-35B-A3B"]
    assert "densenet_onnx" in read("triton-no-llm.txt").models
