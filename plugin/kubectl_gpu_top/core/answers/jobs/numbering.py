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
    numbers = {rank.number for rank in members if rank.number is not None}
    world_size = agreed_world_size(members)
    if not world_size or not max(numbers) < world_size <= _MOST_RANKS_PER_MEMBER * len(members):
        return None, []
    missing = sorted(set(range(world_size)) - numbers)
    without_process = [rank for rank in members if rank.process is None]
    if len(without_process) == len(missing) == 1:
        without_process[0].number = missing[0]
    return world_size, missing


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
