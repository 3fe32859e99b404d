"""What a parser accepts must not crash the commands that use it."""

import contextlib
import io

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.files import snapshots

COMMANDS = (
    *("top", "pods", "procs", "nodes", "waste", "jobs", "servers"),
    *("audit", "audit --inventory", "capacity", "why", "report"),
)
FLAGS = ("", "-o wide", "-o json", "-o csv", "-o prometheus", "-o html", "--redact")


def run_commands(facts, directory, random, count=4):
    """The snapshot must open again. A command may then refuse its flags, but may not raise."""
    path = str(directory / "snapshot.json")
    snapshots.save(facts, path)
    snapshots.load(path)
    commands = [*COMMANDS, *(f"describe node {node.metadata.name}" for node in facts.nodes[:1])]
    for command in random.sample(commands, count):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            main.run([*command.split(), *random.choice(FLAGS).split(), "--from", path])
