"""Mapped files, network traffic, CPU limits, logs and containers' PIDs, on real processes where that can be done."""

import contextlib
import os
import subprocess
import sys
import types
from pathlib import Path
from subprocess import PIPE

import pytest

from gpu_probe import host, options, window, wire
from gpu_probe.progress import collector, logs, stat, surroundings, tracker
from kubectl_gpu_top.core.answers.jobs import activity

MEGA = 10**6
CONTAINER = "c" * 64
POD = "pod11111111-2222-3333-4444-555555555555"
OWN_NETWORK = ("unshare", "--user", "--map-root-user", "--net")
CONNECT = (
    "import fcntl, socket, struct; server = socket.socket(); "
    "fcntl.ioctl(server, 0x8914, struct.pack('16sH22x', b'lo', 1)); "  # SIOCSIFFLAGS brings the loopback up.
    "server.bind(('127.0.0.1', 0)); server.listen(); "
    "near = socket.create_connection(server.getsockname()); far, _ = server.accept()"
)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A second passes between samples, so a rate is the growth."""
    clock = types.SimpleNamespace(now=0.0)
    for module in (tracker, surroundings):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def start(clock):
    """Starts a Python process, and returns a function that has it run a line and then takes its progress."""
    with contextlib.ExitStack() as stack:

        def start(*prefix):
            if prefix and subprocess.run([*prefix, "true"], check=False).returncode:
                pytest.skip("this user can't make namespaces")
            command = [
                *prefix,
                sys.executable,
                "-Sc",
                "import sys\nfor line in sys.stdin: exec(line); print(flush=True)",
            ]
            child = stack.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0))
            reader = collector.Collector(host.Host(), options.Options(duration=15))

            def after(line):
                child.stdin.write(line.encode() + b"\n")
                assert child.stdout.readline()
                clock.now += 1
                reader.collect((facts := {}).__setitem__, [child.pid])
                return facts["progress"][child.pid]

            return after

        yield start


def kinds(progress):
    reading = wire.Reading("gpu", processes=[wire.Process(1, progress=progress)])
    return activity.host_activity([1], [(1, reading)]).progress


def test_a_real_process_writes_and_reads_through_a_mapped_file(start, tmp_path):
    if subprocess.check_output(["stat", "-fc%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("the temporary directory has no storage behind it")
    after = start()
    after(f"import mmap, os; file = open({str(tmp_path / 'weights')!r}, 'w+b'); file.truncate({8 * MEGA})")
    writing = after(f"m = mmap.mmap(file.fileno(), 0); m[:] = b'x' * {8 * MEGA}; m.flush(); m.close()")
    assert kinds(after("os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)")) == []
    reading = after("mmap.mmap(file.fileno(), 0).find(b'y')")
    assert min(writing.written_bytes_per_second, reading.read_bytes_per_second) >= 8 * MEGA
    assert kinds(reading) == ["reading"]


@pytest.mark.parametrize(
    ("size", "count", "expected"),
    [(20_000, 200, ["transferring"]), (100, 10_000, []), (20_000, 15, [])],
    ids=["an upload", "the heartbeats of thousands of ranks", "a scrape of metrics"],
)
def test_only_bulk_traffic_in_a_real_network_namespace_is_progress(start, size, count, expected):
    after = start(*OWN_NETWORK)
    assert after(CONNECT).network_bytes_per_second is None
    progress = after(f"for _ in range({count}): near.sendall(bytes({size})); far.recv({size}, socket.MSG_WAITALL)")
    assert progress.network_bytes_per_second >= size * count
    assert kinds(progress) == expected


def test_the_nodes_own_network_says_nothing_of_a_process(tmp_path, clock):
    (tmp_path / "7").symlink_to("1")
    for pid in (1, 8):
        put(tmp_path / f"{pid}/net/dev", "head\nhead\neth0:" + " 5" * 16)
    watcher = surroundings.Watcher(host.Host(tmp_path, tmp_path))
    for clock.now in (1, 2):
        watcher.add_to(found := {7: wire.Progress(), 8: wire.Progress()})
    assert [progress.network_bytes_per_second for progress in found.values()] == [None, 0]


def test_one_burst_of_traffic_does_not_stand_for_folded_samples():
    processes = [wire.Process(1, progress=wire.Progress(network_bytes_per_second=rate)) for rate in (0, 0, 0, 2e6)]
    folded = window.fold([wire.Sample(0, 3, [wire.Reading("gpu", processes=[each])]) for each in processes])
    assert kinds(folded.readings[0].processes[0].progress) == []


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("limited", ["kubepods/pod/main", "kubepods/pod"])
@pytest.mark.parametrize(
    ("membership", "mount"),
    [
        ("3:cpuset:/\n2:cpu,cpuacct:/kubepods/pod/main\n0::/", "cpu"),
        ("0::/kubepods/pod/main", ""),
        ("0::/../../../pod/main", ""),
    ],
)
def test_throttling_is_read_at_the_level_that_has_the_limit(tmp_path, membership, mount, limited):
    put(tmp_path / "proc/7/cgroup", membership)
    root, watcher = tmp_path / "sys/fs/cgroup" / mount, surroundings.Watcher(host.Host(tmp_path, tmp_path / "proc"))
    put(root / "kubepods/pod/main/cpu.stat", "nr_periods 0\nnr_throttled 0\n")
    found = []
    for periods, throttled in ((1000, 10), (1050, 50), (3, 0)):
        put(root / limited / "cpu.stat", f"usage_usec 5\nnr_periods {periods}\nnr_throttled {throttled}\n")
        watcher.add_to({7: (progress := wire.Progress())})
        found.append(progress.throttled_percent)
    assert found[:2] == [None, 80]
    assert not found[2]


def test_a_real_process_that_logs_to_a_file_is_silent_since_its_time(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_SECONDS", 60)
    with (
        open(tmp_path / "log", "w") as log,
        subprocess.Popen(["cat"], stdin=PIPE, stdout=log, stderr=log) as to_file,
        subprocess.Popen(["cat"], stdin=PIPE, stdout=log, stderr=PIPE) as to_pipe,
    ):
        os.utime(log.name, (0, os.stat(log.name).st_mtime - 7200))
        silences = logs.Reader(host.Host(tmp_path)).sample([to_file.pid, to_pipe.pid])
    assert silences == {to_file.pid: pytest.approx(7200, abs=600)}


def test_a_containers_log_counts_and_its_sidecars_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_SECONDS", 60)
    put(tmp_path / "proc/7/cgroup", f"0::/kubepods/{POD}/{CONTAINER}")
    for directory in ("proc/7/fd", "var/log/containers"):
        (tmp_path / directory).mkdir(parents=True)
    for number in (1, 2):
        os.mkfifo(tmp_path / f"proc/7/fd/{number}")
    for name, identity, age in (("main", CONTAINER, 7200), ("proxy", "d" * 64, 0)):
        put(log := tmp_path / f"var/log/pods/ml_train_uid/{name}/0.log", "step 1")
        os.utime(log, (0, log.stat().st_mtime - age))
        (tmp_path / f"var/log/containers/train_ml_{name}-{identity}.log").symlink_to(f"/{log.relative_to(tmp_path)}")
    assert logs.Reader(host.Host(tmp_path, tmp_path / "proc")).sample([7, 8]) == {7: pytest.approx(7200, abs=600)}


@pytest.mark.parametrize(
    ("pids", "cgroup", "expected"),
    [("191\t11", "/", 11), ("191\t11\t1", "/", 11), ("191", f"/{POD}/{CONTAINER}", 191), ("191", "/user.slice", None)],
)
def test_the_containers_pid_is_the_one_that_exec_would_see(tmp_path, pids, cgroup, expected):
    put(tmp_path / "191/status", f"Name:\tpython3\nNSpid:\t{pids}\nNSpgid:\t1\t2\n")
    put(tmp_path / "191/cgroup", f"0::{cgroup}")
    assert stat.container_pid(tmp_path, 191) == expected


def test_a_real_process_has_the_pid_that_it_sees_itself():
    command = [*OWN_NETWORK, "--pid", "--fork", "sh", "-c", "read pid rest </proc/self/stat; echo $pid $$; read line"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as child:
        if not (pids := child.stdout.readline().split()):
            pytest.skip("this user can't make namespaces")
        assert stat.container_pid(Path("/proc"), int(pids[0])) == int(pids[1]) == 1
