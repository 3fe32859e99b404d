"""Finds the pod and the container in /proc/PID/cgroup.

Paths differ by runtime, cgroup driver and the reader's own namespace, and even `kubepods` may be missing. What they all
have is `pod<UID>`, and the container's ID somewhere after it.
"""

import re

# systemd writes the UID with underscores. A static pod has its 32-digit config hash in the UID's place.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?![0-9a-f])")
_CONTAINER = re.compile(r"(?<![0-9a-f])(?<!conmon-)[0-9a-f]{64}(?![0-9a-f])")


def parse(text: str) -> tuple[str | None, str | None]:
    """Returns the pod's UID and the container's ID.

    The first pod in a path is the node's own. A workload can make cgroups below its container's and name them as it
    likes, so what follows proves nothing.
    """
    pod_uid = None
    for line in text.splitlines():
        if pod := _POD.search(line):
            pod_uid = pod[1].replace("_", "-")
            if container := _CONTAINER.search(line, pod.end()):
                return pod_uid, container[0]
    return pod_uid, None
