"""Builds the Dockerfile's probe image with whichever builder this machine has."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click

BUILDERS = ("docker", "podman", "buildah")
PIP_SETTINGS = ("PIP_INDEX_URL", "PIP_TRUSTED_HOST")
_ANSWER_SECONDS = 30
_BUILD_SECONDS = 1800  # Enough to pull the base over a slow link, and to build under emulation.


def choose(wanted: str | None) -> str:
    """Returns the wanted builder, or else the first that works."""
    reasons = []
    for program in [wanted] if wanted else BUILDERS:
        if not (reason := _why_unusable(program)):
            return program
        reasons.append(f"  {program}: {reason}\n")
    raise click.ClickException(
        f"can't build the probe image:\n{''.join(reasons)}"
        "Set up a builder, or build elsewhere and pass the output of `docker save` as --image-archive."
    )


def build(program: str, project: Path, tag: str, archive: Path, base_image: str | None, platform: str | None) -> None:
    options = [f"--tag={tag}", "--target=probe"]
    # The builder takes their values from the environment, so a password in the URL stays off the command line.
    options += [f"--build-arg={name}" for name in PIP_SETTINGS if os.environ.get(name)]
    options += [f"--build-arg=BASE_IMAGE={base_image}"] if base_image else []
    options += [f"--platform={platform}"] if platform else []
    if program == "buildah":
        _run(program, "bud", *options, str(project))
        _run(program, "push", tag, f"docker-archive:{archive}:{tag}")
    else:
        _run(program, "build", *options, str(project))
        _run(program, "save", f"--output={archive}", tag)


def _why_unusable(program: str) -> str | None:
    """Says why a builder can't be used, if it can't. Docker's client is often installed without a daemon."""
    if not shutil.which(program):
        return "not installed"
    try:
        result = subprocess.run([program, "info"], capture_output=True, text=True, timeout=_ANSWER_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return f"no answer in {_ANSWER_SECONDS} s"
    return (result.stderr.strip().partition("\n")[0] or f"`{program} info` failed") if result.returncode else None


def _run(*command: str) -> None:
    try:
        subprocess.run(command, stdout=sys.stderr, timeout=_BUILD_SECONDS, check=True)
    except subprocess.SubprocessError as error:
        raise click.ClickException(
            f"`{command[0]} {command[1]}` did not succeed; its output is above. "
            "To build from mirrors, pass --base-image and set PIP_INDEX_URL."
        ) from error
