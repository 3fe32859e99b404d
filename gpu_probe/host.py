"""Reads the node's files, from wherever the probe runs."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_MAX_LINKS = 40  # This is the kernel's own limit.


@dataclass(frozen=True)
class Host:
    root: Path = Path("/")
    proc: Path = Path("/proc")  # With hostPID, the container's own /proc lists the node's processes.

    def path(self, path: str) -> Path:
        """Returns where a path of the node is found here.

        Links are followed one component at a time, because the kernel would resolve an absolute link against the
        container's root (Debian's alternatives, NixOS and MicroK8s all use them).
        """
        remaining = list(reversed(PurePosixPath("/", path).parts[1:]))
        done: list[str] = []
        links = 0
        while remaining:
            part = remaining.pop()
            if part == "..":
                del done[-1:]
                continue
            target = read_link(self.root.joinpath(*done, part)) if links < _MAX_LINKS else None
            if target is None:
                done.append(part)
                continue
            links += 1
            if target.startswith("/"):
                done = []
            remaining += reversed(PurePosixPath(target.lstrip("/")).parts)
        return self.root.joinpath(*done)


def read_link(path: Path) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def read_text(path: Path) -> str | None:
    """Returns a kernel file's content, or None. Such a file can exist and still refuse to be read."""
    try:
        return path.read_bytes().decode(errors="replace").strip("\0 \t\n")
    except OSError:
        return None


def list_directory(path: Path) -> list[Path]:
    try:
        return sorted(path.iterdir())
    except OSError:
        return []


def read_integer(path: Path) -> int | None:
    text = read_text(path) or ""
    return int(text) if text.removeprefix("-").isdecimal() else None


def link_name(path: Path) -> str | None:
    """Returns the last component of a link's target, which is how sysfs names a driver or a group."""
    return os.path.basename(read_link(path) or "") or None
