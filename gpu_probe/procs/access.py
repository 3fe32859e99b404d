"""Reads whether each container's cgroup still lets it open the NVIDIA device files that it was given.

A reload of systemd can take that right away: https://github.com/NVIDIA/nvidia-container-toolkit/issues/48
No device is opened and no cgroup is entered. Only cgroup v1 lists its rules; v2 keeps them in a BPF program.
"""

import contextlib
import itertools
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpu_probe import host, wire
from gpu_probe.procs import cgroups

_NVIDIA_MAJOR = 195
_DEVICE_FILE = re.compile(r"nvidia(\d+|ctl)")
_RULE = re.compile(r"^[ac] (\*|\d+):(\*|\d+) rw", re.MULTILINE)
_DEVICE_DIRECTORIES = ("/dev", "/run/nvidia/driver/dev")  # A driver container may make the files only in its own tree.
_MAX_DEPTH = 12
_MAX_CGROUPS = 10_000
_MAX_FILES = 2048


class _File(NamedTuple):
    """A device file. One that is mounted into a container is equal to the node's."""

    minor: int
    filesystem: int
    inode: int


def read(node: host.Host) -> wire.Access:
    version_1 = node.path("/sys/fs/cgroup/devices")
    access = wire.Access(lists_rules=os.path.exists(version_1 / "devices.list"))
    own_files = {file for directory in _DEVICE_DIRECTORIES for file in _files_in(node.path(directory))}
    minors = {file.minor for file in own_files}
    for cgroup, pod_uid, container_id in _containers(version_1 if access.lists_rules else node.path("/sys/fs/cgroup")):
        access.under_systemd |= cgroup.name.endswith(".scope")
        if given := _files_given(node, cgroup):
            minors |= {file.minor for file in given}
            denied = _denied(given, own_files, host.read_text(cgroup / "devices.list"))
            access.containers.append(wire.ContainerAccess(pod_uid, container_id, denied))
    links = node.path("/dev/char")
    access.unlinked_minors = sorted(minor for minor in minors if not host.read_link(links / f"{_NVIDIA_MAJOR}:{minor}"))
    return access


def _containers(root: Path) -> Iterator[tuple[Path, str, str]]:
    """Yields each container's cgroup, with its pod's UID and its own ID. What a workload made below is not entered."""
    for directory, children, _ in itertools.islice(os.walk(root), _MAX_CGROUPS):
        path = directory.removeprefix(str(root))
        pod_uid, container_id = cgroups.parse(path)
        if pod_uid and container_id:
            yield Path(directory), pod_uid, container_id
        if container_id or path.count("/") >= _MAX_DEPTH:
            children.clear()


def _files_given(node: host.Host, cgroup: Path) -> set[_File]:
    """Returns the NVIDIA files in a container's /dev. crun keeps its processes one level down."""
    pids = host.read_text(cgroup / "cgroup.procs") or host.read_text(cgroup / "container/cgroup.procs")
    return _files_in(node.proc / pids.partition("\n")[0] / "root/dev") if pids else set()


def _files_in(directory: Path) -> set[_File]:
    """Returns a directory's NVIDIA files. A tenant can make files, so names prove nothing."""
    files = set()
    with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        opened.callback(os.close, descriptor)
        for entry in itertools.islice(opened.enter_context(os.scandir(descriptor)), _MAX_FILES):
            if _DEVICE_FILE.fullmatch(entry.name):
                file = entry.stat(follow_symlinks=False)
                is_nvidia = stat.S_ISCHR(file.st_mode) and os.major(file.st_rdev) == _NVIDIA_MAJOR
                if is_nvidia and os.minor(file.st_rdev) <= wire.CONTROL_MINOR:
                    files.add(_File(os.minor(file.st_rdev), file.st_dev, file.st_ino))
    return files


def _denied(given: set[_File], own_files: set[_File], rules: str | None) -> list[int] | None:
    """Returns the minor numbers that no rule of a `devices.list` opens for reading and writing.

    A tenant can decline its card and make a file that no rule opens, but it can't mount the node's own.
    So only those prove a loss, and a denial of any other is unknown.
    """
    if rules is None:
        return None
    allowed = {minor for major, minor in _RULE.findall(rules) if major in ("*", str(_NVIDIA_MAJOR))}
    denied = {file for file in given if allowed.isdisjoint(("*", str(file.minor)))}
    proven = sorted({file.minor for file in denied & own_files})
    return None if denied and not proven else proven
