"""Packs an executable as a Krew archive, and writes one manifest for the archives of any number of platforms."""

import argparse
import hashlib
import platform
import re
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from scripts import frozen

PLUGIN = "gpu-top"
_LICENSE = Path(__file__).resolve().parents[1] / "LICENSE"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_ARCHIVE = re.compile(r"kubectl-gpu-top_(?P<version>v\d+\.\d+\.\d+)_(?P<os>[a-z]+)_(?P<arch>[a-z0-9]+)\.tar\.gz")
_DESCRIPTION = """\
Shows who holds each GPU in a cluster and who really uses it. A short-lived
probe reads each GPU node, so no agent is installed and nothing is left behind.
"""
_CAVEATS = """\
Probes are privileged Jobs. To see what they need, run: kubectl gpu-top doctor
To try it without a cluster, run: kubectl gpu-top --demo
"""


def pack(files: Sequence[Path], version: str, directory: Path) -> Path:
    architecture = _ARCHITECTURES.get(platform.machine(), platform.machine())
    archive = directory / f"kubectl-gpu-top_v{version}_{sys.platform}_{architecture}.tar.gz"
    with tarfile.open(archive, "w:gz", dereference=True) as writer:
        for file in (*files, _LICENSE):
            writer.add(file, file.name, filter=_without_owner)
    return archive


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def write_manifest(archives: Sequence[Path], url_base: str | None, homepage: str | None = None) -> Path:
    """Writes the manifest beside the first archive. Without `url_base`, it serves only `krew install --archive`."""
    platforms: dict[tuple[str, str], dict[str, Any]] = {}
    versions = set()
    for archive in sorted(archives):
        if not (name := _ARCHIVE.fullmatch(archive.name)):
            raise ValueError(f"{archive} is not named like kubectl-gpu-top_v1.2.3_linux_amd64.tar.gz")
        versions.add(name["version"])
        platforms[name["os"], name["arch"]] = {
            "selector": {"matchLabels": {"os": name["os"], "arch": name["arch"]}},
            "uri": f"{url_base.rstrip('/')}/{archive.name}" if url_base else archive.resolve().as_uri(),
            "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
            "bin": frozen.NAME,
        }
    if len(versions) != 1 or len(platforms) != len(archives):
        raise ValueError("a manifest takes archives of one version, and one for each platform")
    manifest = {
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": PLUGIN},
        "spec": {
            "version": versions.pop(),
            **({"homepage": homepage} if homepage else {}),
            "shortDescription": "Show who holds each GPU and who really uses it",
            "description": _DESCRIPTION,
            "caveats": _CAVEATS,
            "platforms": list(platforms.values()),
        },
    }
    path = archives[0].with_name(f"{PLUGIN}.yaml")
    path.write_text(yaml.safe_dump(manifest, sort_keys=False))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.krew", description="Writes one manifest for the archives.")
    parser.add_argument("archives", nargs="+", type=Path, metavar="ARCHIVE")
    parser.add_argument("--url-base", required=True, metavar="URL", help="where the archives will be served")
    parser.add_argument("--homepage", metavar="URL")
    arguments = parser.parse_args()
    try:
        print(write_manifest(arguments.archives, arguments.url_base, arguments.homepage))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
