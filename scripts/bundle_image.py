"""Rewrites an image archive under the bundle's tag, and says what is in it."""

import hashlib
import io
import json
import posixpath
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import click
from packaging import metadata

from scripts import bundle_builders

# Builders record build arguments in the image's history. An index's URL names the site, and may hold a password.
_PIP_SETTING = re.compile(rf'({"|".join(bundle_builders.PIP_SETTINGS)})=(?:[^\s"\\]|\\.)+'.encode())
_LIBRARY = re.compile(r".*/(site|dist)-packages/[^/]+\.dist-info/METADATA")


@dataclass(frozen=True)
class Image:
    """What an image archive holds. `digest` is the image ID, which covers the settings and every layer."""

    name: str
    digest: str
    platform: str
    libraries: list[metadata.RawMetadata]


def repack(source: Path, destination: Path, name: str) -> Image:
    """Reads and writes the format of `docker save`, the one that containerd, Docker and skopeo all take."""
    try:
        with tarfile.open(source) as archive, tarfile.open(destination, "w") as copy:
            (entry,) = json.load(_member(archive, "manifest.json"))
            config = _PIP_SETTING.sub(rb"\1=", _member(archive, entry["Config"]).read())
            settings = json.loads(config)
            if "gpu_probe" not in (settings["config"].get("Entrypoint") or []):
                raise click.ClickException(f"{source} is not the probe image. Build the Dockerfile's `probe` target.")
            libraries: dict[str, metadata.RawMetadata] = {}
            layers = []
            for layer in entry["Layers"]:
                content = _member(archive, layer).read()
                _apply_layer(content, libraries)
                layers.append(_add(copy, f"{hashlib.sha256(content).hexdigest()}.tar", content))
            digest = hashlib.sha256(config).hexdigest()
            entry = {"Config": _add(copy, f"{digest}.json", config), "RepoTags": [name], "Layers": layers}
            _add(copy, "manifest.json", json.dumps([entry]).encode())
            platform = f"{settings['os']}/{settings['architecture']}"
    except (tarfile.TarError, EOFError, KeyError, TypeError, ValueError) as error:
        raise click.ClickException(
            f"{source} is not a complete archive of one image. Write one with `docker save`, `podman save` or "
            "`skopeo copy SOURCE docker-archive:FILE`."
        ) from error
    return Image(name, f"sha256:{digest}", platform, list(libraries.values()))


def _apply_layer(content: bytes, libraries: dict[str, metadata.RawMetadata]) -> None:
    """Updates `libraries` with what a layer adds and removes.

    Whiteouts hide only what lower layers hold: https://github.com/opencontainers/image-spec/blob/main/layer.md
    """
    added = {}
    with tarfile.open(fileobj=io.BytesIO(content)) as layer:
        for member in layer:
            path = posixpath.normpath(f"/{member.name}")
            directory, base = posixpath.split(path)
            if base.startswith(".wh."):
                hidden = directory if base == ".wh..wh..opq" else posixpath.join(directory, base.removeprefix(".wh."))
                for gone in [file for file in libraries if f"{file}/".startswith(hidden.rstrip("/") + "/")]:
                    del libraries[gone]
            elif _LIBRARY.fullmatch(path):
                added[path] = metadata.parse_email(_member(layer, member).read())[0]
    libraries.update(added)


def _member(archive: tarfile.TarFile, member: str | tarfile.TarInfo) -> IO[bytes]:
    if not (file := archive.extractfile(member)):
        raise KeyError(member)
    return file


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> str:
    if name not in archive.getnames():  # An image may have the same layer twice.
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return name
