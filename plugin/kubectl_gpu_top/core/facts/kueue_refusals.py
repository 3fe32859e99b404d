"""Reads Kueue's message on why it has reserved no quota for a Workload. Most releases give the cause only in words."""

import re

from kubectl_gpu_top.core.facts import backlog, valid_names

_MAX_LENGTH = 8192
_OBSTACLES: dict[backlog.QueueObstacle, re.Pattern[str]] = {
    "missing-queue": re.compile(r"Queue \S{0,253} (doesn't exist|not found)"),
    "inactive-queue": re.compile(r"Queue \S{0,253} is (inactive|stopped)"),
    "namespace": re.compile(r"doesn't match ClusterQueue selector"),
    "uncovered-resource": re.compile(r"unavailable in ClusterQueue"),
    "invalid-request": re.compile(r"resources? validation failed|satisfy LimitRange"),
}
_POD_SET = "couldn't assign flavors to pod set"
_FLAVOR_IS_FULL = re.compile(r"(?:unused quota(?: in cohort)?|borrowing limit) for \S{1,317} in flavor ([\w.-]+)")
_FLAVOR_IS_TOO_SMALL = re.compile(r"insufficient quota for \S{1,317} in flavor ([\w.-]+)")
_FLAVOR_DOES_NOT_MATCH = re.compile(r"untolerated taint|doesn't match node affinity")
_TOPOLOGY_IS_FULL = re.compile(r"allows? to fit")
_MORE_NEEDED = re.compile(r"for ([\w.-]{1,253}/[\w.-]{1,63}) in flavor [\w.-]{1,253}, (\d{1,9}) more needed")


def lasting_obstacle(message: str) -> backlog.QueueObstacle | None:
    """Returns what would keep the Workload out even if all other work ended."""
    message = message[:_MAX_LENGTH]
    for obstacle, pattern in _OBSTACLES.items():
        if pattern.search(message):
            return obstacle
    return next(filter(None, map(_obstacle_in_every_flavor, message.split(_POD_SET))), None)


def _obstacle_in_every_flavor(about_pod_set: str) -> backlog.QueueObstacle | None:
    """Kueue lists what is wrong with each flavor, and one that is merely full may yet take the pods."""
    too_small = set(_FLAVOR_IS_TOO_SMALL.findall(about_pod_set))
    merely_full = set(_FLAVOR_IS_FULL.findall(about_pod_set)) - too_small
    if merely_full or _TOPOLOGY_IS_FULL.search(about_pod_set):
        return None
    if too_small:
        return "over-maximum"
    return "no-flavor" if _FLAVOR_DOES_NOT_MATCH.search(about_pod_set) else None


def shortfall(message: str) -> dict[str, int]:
    """Returns how much unused quota the Workload lacks of each extended resource, in the flavor that lacks least."""
    least: dict[str, int] = {}
    for resource, amount in _MORE_NEEDED.findall(message[:_MAX_LENGTH]):
        name = valid_names.resource(resource)
        least[name] = min(int(amount), least.get(name, int(amount)))
    return least
