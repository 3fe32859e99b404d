"""Collects the client's wheel and those of its dependencies, for this machine or another."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import click
from packaging import metadata, requirements, utils

from scripts import dist

CLIENT = "kubectl-gpu-top"
_PIP_SECONDS = 1800
_SYSTEMS = {
    "manylinux": ("linux", "Linux", "posix"),
    "musllinux": ("linux", "Linux", "posix"),
    "macosx": ("darwin", "Darwin", "posix"),
    "win": ("win32", "Windows", "nt"),
}
_PLATFORM = re.compile(rf"({'|'.join(_SYSTEMS)})(?:\d+|_(\d+)_(\d+))?_(\w+)")
_GLIBC_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Target:
    """Where the client will run. `markers` holds what differs from this machine."""

    python_version: str
    label: str
    pip_options: list[str]
    markers: dict[str, str]


def target(python_version: str | None, platform: str | None) -> Target:
    """Returns the target that --python-version and --platform describe. The default is this machine."""
    options = []
    markers: dict[str, str] = {}
    if python_version:
        if not re.fullmatch(r"3\.[1-9]\d", python_version):
            raise click.UsageError("--python-version must be 3.10 or later, written like 3.12.")
        options.append(f"--python-version={python_version}")
        markers |= {"python_version": python_version, "python_full_version": f"{python_version}.0"}
    if platform:
        if not (match := _PLATFORM.fullmatch(platform)):
            raise click.UsageError("--platform must be like manylinux_2_28_aarch64, macosx_14_0_arm64 or win_amd64.")
        system, _, minor, machine = match.groups()
        tags = _older_glibcs(int(minor), machine) if system == "manylinux" and minor else [platform]
        options += [f"--platform={tag}" for tag in tags]
        markers |= dict(zip(("sys_platform", "platform_system", "os_name"), _SYSTEMS[system], strict=True))
        markers["platform_machine"] = machine.upper() if system == "win" else machine
    label = platform or re.sub(r"[-.]", "_", sysconfig.get_platform())
    return Target(python_version or sysconfig.get_python_version(), label, options, markers)


def collect(directory: Path, where: Target) -> dict[str, metadata.RawMetadata]:
    """Fills the directory, and returns each wheel's metadata by file name.

    pip judges a dependency's markers by the Python that runs it, whatever `--python-version` and `--platform` say.
    So it is asked again with all that the target needs, until nothing is new.
    """
    with tempfile.TemporaryDirectory() as scratch:
        client = dist.wheel(Path(scratch))
        asked: set[str] = set()
        while True:
            shutil.rmtree(directory, ignore_errors=True)
            _download([str(client), *sorted(asked)], directory, where)
            wheels = {wheel.name: _metadata(wheel) for wheel in sorted(directory.glob("*.whl"))}
            if not (missing := lacking(list(wheels.values()), where) - asked):
                return wheels
            asked |= missing


def lacking(wheels: list[metadata.RawMetadata], where: Target) -> set[str]:
    """Returns the requirements that installing the client on the target would not find among the wheels."""
    by_name = {utils.canonicalize_name(wheel["name"]): wheel for wheel in wheels}
    missing, seen, pending = set(), set(), [requirements.Requirement(CLIENT)]
    while pending:
        needed = pending.pop()
        needed.marker = None
        if needed in seen:
            continue
        seen.add(needed)
        wheel = by_name.get(utils.canonicalize_name(needed.name))
        if not wheel or not needed.specifier.contains(wheel["version"], prereleases=True):
            missing.add(str(needed))
            continue
        environments = [where.markers | {"extra": extra} for extra in ("", *needed.extras)]
        for dependency in map(requirements.Requirement, wheel.get("requires_dist", [])):
            if not dependency.marker or any(map(dependency.marker.evaluate, environments)):
                pending.append(dependency)
    return missing


def _older_glibcs(minor: int, machine: str) -> list[str]:
    """Returns the tags of this glibc and all older ones, whose wheels also run. pip takes a tag literally."""
    names: list[str] = []
    for older in range(minor, 4, -1):
        names += filter(None, (f"manylinux_2_{older}", _GLIBC_ALIASES.get(older)))
    return [f"{name}_{machine}" for name in names]


def _metadata(wheel: Path) -> metadata.RawMetadata:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return metadata.parse_email(archive.read(name))[0]


def _download(wanted: list[str], directory: Path, where: Target) -> None:
    options = ["--quiet", "--only-binary=:all:", f"--dest={directory}", *where.pip_options]
    command = [sys.executable, "-m", "pip", "download", *options, *wanted]
    failure = f"can't get every wheel for Python {where.python_version} on {where.label}"
    try:
        subprocess.run(command, capture_output=True, text=True, timeout=_PIP_SECONDS, check=True)
    except subprocess.CalledProcessError as error:
        raise click.ClickException(f"{failure}:\n{(error.stdout + error.stderr)[-2000:].strip()}") from error
    except subprocess.TimeoutExpired as error:
        raise click.ClickException(f"{failure}: gave up after {_PIP_SECONDS} s") from error
