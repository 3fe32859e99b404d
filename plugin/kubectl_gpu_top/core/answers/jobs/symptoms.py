"""Says what speaks for or against single ranks of a job that may be stalled."""

from collections import Counter, defaultdict

from gpu_probe import wire
from kubectl_gpu_top.core.answers.jobs import ranks
from kubectl_gpu_top.core.attribution.checks import fabric, nvlink, peer_to_peer, rdma
from kubectl_gpu_top.core.facts import xids

YOUNG_SECONDS = 600  # A process this young may still be loading or compiling.
_FRESH_XID_SECONDS = 3600
_XID_APPLICATION_ENDED = 43  # It leaves the card healthy, but the job has lost a rank.
_DEAD_LINK_CAUSES = {fault.cause for fault in (nvlink.DOWN, fabric.NOT_JOINED, rdma.DOWN, rdma.MISSING)}


def broken(members: list[ranks.Rank]) -> dict[ranks.Rank, str]:
    """Returns the ranks in a state that no healthy job shows, so that another rank's progress doesn't excuse it."""
    evidence = {}
    for rank in members:
        if rank.absence == "lost":
            evidence[rank] = rank.why_absent
        elif rank.host.state in ("stopped", "dead"):
            evidence[rank] = f"its process is {rank.host.state}"
    return evidence


def faulty(members: list[ranks.Rank], age: float) -> dict[ranks.Rank, str]:
    """Returns the ranks with a recent Xid or a link that is down. A fault that every rank has singles out none."""
    evidence: dict[ranks.Rank, str] = {}
    for cause, affected in _ranks_by_fault(members, age).items():
        if len(set(affected)) < len(members):
            for rank in affected:
                evidence.setdefault(rank, cause)
    return evidence


def _ranks_by_fault(members: list[ranks.Rank], age: float) -> dict[str, list[ranks.Rank]]:
    """Lists the ranks that have each fault. Xids come first, since they are the stronger evidence."""
    by_fault = defaultdict(list)
    for rank in members:
        for xid in rank.xids:
            if _may_have_stalled_the_job(xid, age):
                by_fault[f"its card logged Xid {xid.code}"].append(rank)
    spans_nodes = len({rank.node for rank in members}) > 1
    for rank in members:
        for fault in (*(rank.gpu.faults if rank.gpu else ()), *(rank.node_faults if spans_nodes else ())):
            if fault.cause in _DEAD_LINK_CAUSES:
                by_fault[fault.cause].append(rank)
    return by_fault


def _may_have_stalled_the_job(xid: wire.Xid, job_age: float) -> bool:
    """Tells whether a harmful Xid was logged in the job's time. One that is not critical must also be recent.

    Only a critical one outlasts the process that it hit, and so counts from shortly before the job's start too.
    """
    action = xids.for_gpu(xid).action
    if xid.age_seconds is None or (action == xids.NOTHING and xid.code != _XID_APPLICATION_ENDED):
        return False
    if action.severity == "critical":
        return xid.age_seconds <= max(job_age, YOUNG_SECONDS)
    return xid.age_seconds <= min(job_age, _FRESH_XID_SECONDS)


def between_cards(members: list[ranks.Rank]) -> str | None:
    """Names what may block the traffic between the ranks' cards on one node, such as ACS, or returns None."""
    cards = {(rank.node, rank.gpu.id): rank.gpu for rank in members if rank.gpu}.values()
    on_node = Counter(card.node for card in cards)
    for card in cards:
        for fault in card.faults:
            if fault.code == peer_to_peer.CODE and on_node[card.node] > 1:
                return f"on {card.node}, traffic between its GPUs passes {fault.cause}"
    return None


def makes_progress(rank: ranks.Rank) -> bool:
    """Tells whether a rank gets on. CPU time counts only if its card is idle, since waiting for a card burns a core."""
    if rank.activity == "idle" and rank.card:
        return bool(rank.host.progress or rank.host.burns_cpu or rank.card.peak_percent)
    return bool(rank.host.progress)


def may_be_loading(rank: ranks.Rank) -> bool:
    """Tells whether a rank's progress fits a start. Writing without computing looks more like a checkpoint."""
    return "writing" not in rank.host.progress or "computing" in rank.host.progress


def is_measured(rank: ranks.Rank) -> bool:
    """Tells whether we know what the rank's process does, or know that it has none."""
    if rank.process:
        return rank.host.is_known
    return bool(rank.gpu and rank.gpu.processes_known and not rank.gpu.processes)


def describe_stillness(rank: ranks.Rank) -> str:
    """Returns the evidence against a rank that does nothing while the others spin."""
    if rank.process is None:
        return "its card has no process"
    state = "blocked in the kernel" if rank.host.state == "blocked" else "idle"
    restarts = sum(status.restart_count for status in rank.pod.statuses) if rank.pod else 0
    progress = rank.process.progress
    caveat = "" if progress and progress.network_bytes_per_second is not None else " (its network was not seen)"
    restarted = "; its pod has restarted" if restarts else ""
    return f"it is {state}, and neither reads, writes nor computes{caveat}{restarted}"
