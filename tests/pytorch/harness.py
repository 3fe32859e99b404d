"""Starts real jobs, waits until each is where it was planted, and has `jobs --local` look at all of them at once."""

import contextlib
import json
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.lab import cache, tools, training
from tests.lab.errors import LabError
from tests.lab.waiting import wait_for
from tests.sim import nvml

RANKS, LOADERS = 4, 2
SCRIPT = Path(__file__).with_name("train.py")
_STARTUP_SECONDS = 600


@dataclass(frozen=True)
class Place:
    """A function of the script, or one of its marked lines. `within` is a function that is called from there."""

    name: str
    within: str | None = None

    def is_in(self, frames: list[dict]) -> bool:
        functions = [frame["function"] for frame in frames]
        own = [frame for frame in frames if Path(frame["file"]).name == SCRIPT.name]
        if (line := _marked_lines().get(self.name)) is None:
            return any(frame["function"] == self.name for frame in own)
        return bool(own) and own[0]["line"] == line and self.within in (None, *functions)


def _marked_lines() -> dict[str, int]:
    marks = (re.search(r"# place: (\w+)$", line) for line in SCRIPT.read_text().splitlines())
    return {mark[1]: number for number, mark in enumerate(marks, 1) if mark}


BACKWARD = Place("backward", within="_engine_run_backward")


@dataclass(frozen=True)
class Scenario:
    """One job. Its odd rank is at `place`, with its card in the state `card`, and the others are at `others`."""

    name: str  # It becomes the name of the job's processes, so it has at most 15 characters.
    plant: str
    odd_rank: int
    place: Place
    card: str = "idle"
    others: Place = BACKWARD
    other_cards: str = "spinning"
    launch: str = "fork"

    def place_of(self, rank: int) -> Place:
        return self.place if rank == self.odd_rank else self.others


@dataclass
class Rank:
    pid: int
    container_pid: int
    frames: list[dict]  # This is the interpreter's own account, innermost first.
    uuid: str | None = None


@contextlib.contextmanager
def running(python: Path, directory: Path, scenarios: Sequence[Scenario]) -> Iterator[dict[str, list[Rank]]]:
    """Yields the ranks of each scenario by its name, once all are in place."""
    for scenario in scenarios:
        (directory / scenario.name).mkdir()
    log = directory / "jobs.log"
    with _launched(python, directory, scenarios, log) as launcher:

        def arrived(scenario: Scenario) -> list[Rank] | None:
            if launcher.poll() is not None:
                raise LabError(f"a job has ended:\n{log.read_text()[-5000:]}")
            return _ranks_in_place(directory / scenario.name, scenario)

        jobs = {}
        for scenario in scenarios:
            what = f"the ranks of {scenario.name} to be in place (see {log})"
            jobs[scenario.name] = wait_for(lambda scenario=scenario: arrived(scenario), what, _STARTUP_SECONDS)
            _settle(directory / scenario.name, scenario, jobs[scenario.name])
        yield jobs


@contextlib.contextmanager
def _launched(python: Path, directory: Path, scenarios: Sequence[Scenario], log: Path) -> Iterator[subprocess.Popen]:
    """The jobs share a PID namespace, so all end with its first process, even those that are stopped."""
    contained = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child"]
    requests = [f"{directory / each.name}:{each.plant}:{each.launch}" for each in scenarios]
    environment = tools.fetch().environment | {
        "RANK": "0",
        "LOCAL_RANK": "0",
        "WORLD_SIZE": str(RANKS),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TMPDIR": str(directory),
        "DISK": str(cache.root()),  # A temporary directory may be in memory, where nothing is ever read from a disk.
    }
    command = [*contained, python, SCRIPT.with_name("launch.py"), *requests]
    with log.open("w") as output:
        launcher = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield launcher
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for first in psutil.Process(launcher.pid).children() if launcher.poll() is None else ():
                first.kill()
                launcher.wait()
        launcher.kill()
        launcher.wait()


def _ranks_in_place(directory: Path, scenario: Scenario) -> list[Rank] | None:
    reports = [directory / f"rank{number}.json" for number in range(RANKS)]
    if not all(map(Path.exists, reports)):
        return None
    if scenario.plant == "blocked_loader" and len(list(directory.glob("shard*.fifo"))) < LOADERS:
        return None
    ranks = [Rank(**json.loads(report.read_text())) for report in reports]
    return ranks if all(scenario.place_of(number).is_in(rank.frames) for number, rank in enumerate(ranks)) else None


def _settle(directory: Path, scenario: Scenario, ranks: list[Rank]) -> None:
    """Ends the ranks' reports, which would count as writing, and stops the rank that is to be stopped."""
    (directory / "arrived").touch()
    wait_for(lambda: not any(directory.glob("rank*.json")), f"the last reports of {scenario.name}")
    if scenario.plant == "pause":
        process = psutil.Process(ranks[scenario.odd_rank].pid)
        os.kill(process.pid, signal.SIGSTOP)
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED, "a rank to stop")


def driver_for(scenarios: Sequence[Scenario], jobs: dict[str, list[Rank]]) -> nvml.Driver:
    """Gives each rank a card that does what a real one would do meanwhile."""
    cards = nvml.cards(RANKS * len(scenarios))
    unused = iter(cards)
    for scenario in scenarios:
        for number, rank in enumerate(jobs[scenario.name]):
            card, state = next(unused), scenario.card if number == scenario.odd_rank else scenario.other_cards
            rank.uuid = card.uuid
            card.processes = [nvml.Process(rank.pid, memory_mib=64000, utilization=0 if state == "idle" else 100)]
            if state == "working":
                training.work(card)
            elif state == "spinning":
                training.spin(card)
                card.utilization, card.memory_used_mib = 100, 64000
    return nvml.Driver(cards=cards, discover=False)
