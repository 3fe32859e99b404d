"""Fetches NVIDIA's real NVML library from Debian's non-free component. It stays in the cache and is never shipped."""

import tempfile
from pathlib import Path

from tests.lab import cache, tools
from tests.lab.errors import LabError, output_of

PACKAGE = "libnvidia-ml1"


def library_tree() -> Path:
    """The root below which the package is unpacked. Raises `LabError` where the package can't be had."""
    return cache.entry("nvidia-ml", _unpack, PACKAGE) / "root"


def _unpack(directory: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        apt = tools.private_apt(scratch)
        sources = scratch / "non-free.list"
        sources.write_text(_non_free_sources(apt))
        apt += [f"-oDir::Etc::SourceList={sources}", "-oDir::Etc::SourceParts=-"]
        output_of(*apt, "update")
        # Unlike `install`, this leaves out the dependencies, which include the kernel module.
        output_of(*apt, "download", PACKAGE, cwd=scratch)
        output_of("dpkg-deb", "--extract", *scratch.glob("*.deb"), directory / "root")


def _non_free_sources(apt: list[str]) -> str:
    """A source list with the non-free component of the Debian mirrors that this machine already uses."""
    output_of(*apt, "update")
    lines = output_of(*apt, "indextargets", "--format=deb $(REPO_URI) $(RELEASE) non-free", "Label: Debian")
    if not lines:
        raise LabError(f"{PACKAGE} comes from Debian, and apt has no Debian mirror here")
    return "".join(f"{line}\n" for line in sorted(set(lines.splitlines())))
