"""Credits a device's load to its holders. A process counts for at most one of them."""

from collections.abc import Iterable
from typing import TypeVar

from kubectl_gpu_top.core.attribution import model

N = TypeVar("N", int, float)

_BUSY_PERCENT = 5
_UNEXPLAINED_PERCENT = 25  # A smaller gap comes from the two readings being of slightly different moments.
# A device may show this much in use with no process on it, for page tables and its slices' bookkeeping.
BASELINE_BYTES = 512 << 20


def credit(gpu: model.Gpu, memory_is_own: bool) -> None:
    """Fills in each grant's figures. `memory_is_own` is false for compute instances that share their memory."""
    if not gpu.grants:
        return
    gpu.sole_user = len(gpu.grants) == 1 and memory_is_own and not _has_other_user(gpu, gpu.grants[0])
    has_unexplained_load = not gpu.sole_user and _unexplained_percent(gpu) > _UNEXPLAINED_PERCENT
    for grant, processes in zip(gpu.grants, _processes_by_grant(gpu), strict=True):
        if gpu.processes_known and processes:
            _credit_processes(gpu, grant, processes)
        elif gpu.processes_known and _is_surely_unused(gpu, grant, memory_is_own):
            grant.utilization_percent, grant.video_percent, grant.memory_used_bytes = 0, 0, 0
        if gpu.sole_user and (not grant.shared or grant.memory_used_bytes is None):
            _credit_device(gpu, grant)
        if has_unexplained_load and _known_percent(processes) < _BUSY_PERCENT:
            grant.utilization_percent = None


def credit_beside_unseen_users(gpu: model.Gpu) -> None:
    """Fills in the figures of a device that may have unlisted users. Only its idleness is surely its holder's too."""
    for grant in gpu.grants:
        grant.utilization_percent = 0 if gpu.utilization_percent == 0 else None
        grant.video_percent = 0 if video_percent(gpu) == 0 else None
        if gpu.processes or gpu.processes_known:
            grant.memory_used_bytes = total(process.memory_used_bytes for process in gpu.processes)


def has_hidden_user(gpu: model.Gpu, memory_is_own: bool = True) -> bool:
    """Tells whether the device has load and no process. A driver silently leaves out those of other PID namespaces."""
    has_memory_in_use = memory_is_own and (gpu.memory_used_bytes or 0) > BASELINE_BYTES
    is_loaded = has_memory_in_use or (gpu.utilization_percent or 0) >= _BUSY_PERCENT
    return is_loaded and all(process.relation == "system" for process in gpu.processes)


def video_percent(gpu: model.Gpu) -> float | None:
    """Returns the load of the busier of the encoder and the decoder."""
    encoder, decoder = gpu.encoder_percent, gpu.decoder_percent
    if encoder is None or decoder is None:
        return decoder if encoder is None else encoder
    return max(encoder, decoder)


def total(values: Iterable[N | None]) -> N | None:
    """Returns the sum, which is unknown if any part of it is."""
    known: list[N] = []
    for value in values:
        if value is None:
            return None
        known.append(value)
    return sum(known)


def _has_other_user(gpu: model.Gpu, grant: model.Grant) -> bool:
    """Tells whether a process on the device is known to be someone else's than this holder's."""
    for process in gpu.processes:
        if process.relation in model.FOREIGN:
            return True
        if process.relation == "unknown" and process.pod and process.owner != grant.holder:
            return True
    return False


def _processes_by_grant(gpu: model.Gpu) -> list[list[model.Process]]:
    """Returns each grant's processes, in the order of the grants."""
    by_grant: list[list[model.Process]] = [[] for _ in gpu.grants]
    for process in gpu.processes:
        if process.relation == "granted" and (index := _grant_index(process, gpu.grants)) is not None:
            by_grant[index].append(process)
    return by_grant


def _grant_index(process: model.Process, grants: list[model.Grant]) -> int | None:
    """Finds the grant of the process's container. A sidecar or a restarted container counts for its pod's first."""
    first_of_pod = None
    for index, grant in enumerate(grants):
        if grant.pod == process.pod and grant.namespace == process.namespace:
            if grant.container == process.container:
                return index
            if first_of_pod is None:
                first_of_pod = index
    return first_of_pod


def _unexplained_percent(gpu: model.Gpu) -> float:
    """Returns the load that no listed process made. It comes from short-lived ones, which could be any holder's."""
    explained = total(process.utilization_percent for process in gpu.processes)
    return 0 if explained is None else (gpu.utilization_percent or 0) - explained


def _is_surely_unused(gpu: model.Gpu, grant: model.Grant, memory_is_own: bool) -> bool:
    """Tells whether a holder that has no listed process can't have a hidden or an unidentified one either."""
    if has_hidden_user(gpu, memory_is_own):
        return False
    return not any(process.relation == "unknown" and process.pod in (None, grant.pod) for process in gpu.processes)


def _credit_device(gpu: model.Gpu, grant: model.Grant) -> None:
    """Gives the device's own figures to its only user, less the memory of system daemons."""
    grant.utilization_percent, grant.video_percent = gpu.utilization_percent, video_percent(gpu)
    if gpu.memory_used_bytes is not None:
        daemons = [process.memory_used_bytes or 0 for process in gpu.processes if process.relation == "system"]
        grant.memory_used_bytes = max(0, gpu.memory_used_bytes - sum(daemons))


def _credit_processes(gpu: model.Gpu, grant: model.Grant, processes: list[model.Process]) -> None:
    """Gives a holder the figures of its processes, or the device's load where nobody else can have made it."""
    users = [process for process in gpu.processes if process.relation != "system"]
    grant.memory_used_bytes = total([process.memory_used_bytes for process in processes])
    if len(processes) == len(users) and gpu.utilization_percent is not None:
        grant.utilization_percent, grant.video_percent = gpu.utilization_percent, video_percent(gpu)
    elif gpu.utilization_percent == 0 and not video_percent(gpu):
        grant.utilization_percent, grant.video_percent = 0, video_percent(gpu)
    elif _known_percent(users) or (gpu.utilization_percent or 0) < _BUSY_PERCENT:
        # Otherwise the device works and no user does: under MPS, all of it is charged to the server.
        grant.utilization_percent = _total_percent(process.utilization_percent for process in processes)
        grant.video_percent = _total_percent(process.video_percent for process in processes)


def _known_percent(processes: list[model.Process]) -> float:
    return sum(process.utilization_percent or 0 for process in processes)


def _total_percent(values: Iterable[float | None]) -> float | None:
    value = total(values)
    return None if value is None else min(100, value)
