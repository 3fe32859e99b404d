"""Judges ranks that wait for each other. Seconds of readings can show who is waited for, and never prove a hang."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, get_args

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.jobs import activity, grouping, ranks, stragglers
from kubectl_gpu_top.core.facts import xids

Verdict = Literal["stalled", "straggler", "idle", "unknown", "starting", "working"]
WORST_FIRST: tuple[Verdict, ...] = get_args(Verdict)

_NEW_SECONDS = 60  # too young to be expected to do anything
_YOUNG_SECONDS = 600  # young enough to be loading or compiling
_FRESH_XID_SECONDS = 3600
_STARTING = ("Pending", "ContainerCreating", "PodInitializing")
_LINK_DOWN = ("NVLink down", "not in the fabric")
_NODE_LINK_DOWN = ("RDMA port down", "RDMA port missing")
_ENDED_AN_APPLICATION = 43
_MAX_TRACELESS = 64
_LONGER = "Look again with --duration 5m before anyone ends the job."
_INSIDE = (
    "Suspect the network or mismatched collectives. PyTorch's flight recorder (TORCH_NCCL_TRACE_BUFFER_SIZE, "
    "TORCH_NCCL_DUMP_ON_TIMEOUT) or NCCL's RAS service shows which collective waits."
)


@dataclass
class Judgement:
    verdict: Verdict
    evidence: str
    remedy: str | None = None
    suspects: dict[ranks.Rank, str] = field(default_factory=dict)  # with the evidence, strongest first
    missing: list[int] = field(default_factory=list)  # suspected ranks of which there is no trace


def judge_together(group: grouping.Group, pod_ages: list[float | None]) -> list[Judgement]:
    """Pods of one workload may be one job without saying so. One that only spins may then wait for another."""
    found = [_judge(team, age) for team, age in zip(group.teams, pod_ages, strict=True)]
    late = [rank for rank in group.members if rank.activity == "working" or _makes_progress(rank)]
    for place, (team, each) in enumerate(zip(group.teams, found, strict=True)):
        if late and each.verdict == "stalled" and not (each.suspects or team.is_whole or group.has_replicas):
            evidence = f"{each.evidence}; it may be waiting for {_names(late)}, which is {_signs(late[0])}"
            found[place] = Judgement("unknown", evidence, _LONGER)
    return found


def team_age(team: grouping.RankGroup, pod_age_seconds: float | None) -> float:
    """A process that was started again loads again, however old its pod is. An unknown age excuses nothing."""
    ages = [rank.process.age_seconds for rank in team.members if rank.process and rank.process.age_seconds is not None]
    return max(ages, default=float("inf") if pod_age_seconds is None else pod_age_seconds)


def is_coming_up(why_not_running: str, age: float | None) -> bool:
    """Whether a pod that does not run is still within its time to pull an image and run its init containers."""
    return why_not_running in _STARTING and age is not None and age < _YOUNG_SECONDS


def why_starting(hosts: list[activity.Host], age: float) -> str | None:
    """Why processes that give their GPUs no work may simply not have begun. None if they should have by now."""
    busy = next((host for host in hosts if host.signs or host.burns_cpu), None)
    if busy and age < _YOUNG_SECONDS:
        return f"no GPU work yet; {' and '.join(busy.signs) or 'computing'}"
    return f"no GPU work yet, {age:.0f}s after its start" if age < _NEW_SECONDS else None


def _judge(team: grouping.RankGroup, pod_age_seconds: float | None) -> Judgement:
    members = team.members
    if unread := [rank for rank in members if rank.absence == "unread"]:
        nodes = ", ".join(sorted({rank.node or "?" for rank in unread})[:3])
        return Judgement("unknown", f"{_names(unread)} on {nodes}: {unread[0].why_absent}")
    cards = [rank.card for rank in members if rank.card and not rank.absence]
    if any(not card.seconds for card in cards):
        return Judgement("unknown", "a single reading can't tell", "Sample a window: jobs --duration 15s.")
    doing = defaultdict(list)
    for rank in members:
        doing[rank.activity].append(rank)
    age = team_age(team, pod_age_seconds)
    if doing["spinning"]:
        return _with_spinners(team, doing, age)
    broken = {rank: why for rank in members if (why := _broken(rank))}
    if broken and (doing["working"] or doing["unclear"] or any(rank.absence == "lost" for rank in broken)):
        first = _who(list(broken), members) + next(iter(broken.values()))
        return Judgement("unknown", f"{first}, though no rank spins throughout", _LONGER, broken)
    if team.doubt:
        return Judgement("unknown", team.doubt, "Look at all of its nodes and pods.")
    if doing["unclear"]:
        return _unclear(doing["unclear"], members)
    failed = [rank for rank in members if rank.absence and rank.why_absent not in _STARTING]
    if doing["working"] and (failed or team.missing):
        gone = f"{_names(failed)} is not running" if failed else f"rank {team.missing[0]} has no GPU process"
        return Judgement("unknown", f"{_count(doing['working'], members, 'work')}, but {gone}", _LONGER)
    if doing["working"]:
        return _working(doing["working"], members)
    return _without_work(members, age)


def _unclear(unclear: list[ranks.Rank], members: list[ranks.Rank]) -> Judgement:
    assert unclear[0].card
    return Judgement("unknown", f"{_who(unclear, members)}{unclear[0].card.doubt}", _LONGER)


def _working(working: list[ranks.Rank], members: list[ranks.Rank]) -> Judgement:
    evidence = _count(working, members, "work")
    if slow := stragglers.find(working):
        rank, why = next(iter(slow.items()))
        audit = shell.command("kubectl gpu-top audit --node {}", rank.node)
        remedy = f"See {audit}. {_LONGER}"
        return Judgement("straggler", f"{evidence}; {rank.title}: {why}", remedy, slow)
    if len(working) > 1 and any(rank.card and rank.card.sm_clock_mhz is None for rank in working):
        evidence += "; clocks were not read, so a slow rank may be missed"
    if hot := [rank for rank in working if rank.card and stragglers.is_slowed(rank.card)]:
        evidence += f"; {len(hot):,} slowed by heat or power: see audit"
    return Judgement("working", evidence)


def _without_work(members: list[ranks.Rank], age: float) -> Judgement:
    if waiting := [rank for rank in members if rank.absence]:
        evidence = f"{_who(waiting, members)}not running ({waiting[0].why_absent})"
        is_starting = all(is_coming_up(rank.why_absent, age) for rank in waiting)
        return Judgement("starting" if is_starting else "idle", evidence, "See kubectl describe pod.")
    if starting := why_starting([rank.host for rank in members], age):
        return Judgement("starting", starting, _LONGER)
    if busy := [rank for rank in members if rank.host.signs]:
        return Judgement("unknown", f"no GPU work; {_who(busy, members)}{_signs(busy[0])}", _LONGER)
    halted = next((f"; {_who([rank], members)}{why}" for rank in members if (why := _broken(rank))), "")
    return Judgement("idle", f"no GPU work{halted}", "Confirm it with kubectl gpu-top waste --duration 10m.")


def _with_spinners(
    team: grouping.RankGroup, doing: dict[activity.Activity | None, list[ranks.Rank]], age: float
) -> Judgement:
    members = [r for r in team.members if r.process or r.activity != "idle" or not team.has_spare_cards]
    spin, faulty = _count(doing["spinning"], members, "spin"), _with_faults(members, age)
    if broken := {rank: why for rank in members if (why := _broken(rank))}:
        return _stalled(spin, broken, faulty)
    if team.doubt:
        return Judgement("unknown", f"{spin}, but {team.doubt}", "Look at all of its nodes and pods.")
    if late := doing["working"] or [rank for rank in members if _makes_progress(rank)]:
        waits = f"waiting for {_names(late)}, which is {_signs(late[0])}; {spin}"
        is_loading = age < _YOUNG_SECONDS and not doing["working"] and _loads(late)
        return Judgement("starting" if is_loading else "unknown", waits, _LONGER)
    if doing["unclear"]:
        return _unclear(doing["unclear"], members)
    absent = [rank for rank in members if rank.absence]
    if down := [rank for rank in absent if not is_coming_up(rank.why_absent, age)]:
        return _stalled(spin, {rank: f"its pod is not running ({rank.why_absent})" for rank in down}, faulty)
    odd = [rank for rank in members if rank.activity != "spinning" or rank.host.state == "blocked"]
    traceless = team.missing[:_MAX_TRACELESS] if all(rank.process for rank in members) else []
    if not faulty and (absent or (age < _NEW_SECONDS and (odd or traceless))):
        return Judgement("starting", f"{spin}, while the other ranks start", _LONGER)
    silent = [rank for rank in odd if not _is_measured(rank)]
    is_minority = 2 * len(doing["spinning"]) >= len(members)
    is_alone = is_minority and not silent and len(odd) < len(members) and len({rank.pod_name for rank in odd}) == 1
    if faulty or (is_alone and not traceless):
        return _stalled(spin, faulty, {rank: _stillness(rank) for rank in odd if is_alone})
    if traceless:
        remedy = f"{_LONGER} Look in its launcher's log for how it ended."
        return Judgement("stalled", f"{spin}; rank {traceless[0]} has no process", remedy, missing=traceless)
    if silent or not is_minority:
        doubt = f"what {_names(silent)} does was not read" if silent else "most do nothing"
        return Judgement("unknown", f"{spin}; {doubt}", _LONGER)
    unread = "" if all(map(_is_measured, members)) else "; its processes' I/O was not read"
    return Judgement("stalled", f"{spin}, and no one rank stands out{unread}", f"{_LONGER} {_INSIDE}")


def _stalled(spin: str, strongest: dict[ranks.Rank, str], others: dict[ranks.Rank, str]) -> Judgement:
    suspects = dict(strongest)
    for rank, why in others.items():
        suspects[rank] = f"{suspects[rank]}; {why}" if rank in suspects else why
    rank, why = next(iter(suspects.items()))
    look = f"Look at {rank.title} on {rank.node}: its log, and a stack trace (py-spy dump)."
    remedy = f"{_LONGER} {'See kubectl describe pod.' if rank.absence == 'not-running' else look}"
    return Judgement("stalled", f"{spin}; {rank.title}: {why}", remedy, suspects)


def _broken(rank: ranks.Rank) -> str | None:
    """What no healthy job shows, so that another rank's progress doesn't excuse it."""
    if rank.absence == "lost":
        return rank.why_absent
    return f"its process is {rank.host.state}" if rank.host.state in ("stopped", "dead") else None


def _with_faults(members: list[ranks.Rank], age: float) -> dict[ranks.Rank, str]:
    """A fault that every rank has singles out none."""
    spans_nodes = len({rank.node for rank in members}) > 1
    by_cause = defaultdict(list)
    for rank in members:
        for error in rank.xids:
            action = xids.of_gpu(error).action
            since = max(age, _YOUNG_SECONDS)
            since = since if action.severity == "critical" else min(since, _FRESH_XID_SECONDS)
            is_harmless = action == xids.NOTHING and error.code != _ENDED_AN_APPLICATION
            if error.age_seconds is not None and error.age_seconds <= since and not is_harmless:
                by_cause[f"its card logged Xid {error.code}"].append(rank)
    for rank in members:
        for fault in (*(rank.gpu.faults if rank.gpu else ()), *(rank.node_faults if spans_nodes else ())):
            if fault.cause in _LINK_DOWN + _NODE_LINK_DOWN:
                by_cause[fault.cause].append(rank)
    found: dict[ranks.Rank, str] = {}
    for cause, affected in by_cause.items():
        for rank in affected if len(set(affected)) < len(members) else ():
            found.setdefault(rank, cause)
    return found


def _makes_progress(rank: ranks.Rank) -> bool:
    """A rank whose card spins may burn a core just to wait for it."""
    if rank.activity == "idle" and rank.card:
        return bool(rank.host.signs or rank.host.burns_cpu or rank.card.peak_percent)
    return bool(rank.host.signs)


def _loads(late: list[ranks.Rank]) -> bool:
    return all("writing" not in rank.host.signs or "computing" in rank.host.signs for rank in late)


def _is_measured(rank: ranks.Rank) -> bool:
    return (
        rank.host.is_known if rank.process else bool(rank.gpu and rank.gpu.processes_known and not rank.gpu.processes)
    )


def _stillness(rank: ranks.Rank) -> str:
    if rank.process is None:
        return "its card has no process"
    state = "blocked in the kernel" if rank.host.state == "blocked" else "idle"
    restarts = sum(each.restart_count for each in rank.pod.statuses) if rank.pod else 0
    return f"it is {state}, and neither reads, writes nor computes" + ("; its pod has restarted" if restarts else "")


def _signs(rank: ranks.Rank) -> str:
    return " and ".join(rank.host.signs) if rank.host.signs and rank.activity != "working" else "computing"


def _count(some: list[ranks.Rank], members: list[ranks.Rank], verb: str) -> str:
    if len(members) == 1:
        return f"its GPU {verb}s"
    if len(some) == len(members) == 2:
        return f"both GPUs {verb}"
    return f"{'all' if len(some) == len(members) else f'{len(some):,} of'} {len(members):,} GPUs {verb}"


def _who(some: list[ranks.Rank], members: list[ranks.Rank]) -> str:
    return "" if len(some) == len(members) else f"{_names(some)}: "


def _names(some: list[ranks.Rank]) -> str:
    return some[0].title + (f" and {len(some) - 1:,} more" if len(some) > 1 else "")
