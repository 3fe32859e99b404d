"""`jobs --local --stacks` on real Python processes, with the real probe and the simulated driver."""

import contextlib
import json
import os
import subprocess
import sys

from tests.sim import nvml

SCRIPT = """\
import os, threading

def load():
    print(flush=True); threading.Event().wait()

def step():
    print(flush=True); threading.Event().wait()

load() if os.environ["RANK"] == "2" else step()
"""


def start_rank(cleanup, script, number):
    environment = os.environ | {"RANK": str(number), "LOCAL_RANK": str(number), "WORLD_SIZE": "4"}
    rank = cleanup.enter_context(subprocess.Popen([sys.executable, script], env=environment, stdout=subprocess.PIPE))
    cleanup.callback(rank.kill)
    rank.stdout.readline()
    return rank.pid


def test_real_ranks_are_grouped_by_their_line(gpu_top, tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    cards = nvml.cards(4)
    with contextlib.ExitStack() as cleanup:
        for number, card in enumerate(cards):
            card.processes = [nvml.Process(start_rank(cleanup, script, number))]
        nvml.install(tmp_path, nvml.Driver(cards=cards, discover=False))
        roots = ("--driver-root", tmp_path, "--kubelet-root", tmp_path)
        window = ("--duration", "1s", "--interval", "0.5s", "--save", saved := tmp_path / "saved.json")
        result = gpu_top("jobs", "--local", "--stacks", "-o", "json", *roots, *window)
    [job] = json.loads(result.stdout)["jobs"]
    found = [(group["ranks"], group["place"]) for group in job["stacks"]]
    assert found == [([0, 1, 3], "train.py:7 wait"), ([2], "train.py:4 wait")]

    replay = gpu_top("jobs", job["name"], "--from", saved, "--stacks", "--redact", "-o", "json").stdout
    assert [group["ranks"] for group in json.loads(replay)["jobs"][0]["stacks"]] == [[0, 1, 3], [2]]
    assert "train.py" not in replay
