"""Gives ranks the numbers by which their job knows them."""

from collections import Counter

from kubectl_gpu_top.core.answers.jobs import ranks

_MOST_RANKS_PER_MEMBER = 64  # A tenant sets the world size, which must not decide how much work is done here.


def are_distinct(members: list[ranks.Rank]) -> bool:
    """Tells whether each process has a number of its own. One that repeats is the pod's, which they inherited."""
    numbers = [rank.from_environment.rank for rank in members if rank.process]
    return bool(numbers) and None not in numbers and len(set(numbers)) == len(numbers)


def assign(members: list[ranks.Rank]) -> tuple[int | None, list[int]]:
    """Sets each rank's number. Returns the world size, if it can be trusted, and the numbers that have no process."""
    if not are_distinct(members):
        _number_by_position(members)
        return None, []
    for rank in members:
        rank.number = rank.from_environment.rank
    numbers = _numbers_present(members)
    world_size = agreed_world_size(members)
    if not world_size or not max(numbers) < world_size <= _MOST_RANKS_PER_MEMBER * len(members):
        return None, []
    if may_be_batch_script(members):
        return None, []
    without_device = set(range(world_size)) - {rank.number for rank in members}
    without_process = [rank for rank in members if rank.process is None]
    if len(without_process) == len(without_device) == 1:
        [without_process[0].number] = without_device
    return world_size, sorted(without_device - numbers)


def count(members: list[ranks.Rank]) -> int:
    """Returns how many ranks these devices have. A world size counts processes, and several may share a device."""
    return max(len(members), len(_numbers_present(members)))


def may_be_batch_script(members: list[ranks.Rank]) -> bool:
    """Tells whether Slurm's rank 0 is alone. Slurm runs a batch script as task 0, and starts no other task for it."""
    return _numbers_present(members) == {0} and any(rank.from_environment.slurm_job for rank in members)


def _numbers_present(members: list[ranks.Rank]) -> set[int]:
    processes = (process for rank in members if rank.process for process in (rank.process, *rank.peers_on_device))
    return {process.rank.rank for process in processes if process.rank and process.rank.rank is not None}


def agreed_world_size(members: list[ranks.Rank]) -> int | None:
    sizes = {rank.from_environment.world_size for rank in members if rank.process}
    return sizes.pop() if len(sizes) == 1 else None


def _number_by_position(members: list[ranks.Rank]) -> None:
    """Works out the numbers from each pod's position and the local rank, if all pods have equally many GPUs."""
    pod_sizes = set(Counter(rank.pod_name for rank in members if rank.gpu).values())
    if len(pod_sizes) != 1:
        return
    [gpus_per_pod] = pod_sizes
    for rank in members:
        local_rank = 0 if gpus_per_pod == 1 else rank.from_environment.local_rank
        if rank.node_rank is not None and local_rank is not None and local_rank < gpus_per_pod:
            rank.number = rank.node_rank * gpus_per_pod + local_rank
    uses = Counter(rank.number for rank in members)
    for rank in members:
        if uses[rank.number] > 1:
            rank.number = None
