"""Notes what is worth knowing about a job beside its verdict. No note changes a verdict."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.answers.jobs import activity, grouping, ranks, servers, stack_evidence, symptoms, verdicts

_MOSTLY_WAITING_PERCENT = 50
_FULL_CORE_PERCENT = 90
_THROTTLED_PERCENT = 25
_HEAVY_PCIE_BYTES_PER_SECOND = 1e9
_NOTABLE_SILENCE_SECONDS = 60


class Note(NamedTuple):
    evidence: str | None
    remedy: str | None = None


def find(group: grouping.Group, judgement: verdicts.Judgement, has_stacks: bool) -> Iterator[Note]:
    """Yields the notes on a job, given the judgement that stands for it."""
    if judgement.verdict == "working":
        for rule in (_waits_for_input, _bypasses_nvlink):
            if note := next(filter(None, (rule(group, peers) for peers in group.rank_groups)), None):
                yield note
    elif (silence := silent_seconds(group.members) or 0) >= _NOTABLE_SILENCE_SECONDS:
        yield Note(f"no rank has logged for {text.duration(silence)}")
    if judgement.verdict == "stalled" and not has_stacks:
        yield Note(None, stack_evidence.advice(group))
    if judgement.verdict == "stalled" and judgement.suspects:
        yield Note(None, _how_to_look_inside(next(iter(judgement.suspects))))
    if judgement.verdict != "unknown" and is_server(group):
        command = shell.command("kubectl gpu-top servers -n {}", group.namespace)
        yield Note(None, f"It is an inference server. For its requests, see {command}.")


def is_server(group: grouping.Group) -> bool:
    """Tells whether `servers` has a row for any of the job's pods."""
    return any(rank.pod and rank.pod.server for rank in group.members)


def silent_seconds(members: list[ranks.Rank]) -> float | None:
    """Returns how long ago any rank last logged, or None unless every rank's log was seen.

    It is also None if no log was written since its process began. The ranks then log elsewhere, as through mpirun.
    """
    processes = [rank.process for rank in members if rank.process]
    silences = known(process.silent_seconds for process in processes)
    if len(silences) < len(processes) or any(rank.absence == "unread" for rank in members):
        return None
    has_logged = any(silence < (process.age_seconds or 0) for silence, process in zip(silences, processes, strict=True))
    return min(silences) if has_logged else None


def _how_to_look_inside(rank: ranks.Rank) -> str | None:
    """Returns the command that dumps a rank's native stack in its container, where its PID is not the node's."""
    if not (rank.process and rank.process.container_pid and rank.gpu) or rank.host.state == "dead":
        return None
    pid = rank.process.container_pid
    container = next((process.container for process in rank.gpu.processes if process.pid == rank.process.pid), None)
    if not container:
        return f"In its container, {rank.title} is PID {pid}."
    template = "kubectl exec {} -n {} -c {} -- py-spy dump --pid {} --native"
    dump = shell.command(template, rank.pod_name, rank.namespace, container, pid)
    return f"In its container, {rank.title} is PID {pid}. For native frames, if py-spy is there, run {dump}"


def _waits_for_input(group: grouping.Group, peers: grouping.RankGroup) -> Note | None:
    """Notes cards that all wait most of the time. That is usual for a server, at a start, and on a shared card."""
    members = [rank for rank in peers.members if rank.process]
    serves = group.has_replicas or any(map(servers.is_marked_as_server, members))
    if serves or peers.age_seconds < symptoms.YOUNG_SECONDS or any(rank.others_percent for rank in members):
        return None
    loads = known(rank.card.utilization_percent for rank in members if rank.card and rank.activity == "working")
    if not loads or len(loads) < len(members) or max(loads) >= _MOSTLY_WAITING_PERCENT:
        return None
    waiting = f"{'every GPU' if len(loads) > 1 else 'it'} waits {100 - max(loads):.0f}% of the time or more"
    throttled = max(members, key=lambda rank: rank.host.throttled_percent or 0)
    if (percent := throttled.host.throttled_percent or 0) >= _THROTTLED_PERCENT:
        cause = f"{throttled.title} hits its CPU limit in {percent:.0f}% of periods"
        return Note(f"{waiting}, and {cause}", "Raise its CPU limit, which may be starving its input.")
    if loading := [rank for rank in members if (rank.host.busiest_child_cpu_percent or 0) >= _FULL_CORE_PERCENT]:
        cause = f"loaders run at full CPU under {text.some([rank.title for rank in loading], 1)}"
        return Note(f"{waiting}, and {cause}", "Try more loader workers and CPUs, or less work on each sample.")
    if len(members) > 1 and any(rank.number is not None for rank in members):
        return Note(waiting, "Profile a step: it may wait for its input, or its batches may be small.")
    return None  # A lone process may be a notebook or a server, which rightly waits.


def _bypasses_nvlink(group: grouping.Group, peers: grouping.RankGroup) -> Note | None:
    """Notes a node on which the ranks' NVLinks are up and carry nothing, while PCIe carries much."""
    by_node = defaultdict(list)
    for rank in peers.members:
        if rank.activity == "working" and (group.is_gang or rank.number is not None):
            by_node[rank.node].append(rank)
    for node, neighbours in by_node.items():
        cards = {rank.gpu.id: rank.card for rank in neighbours if rank.gpu and rank.card}.values()
        if len(cards) > 1 and all(map(_uses_only_pcie, cards)):
            least = min(known(card.pcie_bytes_per_second for card in cards))
            evidence = f"on {node}, its GPUs don't use their NVLinks, and each moves {least / 1e9:.1f} GB/s over PCIe"
            if len({rank.pod_name for rank in neighbours}) > 1:
                return Note(evidence, "Put a node's ranks in one pod: by default, pods share no NVLink.")
            return Note(evidence, "See whether NCCL_P2P_DISABLE is set; NCCL_DEBUG=INFO logs the path that it chose.")
    return None


def _uses_only_pcie(card: activity.DeviceActivity) -> bool:
    """Tells whether a card's NVLinks are unused beside a busy PCIe link. Only live NVLinks have a reading."""
    if card.nvlink_bytes_per_second is None or card.pcie_bytes_per_second is None:
        return False
    is_quiet = card.nvlink_bytes_per_second <= activity.QUIET_NVLINK_BYTES_PER_SECOND
    return is_quiet and card.pcie_bytes_per_second >= _HEAVY_PCIE_BYTES_PER_SECOND
