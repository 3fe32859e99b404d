"""Real Python processes that stand still or move in known ways, and the probe's collector run on them."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from gpu_probe import host, options, wire
from gpu_probe.stacks import collector

# The first argument names what the main thread does. Each process prints its PID and the stack that it stays in.
SCRIPT = """\
import asyncio, json, os, queue, sys, threading, time, traceback

def announce():
    frames = [[f.filename, f.name, f.lineno] for f in reversed(traceback.extract_stack()[:-1])]
    os.write(1, json.dumps([int(os.readlink("/proc/self")), frames]).encode() + b"\\n")
    return 3600

def still():
    password = "hunter2"
    time.sleep(announce())

def recurse(depth):
    return recurse(depth - 1) if depth else still()

class Mod\u00e8le:
    def __init__(self, wait):
        if wait:
            list(self.\u8bad\u7ec3())

    def \u8bad\u7ec3(self):
        yield asyncio.run(self.\U00020000())

    async def \U00020000(self):
        for number in [
            0,
        ]:
            recurse(5)

def varied():
    for _ in range(3):
        threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()
    for number in range(100):  # By the last, the interpreter has specialised the call.
        Mod\u00e8le(number == 99)

def deep():
    recurse(500)

def counting():
    announce()
    for step in range(10**9): time.sleep(0.01)

def busy():
    announce()
    while True:
        json.loads(json.dumps([str(number) for number in range(3)]))

def loaders():
    for _ in range(2):
        if not os.fork():
            still()
    os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "3600")
    still()

def training():
    for _ in range(8):
        if not os.fork():
            break
    recurse(60)

def polling():
    library = "def wait(batches):\\n while True:\\n  deadline = [time.time()]; time.sleep(0.3)"
    exec(compile(library, "/env/site-packages/loader.py", "exec"), globals())
    announce()
    wait(queue.Queue())

globals()[sys.argv[1]]()
"""


@contextlib.contextmanager
def running(
    directory: Path, scenario: str, python: Sequence[object] = (sys.executable,), processes: int = 1
) -> Iterator[dict[int, list[tuple[str, str, int]]]]:
    """Yields each process's own account of its stack, by PID, with the first process first."""
    script = directory / "tr\u00e4in.py"
    script.write_text(SCRIPT, encoding="utf-8")
    command = [*map(str, python), str(script), scenario]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as child:
        try:
            assert child.stdout
            accounts = [json.loads(child.stdout.readline()) for _ in range(processes)]
            accounts.sort(key=lambda account: account[0] != child.pid)
            for pid, _ in accounts:
                (_wait_until_looping if scenario == "busy" else _wait_until_asleep)(psutil.Process(pid))
            yield {pid: [tuple(frame) for frame in frames] for pid, frames in accounts}
        finally:
            os.killpg(child.pid, signal.SIGKILL)


def _wait_until_asleep(process: psutil.Process) -> None:
    while process.status() != psutil.STATUS_SLEEPING:
        time.sleep(0.01)


def _wait_until_looping(process: psutil.Process) -> None:
    """Waits for some CPU time to pass, since the process announces itself before its loop begins."""
    enough = process.cpu_times().user + 0.05
    while process.cpu_times().user < enough:
        time.sleep(0.01)


def read(pids: Sequence[int], seconds: float = 0.0, proc: Path = Path("/proc")) -> list[wire.Stack]:
    """Returns the stacks at the end of a window."""
    reader, emitted = collector.Collector(host.Host(proc=proc), options.Options()), {}
    if seconds:
        reader.collect(emitted.__setitem__, (list(pids), seconds))
        time.sleep(seconds)
    reader.collect(emitted.__setitem__, (list(pids), 0.0))
    return emitted[wire.STACKS]


def places(stack: wire.Stack) -> list[tuple[str, str, int | None]]:
    return [(frame.file, frame.function, frame.line) for frame in stack.frames]
