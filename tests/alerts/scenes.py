"""A cluster of one job, whose troubles come and go, and a way to run commands on it as time passes."""

import json
from datetime import timedelta

from gpu_probe import wire
from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.files import snapshots
from tests.core import build
from tests.core.training import IDLE, WORK, job, one_odd

URL = "http://hook.invalid/x"  # It is part of a stored state's keys. The test's receiver is its proxy.


def well():
    return job([WORK] * 8)


def stalled():
    return job(one_odd(IDLE))


def idle():
    return job([IDLE] * 8)


def hot(reason="sw_thermal", facts=None):
    facts = facts or well()
    facts.probes["node-0"].report.devices[0].health = wire.Health(throttle_reasons=[reason] if reason else [])
    return facts


def cool():
    return hot(None)


def unread(facts=None):
    facts = facts or well()
    facts.probes = dict.fromkeys(facts.probes, snapshot.Probe(problem=errors.Problem("timed out")))
    return facts


class Clock:
    """Runs a command on a snapshot of some minute, with one state."""

    def __init__(self, hook, folder, capsys):
        self.hook, self.capsys, self.path, self.state = hook, capsys, str(folder / "now.json"), folder / "state.json"

    def run(self, command, minute, facts, *flags, posts=True, keeps=True):
        facts.taken_at = build.NOW + timedelta(minutes=minute)
        snapshots.save(facts, self.path)
        self.hook.bodies.clear()
        flags += ("--webhook", URL) * posts + ("--state", str(self.state)) * keeps
        self.status = main.run([command, "--from", self.path, "-o", "json", *flags])
        self.said = self.capsys.readouterr()
        return json.loads(self.said.out)

    def told(self, command, minute, facts, *flags, **options):
        """Returns the titles that were posted, with + before what is new and - before what is resolved."""
        self.run(command, minute, facts, *flags, **options)
        signs = {"entries": "+", "resolved": "-"}
        return [sign + each["title"] for body in self.hook.bodies for key, sign in signs.items() for each in body[key]]

    def story(self, command, scenes, *flags, every=60):
        """Returns the signs of what each run posted."""
        runs = (self.told(command, every * number, scene(), *flags) for number, scene in enumerate(scenes))
        return ["".join(title[0] for title in titles) for titles in runs]
