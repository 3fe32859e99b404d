"""Assertions on a finished command."""

import subprocess


def output(result: subprocess.CompletedProcess[str]) -> str:
    """The standard output of a run that succeeded."""
    assert result.returncode == 0, result.stderr
    return result.stdout


def error(result: subprocess.CompletedProcess[str], status: int = 1) -> str:
    """The message of a run that failed with one error, one remedy and no data."""
    lines = result.stderr.splitlines()
    assert (result.returncode, result.stdout or "", len(lines)) == (status, "", 2), result.stderr
    assert lines[0].startswith("error: ")
    return result.stderr
