"""How the lab fails: always with what was being done, and with what the program said."""

import shlex
import subprocess


class LabError(RuntimeError):
    """The lab could not do what was asked of it."""


def checked(result: subprocess.CompletedProcess[str]) -> subprocess.CompletedProcess[str]:
    """Like `check_returncode`, but the error shows the output, which is where the cause is."""
    if result.returncode:
        command = shlex.join(map(str, result.args))
        raise LabError(f"{command} exited with {result.returncode}:\n{result.stdout[-3000:]}{result.stderr[-3000:]}")
    return result


def output_of(*argv: object, **options) -> str:
    """Runs a program on this machine, outside the lab."""
    return checked(subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=False, **options)).stdout
