"""Python stacks, read from real processes that the tests start."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from gpu_probe import wire
from gpu_probe.progress import stat
from gpu_probe.stacks import collector, interpreter, memory, watch
from kubectl_gpu_top.core.probe_runs import report_reader
from tests.probe.node import source
from tests.probe.python_ranks import places, read, running
from tests.sim import nvml


def test_the_main_threads_stack_is_the_one_that_the_interpreter_reports(tmp_path):
    with running(tmp_path, "varied") as accounts:
        [stack] = read(accounts)
    assert {stack.pids[0]: places(stack)} == accounts
    assert (stack.role, stack.moving, stack.reason) == ("main", None, None)
    assert [frame.is_library for frame in stack.frames] == ["asyncio" in frame.file for frame in stack.frames]


def test_a_deep_stack_keeps_both_ends(tmp_path):
    with running(tmp_path, "deep") as accounts:
        [stack] = read(accounts)
    [whole] = accounts.values()
    assert places(stack) == whole[: interpreter.INNER_FRAMES] + whole[-interpreter.OUTER_FRAMES :]


def test_equal_stacks_are_merged_and_a_child_that_is_not_python_is_left_out(tmp_path):
    with running(tmp_path, "loaders", processes=3) as first, running(tmp_path, "loaders", processes=3) as second:
        (pid, loader_pid, _), other = first, next(iter(second))
        main, loader = (stack for stack in read([pid, other]) if stack.frames[0].function == "still")
    assert (main.pids, main.role, places(main)) == ([pid, other], "main", first[pid])
    assert (loader.pids, loader.role, places(loader)) == ([pid, other], "loader", first[loader_pid])


def test_a_child_that_uses_a_gpu_is_no_loader(tmp_path):
    with running(tmp_path, "loaders", processes=3) as accounts:
        stacks = [stack for stack in read(accounts) if stack.frames and stack.frames[0].function == "still"]
    assert [(stack.role, len(stack.pids)) for stack in stacks] == [("main", 1), ("main", 2)]


def test_a_loop_on_one_line_moves_and_a_library_that_polls_does_not(tmp_path):
    with (
        running(tmp_path, "still") as still,
        running(tmp_path, "polling") as polling,
        running(tmp_path, "counting") as counting,
        running(tmp_path, "busy") as busy,
    ):
        stacks = read([*still, *polling, *counting, *busy], seconds=2.5)
    assert [stack.moving for stack in stacks] == [False, False, True, True]
    assert [stack.frames[-2].function for stack in stacks] == ["still", "polling", "counting", "busy"]


@pytest.mark.parametrize(
    ("library_places", "moving"),
    [("a" * 9, None), ("a" * 10, False), ("b" + "a" * 70 + "c" + "a" * 70, False), ("aaab" * 3, True)],
)
def test_a_stack_inside_a_library_moves_only_if_it_is_seen_elsewhere_again_and_again(library_places, moving):
    motion = watch.Motion()
    for place in library_places:
        motion.add(interpreter.Look([], ord(place), own_state=0))
    assert motion.moving is moving


def test_a_stopped_process_is_read_and_stays_stopped(tmp_path):
    with running(tmp_path, "still") as accounts:
        [pid] = accounts
        os.kill(pid, signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED)
        assert [places(stack) for stack in read([pid])] == [accounts[pid]]
        assert "State:\tT" in Path(f"/proc/{pid}/status").read_text()


def test_a_process_without_a_stack_has_the_reason(spawn):
    with subprocess.Popen(["true"]) as zombie:
        os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
        shell, absent = spawn("python3"), 1 << 23
        assert read([shell, zombie.pid, absent]) == [
            wire.Stack([shell], reason=memory.NOT_PYTHON),
            wire.Stack([zombie.pid, absent], reason=memory.ENDED),
        ]


def test_a_read_that_blocks_costs_only_its_own_process(tmp_path):
    proc = tmp_path / "proc"
    with running(tmp_path, "loaders", processes=3) as accounts, running(tmp_path, "still") as stuck:
        (pid, stuck_loader, loader), [stuck_rank] = accounts, stuck
        for blocked in (stuck_rank, stuck_loader):
            (proc / str(blocked)).mkdir(parents=True)
            shutil.copyfile(f"/proc/{blocked}/stat", proc / f"{blocked}/stat")
            os.mkfifo(proc / f"{blocked}/mem")
        for healthy in (pid, loader):
            (proc / str(healthy)).symlink_to(f"/proc/{healthy}")
        stacks = read([stuck_rank, pid], proc=proc)
        for blocked in (stuck_rank, stuck_loader):
            os.close(os.open(proc / f"{blocked}/mem", os.O_WRONLY))
    assert {(stack.pids[0], stack.role, stack.reason, bool(stack.frames)) for stack in stacks} == {
        (stuck_rank, "main", memory.BLOCKED, False),
        (pid, "main", None, True),
        (pid, "loader", memory.BLOCKED, False),
        (pid, "loader", None, True),
    }


def test_a_spent_budget_ends_the_reading(tmp_path):
    with running(tmp_path, "still") as accounts:
        [pid] = accounts
        identity = stat.read("/proc", pid).identity
        watched = watch.Watch(Path("/proc"), identity, memory.Budget(0), seconds=0, sampling_seconds=0)
        watched.finish()
        assert watched.result(pid, "main", time.monotonic() + 60).reason == memory.TOO_COSTLY


def test_a_process_that_took_over_a_pid_is_not_read(tmp_path):
    with running(tmp_path, "still") as accounts:
        [pid] = accounts
        watched = watch.Watch(Path("/proc"), (pid, 0), memory.Budget(1), seconds=0, sampling_seconds=0)
        watched.finish()
        assert watched.result(pid, "main", time.monotonic() + 60).reason == memory.ENDED


def test_a_huge_stack_takes_no_other_ranks_room_in_the_report():
    huge, usual = [wire.Frame("\U00020000" * 256, "f", 1)] * 128, [wire.Frame("train.py", "step", 1)]
    by_rank = [[wire.Stack([1], frames=huge), wire.Stack([1], "loader", usual)], [wire.Stack([2], frames=usual)]]
    assert collector.merge(by_rank, share_bytes=10_000) == [
        wire.Stack([1], reason=memory.TOO_LARGE),
        wire.Stack([1], "loader", usual),
        wire.Stack([2], frames=usual),
    ]


@pytest.mark.usefixtures("either_image")
def test_the_final_report_has_the_stacks_and_no_value_or_source(node, tmp_path):
    with running(tmp_path, "still") as accounts:
        node.install(nvml.Card(processes=[nvml.Process(*accounts)]))
        log = node.log("--stacks", "--duration=0.2", "--interval=0.1")
    *earlier, final = report_reader.Reader().feed(log)
    assert [text for text in (b"hunter2", b"password", b"time.sleep") if text in log] == []
    assert {stack.pids[0]: places(stack) for stack in final.stacks} == accounts
    assert (source(final, wire.STACKS).status, {report.stacks for report in earlier}) == ("ok", {None})


def test_no_stack_is_read_without_the_flag_or_outside_the_named_pods(node, tmp_path):
    with running(tmp_path, "still") as accounts:
        node.install(nvml.Card(processes=[nvml.Process(*accounts)]))
        plain, elsewhere = node.probe("--ranks"), node.probe("--stacks", f"--stacks-pod={'0' * 32}")
    assert (plain.stacks, elsewhere.stacks) == (None, [])
    assert wire.STACKS not in [status.name for status in plain.sources]
