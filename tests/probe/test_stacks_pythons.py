"""Stacks on every supported Python, against the interpreter's own account and py-spy's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_probe import wire
from gpu_probe.stacks import memory
from tests.lab import LabError, pythons
from tests.probe import test_stacks_fuzz
from tests.probe.python_ranks import places, read, running

pytestmark = pytest.mark.build
PY_SPY = Path(sys.executable).with_name("py-spy")
LAUNCHER = "int Py_BytesMain(int, char **); int main(int count, char **words) { return Py_BytesMain(count, words); }"


def fetched(version):
    try:
        return pythons.prefix(version)
    except LabError as error:
        pytest.skip(f"Python {version} can't be had from conda-forge: {error}")


@pytest.fixture(params=pythons.SUPPORTED)
def version(request):
    return request.param


@pytest.fixture(params=["static", "shared"])
def python(request, version, tmp_path):
    """The command of conda-forge's Python, which is static, or of a program that loads its libpython."""
    prefix, program = fetched(version), tmp_path / "trainer"
    if request.param == "static":
        shutil.copy(prefix / "bin/python", program)
    else:
        libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", f"-lpython{version}"]
        subprocess.run(["gcc", "-xc", "-", "-o", program, *libraries], input=LAUNCHER.encode(), check=True)
    return ["env", f"PYTHONHOME={prefix}", f"LD_LIBRARY_PATH={prefix}/lib", program]


def py_spy(pid):
    command = [PY_SPY, "dump", "--nonblocking", "--json", "--full-filenames", f"--pid={pid}"]
    threads = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    frames = max((thread["frames"] for thread in threads), key=len)
    return [(frame["filename"], frame["name"], frame["line"]) for frame in frames]


@pytest.mark.skipif(not PY_SPY.exists(), reason="py-spy is not installed")
def test_the_stacks_of_a_rank_and_its_loaders_are_py_spys(python, tmp_path):
    with running(tmp_path, "loaders", python, processes=3) as accounts:
        pid, loader, _ = accounts
        stacks = [places(stack) for stack in read([pid]) if stack.frames and stack.frames[0].function == "still"]
        assert stacks == [py_spy(pid), py_spy(loader)]


def test_generators_threads_and_wide_names_are_read_from_a_deleted_program(python, tmp_path):
    with running(tmp_path, "varied", python) as accounts:
        python[-1].unlink()
        assert {stack.pids[0]: places(stack) for stack in read(accounts)} == accounts


def test_a_stack_that_moves_is_told_from_one_that_does_not(version, tmp_path):
    python = [fetched(version) / "bin/python"]
    with (
        running(tmp_path, "polling", python) as polling,
        running(tmp_path, "counting", python) as counting,
        running(tmp_path, "busy", python) as busy,
    ):
        assert [stack.moving for stack in read([*polling, *counting, *busy], seconds=2.5)] == [False, True, True]


@pytest.mark.skipif(os.geteuid() != 0, reason="making namespaces needs root")
def test_a_process_in_other_mount_and_pid_namespaces_is_read(python, tmp_path):
    with running(tmp_path, "varied", ["unshare", "--mount", "--pid", "--fork", *python]) as accounts:
        assert {stack.pids[0]: places(stack) for stack in read(accounts)} == accounts


def test_tampered_memory_gives_a_bounded_stack_or_a_known_reason(version, tmp_path):
    with running(tmp_path, "varied", [fetched(version) / "bin/python"]) as accounts:
        found = test_stacks_fuzz.outcomes(*accounts, test_stacks_fuzz.EXAMPLES)
    assert {"frames", memory.GARBLED} <= found <= {"frames", *test_stacks_fuzz.REASONS}


@pytest.mark.parametrize(
    ("version", "reason"), [(pythons.TOO_OLD, memory.WRONG_VERSION), (pythons.FREE_THREADED, memory.FREE_THREADED)]
)
def test_another_python_is_unknown_with_the_reason(version, reason, tmp_path):
    with running(tmp_path, "still", [fetched(version) / "bin/python"]) as accounts:
        assert read(accounts) == [wire.Stack(list(accounts), reason=reason)]
