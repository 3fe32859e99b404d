"""Guesses where the kubelet's directory is, cheapest guess first."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpu_probe import host
from gpu_probe.procs import cgroups

# Upstream's default, MicroK8s, k0s, and early k3s.
_USUAL = (
    "/var/lib/kubelet",
    "/var/snap/microk8s/common/var/lib/kubelet",
    "/var/lib/k0s/kubelet",
    "/var/lib/rancher/k3s/agent/kubelet",
)
_POD_VOLUME = re.compile(r"^\S+ \S+ \S+ \S+ (/\S+?)/pods/[0-9a-f-]{32,36}/volumes/", re.MULTILINE)
_ROOT_FLAG = re.compile(r"\0--root-dir[=\0]([^\0]+)")


def candidates(node: host.Host) -> Iterator[str]:
    yield from _USUAL
    # Pods' volumes are mounted below the root, also where the kubelet is part of another program (k3s, MicroK8s).
    mounts = host.read_text(node.proc / "1" / "mountinfo") or ""
    for root in dict.fromkeys(_POD_VOLUME.findall(mounts)):
        yield re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), root)
    for process in host.list_directory(node.proc):
        if process.name.isdecimal() and host.read_text(process / "comm") == "kubelet" and _on_host(process / "cgroup"):
            yield from _ROOT_FLAG.findall(host.read_text(process / "cmdline") or "")


def _on_host(cgroup: Path) -> bool:
    """Tells whether a process is outside every pod. Any tenant can name a process `kubelet`."""
    return cgroups.parse(host.read_text(cgroup) or "")[0] is None
