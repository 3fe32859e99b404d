"""What GPU processes and their descendants do, on real processes and on a /proc that the test writes."""

import os
import shutil
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest

from gpu_probe import wire
from gpu_probe.progress import stat, tracker

MEGA = 10**6
TICKS = os.sysconf("SC_CLK_TCK")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A second passes between samples, so a rate is the growth."""
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(tracker, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def follow(clock):
    def follow(proc):
        following = tracker.Tracker(proc)

        def sample(*pids):
            clock.now += 1
            return following.sample(stat.table(proc), list(pids))

        return sample

    return follow


class Proc:
    def __init__(self, root):
        self.root = root

    def put(self, pid, parent=1, *, start=5, read=0, ticks=0, major=0, reaped=(0, 0), states="S"):
        """`reaped` is ticks and page faults. Each process has 10 faults of its own."""
        for place, state in [("", states[0]), *((f"task/{pid + n}", each) for n, each in enumerate(states))]:
            fields = [
                state,
                parent,
                0,
                0,
                0,
                0,
                0,
                10,
                reaped[1],
                major,
                0,
                ticks,
                0,
                reaped[0],
                0,
                0,
                0,
                len(states),
                0,
            ]
            (directory := self.root / str(pid) / place).mkdir(parents=True, exist_ok=True)
            (directory / "stat").write_text(f"{pid} (a) R (b) {' '.join(map(str, fields))} {start} 0 0\n")
        (self.root / f"{pid}/io").write_text(f"rchar: {read}\nwchar: 0\nsyscr: 0\nread_bytes: 0\nwrite_bytes: 0\n")

    def end(self, pid):
        shutil.rmtree(self.root / str(pid))


@pytest.fixture
def proc(tmp_path):
    return Proc(tmp_path)


def test_real_children_are_counted_once_whenever_they_come_and_go(follow):
    script = "import os, sys\nfor line in sys.stdin: exec(line); print(flush=True)"
    write = f"os.write(os.open(os.devnull, os.O_WRONLY), bytes({MEGA}))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-Sc", script], **pipes) as parent:
        sample = follow(Path("/proc"))

        def after(line):
            parent.stdin.write(line.encode() + b"\n")
            parent.stdout.readline()
            return sample(parent.pid)[parent.pid]

        def megabytes(line):
            return round(after(line).written_bytes_per_second / MEGA, 2)

        assert after("import time; (go, ask), (done, tell) = os.pipe(), os.pipe()").cpu_percent is None
        assert megabytes(f"os.fork() or ({write}, os._exit(0)); os.wait()") == 1
        staying = f"os.close(ask), {write}, os.write(tell, b'.'), os.read(go, 1), {write}, os._exit(0)"
        assert megabytes(f"os.fork() or ({staying}); os.read(done, 1)") == 1
        assert megabytes("pass") == 0
        assert megabytes(f"os.close(ask); os.wait(); {write}") == 2
        assert megabytes("pass") == 0
        burnt = after("os.fork() or (any(time.process_time() > 0.1 for _ in iter(int, 1)), os._exit(0)); os.wait()")
        assert burnt.children_cpu_percent >= 8 > burnt.cpu_percent


def test_a_real_process_is_seen_stopped_and_dead(follow):
    sample = follow(Path("/proc"))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        states = []
        for number, change in ((signal.SIGSTOP, os.WSTOPPED), (signal.SIGKILL, os.WEXITED)):
            os.kill(child.pid, number)
            os.waitid(os.P_PID, child.pid, change | os.WNOWAIT)
            states.append(sample(child.pid)[child.pid].state)
    assert states == ["stopped", "dead"]


@pytest.mark.parametrize(
    ("threads", "state"),
    [
        ("SS", "sleeping"),
        ("SR", "running"),
        ("RSD", "blocked"),
        ("TD", "stopped"),
        ("tR", "running"),
        ("ZR", "running"),
    ],
)
def test_the_state_is_that_of_all_threads(proc, follow, threads, state):
    proc.put(10, states=threads)
    assert follow(proc.root)(10) == {10: wire.Progress(state)}


def test_a_child_with_a_gpu_counts_for_itself_even_once_it_is_reaped(proc, follow):
    sample = follow(proc.root)
    proc.put(10), proc.put(20, 10), proc.put(30, 20)
    sample(10, 20)
    proc.put(20, 10, read=7, ticks=TICKS), proc.put(30, 20, read=100, ticks=2 * TICKS)
    idle = wire.Progress("sleeping", 0, 0, 0, 0, 0)
    assert sample(10, 20) == {10: idle, 20: wire.Progress("sleeping", 107, 0, 100, 200, 200)}
    proc.end(20), proc.end(30), proc.put(10, read=107, reaped=(3 * TICKS, 20))
    assert sample(10) == {10: idle}


def test_a_major_fault_is_a_page_read_where_the_file_system_counts_nothing(proc, follow):
    sample = follow(proc.root)
    proc.put(10, major=5)
    sample(10)
    proc.put(10, major=105)
    assert sample(10)[10].read_bytes_per_second == 100 * os.sysconf("SC_PAGE_SIZE")


def test_a_child_that_nobody_waits_for_takes_nothing_from_its_parent(proc, follow):
    sample = follow(proc.root)
    proc.put(10), proc.put(20, 10, read=50), proc.put(30, 20, read=50)
    sample(10)
    proc.end(20), proc.put(10, read=80), proc.put(30, 1, read=53)
    assert sample(10)[10].read_bytes_per_second == 83


def test_a_child_that_is_reaped_during_a_sample_is_not_counted_twice(proc, follow):
    sample = follow(proc.root)
    proc.put(10), proc.put(20, 10, read=500)
    sample(10)
    proc.end(20)
    assert sample(10)[10].read_bytes_per_second == 0
    proc.put(10, read=504, reaped=(0, 10))
    assert sample(10)[10].read_bytes_per_second == 4


def test_a_pid_that_is_used_again_is_another_process(proc, follow):
    sample = follow(proc.root)
    proc.put(10, read=900), proc.put(40), proc.put(50, 40, read=900)
    sample(10, 40)
    proc.put(10, start=6, read=1000), proc.put(50, 40, start=6, read=3)
    found = sample(10, 40)
    assert (found[10], found[40].read_bytes_per_second) == (wire.Progress("sleeping"), 3)


def test_what_is_unreadable_or_too_much_is_unknown(proc, follow, monkeypatch):
    monkeypatch.setattr(tracker, "_MAX_TREE", 2)
    sample = follow(proc.root)
    proc.put(10), proc.put(11, 10), proc.put(20), proc.put(21, 20), proc.put(22, 20)
    (proc.root / "11/io").unlink()
    sample(10, 20)
    assert sample(10, 20) == {
        10: wire.Progress("sleeping", None, None, 0, 0, 0),
        20: wire.Progress("sleeping", cpu_percent=0),
    }
