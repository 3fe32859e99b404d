"""Starts the probe in a stock Python image: installs its libraries, then becomes `python3 -m gpu_probe`."""

import argparse
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

import gpu_probe
from gpu_probe import run, wire

# An air-gapped node drops packets without a word. These limits turn that into an error within seconds.
_PIP = "install --require-hashes --only-binary=:all: --no-deps --no-compile --no-cache-dir --quiet --no-input"
_PIP_LIMITS = "--timeout=4 --retries=1 --disable-pip-version-check --root-user-action=ignore"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--pip-index-url")
    own, rest = parser.parse_known_args(arguments)
    target = Path(tempfile.mkdtemp())
    if problem := _install(target, own.pip_index_url):
        run.write(wire.Report(gpu_probe.__version__, wire.Sample(time.time()), sources=[problem]))
        return
    search_path = os.pathsep.join([str(Path(gpu_probe.__file__).parent.parent), str(target)])
    os.execve(sys.executable, [sys.executable, "-m", "gpu_probe", *rest], {**os.environ, "PYTHONPATH": search_path})


def _install(target: Path, index_url: str | None) -> wire.Source | None:
    requirements = target / "requirements.txt"
    requirements.write_bytes(pkgutil.get_data("gpu_probe", "requirements.txt") or b"")
    command = [sys.executable, "-m", "pip", *_PIP.split(), *_PIP_LIMITS.split(), f"--target={target}"]
    if index_url:
        command.append(f"--index-url={index_url}")
        if (url := urllib.parse.urlsplit(index_url)).scheme == "http":  # the hashes vouch for the files
            command.append(f"--trusted-host={url.hostname}")
    result = subprocess.run([*command, "-r", str(requirements)], capture_output=True, text=True, check=False)
    return wire.Source("pip", "failed", _explain(result.stderr)) if result.returncode else None


def _explain(output: str) -> str:
    if re.search(r"SSL|CERTIFICATE", output):
        return "the package index's certificate is not trusted"
    if re.search(r"Retrying|connection|timed out", output, re.IGNORECASE):
        return "the package index can't be reached"
    errors = [line.removeprefix("ERROR: ") for line in output.splitlines() if line.startswith("ERROR")]
    return re.sub(r"//[^/@\s]+@", "//", errors[-1] if errors else output.strip())[-300:]


if __name__ == "__main__":
    main(sys.argv[1:])
