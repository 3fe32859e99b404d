"""Runs the installed command as a user would, cut off from the real kubeconfig and settings. Says what did not run."""

import collections
import contextlib
import os
import signal
import subprocess
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from tests import fork_server

COMMAND = Path(sysconfig.get_path("scripts"), "kubectl-gpu_top")
GpuTop = Callable[..., subprocess.CompletedProcess[str]]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    """The reason for a skip says how to get what is missing."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = collections.Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    lines = [f"{count} skipped: {reason}" for reason, count in reasons.most_common()]
    if config.option.markexpr == "not (lab or build)":
        lines.append("left out: the lab's real cluster, release builds and the chart. Run `make test-lab`, as root")
    if lines:
        terminalreporter.section("not run")
        terminalreporter.line("\n".join(lines))


@pytest.fixture(scope="session", autouse=True)
def ordinary_signals() -> None:
    """What nohup or a shell's `&` has ignored or blocked would be so in the client, and in every process of the lab.

    A handler that does nothing protects this process as well, and is not inherited. SIGINT gets the client's own.
    """
    if not hasattr(signal, "pthread_sigmask"):
        return
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD, signal.SIGWINCH):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def _allowed_variables() -> dict[str, str]:
    """An allow-list, so that no KUBECONFIG, GPU_TOP_*, proxy or in-cluster variable gets through."""
    kept = {name: os.environ[name] for name in ("PATH", "TMPDIR", "LD_LIBRARY_PATH") if name in os.environ}
    return kept | {"LANG": "C.UTF-8"}


@pytest.fixture
def clean_environment(tmp_path: Path) -> dict[str, str]:
    home = tmp_path / "home"
    home.mkdir(exist_ok=True)
    return _allowed_variables() | {"HOME": str(home)}


@pytest.fixture(scope="session")
def forks(tmp_path_factory: pytest.TempPathFactory) -> Iterator[fork_server.Pool]:
    environment = _allowed_variables() | {"HOME": str(tmp_path_factory.mktemp("home"))}
    with contextlib.closing(fork_server.Pool(environment)) as pool:
        yield pool


@pytest.fixture
def gpu_top(clean_environment: dict[str, str], tmp_path: Path, forks: fork_server.Pool) -> GpuTop:
    """Runs the command in `tmp_path`, as a rule in a fork. `env` adds to the clean environment.

    `real_start` starts the installed executable. So does any other keyword, which goes to `subprocess.run`.
    """

    def run(
        *args: object,
        env: Mapping[str, object] | None = None,
        input: str = "",
        real_start: bool = False,
        **options: Any,
    ) -> subprocess.CompletedProcess[str]:
        command = [str(word) for word in (COMMAND, *args)]
        environment = clean_environment | {name: str(value) for name, value in (env or {}).items()}
        if not (real_start or options) and (result := forks.run(command, environment, tmp_path, input)):
            return result
        defaults = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        defaults["timeout"] = fork_server.TIMEOUT_SECONDS
        return subprocess.run(
            command, env=environment, input=input, encoding="utf-8", check=False, **defaults | options
        )

    return run
