"""Looks at each window's jobs once, when a test first asks about one of them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.conftest import COMMAND
from tests.lab import unsupported_reason
from tests.lab.errors import output_of
from tests.pytorch import environment, harness, scenarios
from tests.sim import nvml

_TWO_HOURS = 7200
_WINDOW = "--duration=12s"  # A stall takes 10 s of readings, and on a loaded machine the first may be late.


@dataclass
class Look:
    """What one run of `jobs` said of one job: `live` as it printed it, and `later` as if the job were two hours old."""

    ranks: list[harness.Rank]
    live: dict
    later: dict


@pytest.fixture(scope="session")
def look_at(tmp_path_factory):
    if reason := unsupported_reason():
        pytest.skip(reason)
    if (python := environment.installed_python()) is None:
        pytest.skip("needs PyTorch in the lab's cache: run `make lab-pytorch`")

    def look(scenario, stacks=False):
        window = next(window for window in scenarios.WINDOWS if scenario in window)
        if window not in watched:
            watched[window] = one_at_a_time.submit(_watch, python, tmp_path_factory.mktemp("pytorch"), window)
        jobs, answers = watched[window].result()
        live, later = answers[stacks]
        name = _name_of(scenario, jobs[scenario.name], later)
        return Look(jobs[scenario.name], *(job for job in (*live, *later) if job["name"] == name))

    watched = {}  # A future also keeps a failure, so that a broken window is not run again for every test.
    with ThreadPoolExecutor(1) as one_at_a_time:
        yield look


def _watch(python: Path, directory: Path, window: tuple[harness.Scenario, ...]) -> tuple[dict, dict]:
    """Returns the ranks by scenario, and the answers of two runs at the same time, without and with stacks."""
    with harness.running(python, directory, window) as jobs, ThreadPoolExecutor() as pool:
        nvml.install(directory / "driver", harness.driver_for(window, jobs))
        runs = {stacks: pool.submit(_run_jobs, directory, stacks) for stacks in (False, True)}
        return jobs, {stacks: run.result() for stacks, run in runs.items()}


def _run_jobs(directory: Path, stacks: bool) -> tuple[list[dict], list[dict]]:
    """Returns the jobs of a live run, and those of its snapshot with older processes, which are past `starting`."""
    variables = {"PATH": os.environ["PATH"], "HOME": str(directory), "LD_LIBRARY_PATH": str(directory / "driver")}

    def jobs(*flags):
        command = [COMMAND, "jobs", "--output=json", *(["--stacks"] if stacks else []), *flags]
        return json.loads(output_of(*command, env=variables, timeout=200))["jobs"]

    def add_age(fields):
        is_process = "pid" in fields and "age_seconds" in fields
        return fields | {"age_seconds": fields["age_seconds"] + _TWO_HOURS} if is_process else fields

    saved = directory / ("stacks.json" if stacks else "plain.json")
    live = jobs("--local", _WINDOW, "--interval=3s", "--save", saved)
    saved.write_text(json.dumps(json.loads(saved.read_text(), object_hook=add_age)))
    return live, jobs("--from", saved)


def _name_of(scenario: harness.Scenario, ranks: list[harness.Rank], jobs: list[dict]) -> str:
    """Finds a job by its name or, since real launchers choose their own names, by a card that it blames."""
    cards = {rank.uuid for rank in ranks}
    found = [
        job
        for job in jobs
        if job["name"].startswith(scenario.name) or any(suspect["uuid"] in cards for suspect in job["suspects"])
    ]
    assert [job["gpus"] for job in found] == [harness.RANKS], [(job["name"], job["evidence"]) for job in jobs]
    return found[0]["name"]
