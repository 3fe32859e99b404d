"""`python -m scripts.generate` rewrites every file that derives from the source. A test fails if one is stale."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

from scripts import chart, reference, schemas

ROOT = Path(__file__).parents[1]
# A command in the README, and as many lines of its output as are there. Dots skip to the line after them.
_SAMPLE = re.compile(r"(?P<prompt>^\$ kubectl gpu-top(?P<arguments>.*)\n)(?P<shown>(?:(?!```|\$ |\n).*\n)*)", re.M)
_CUT = "...\n"


def files() -> dict[str, str]:
    """Returns the text of every generated file, by its path in the repository."""
    readme = _SAMPLE.sub(_sample, (ROOT / "README.md").read_text(encoding="utf-8"))
    return {
        "README.md": readme,
        "docs/commands.md": reference.page(),
        "manifests/gpu-top.yaml": _output("manifests", "--offline"),
        **schemas.files(),
        **chart.files(),
    }


def _sample(match: re.Match[str]) -> str:
    """Returns an example of the README with today's output, cut to the same lines."""
    lines, before = _on_a_terminal(*match["arguments"].split(), "--demo"), match["shown"].splitlines(keepends=True)
    if before[:1] == [_CUT]:
        lines = [_CUT, *lines[lines.index(before[1]) :]]
    return match["prompt"] + "".join(lines[: len(before)])


def _on_a_terminal(*arguments: str) -> list[str]:
    """Runs the client on a terminal of 120 columns, and returns the lines that it prints."""
    reader, terminal = os.openpty()
    command, environment = [sys.executable, "-m", "kubectl_gpu_top", *arguments], {"COLUMNS": "120", "NO_COLOR": "1"}
    lines = []
    with subprocess.Popen(command, env=environment, cwd=ROOT, stdout=terminal, stderr=subprocess.DEVNULL) as running:
        os.close(terminal)
        with open(reader, encoding="utf-8") as screen, contextlib.suppress(OSError):  # Linux ends it with an error.
            for line in screen:
                lines.append(line)
    if running.returncode:
        raise subprocess.CalledProcessError(running.returncode, command)
    return lines


def _output(*arguments: str) -> str:
    """Runs the client with no environment, so that nobody's GPU_TOP_* settings end up in the repository."""
    command = [sys.executable, "-m", "kubectl_gpu_top", *arguments]
    return subprocess.run(command, env={}, cwd=ROOT, capture_output=True, encoding="utf-8", check=True).stdout


if __name__ == "__main__":
    for name, content in files().items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(content, encoding="utf-8")
