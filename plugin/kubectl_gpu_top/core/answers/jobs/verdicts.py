"""Judges ranks that wait for each other. Seconds of readings can show who is waited for, and never prove a hang."""

from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from kubectl_gpu_top.core.answers.jobs import (
    activity,
    card_faults,
    departures,
    grouping,
    ranks,
    remedies,
    servers,
    stragglers,
    symptoms,
    wording,
)
from kubectl_gpu_top.core.attribution.checks import peer_to_peer

Verdict = Literal["stalled", "straggler", "idle", "unknown", "starting", "working"]
WORST_FIRST: tuple[Verdict, ...] = get_args(Verdict)

_NEW_SECONDS = 60  # A process this young is not yet expected to do anything.
_LEAST_WINDOW_SECONDS = 10  # Healthy jobs often pause for less.
_LONG_WINDOW_SECONDS = 100  # After this, a still longer look is not worth the wait.
_MAX_MISSING_RANKS = 64

Departed = dict[ranks.Rank, departures.Departure]


@dataclass
class Judgement:
    verdict: Verdict
    evidence: str
    remedy: str | None = None
    suspects: dict[ranks.Rank, str] = field(default_factory=dict)  # Each has its evidence; the strongest is first.
    missing: list[int] = field(default_factory=list)  # These suspected ranks have neither a process nor a pod.
    needs_longer_look: bool = False  # It seems stalled without a hard fault, so it may only be pausing.


def judge_job(group: grouping.Group, finder: departures.Finder) -> list[Judgement]:
    """Returns a judgement for each of the job's rank groups."""
    busy = [rank for rank in group.members if rank.activity == "working" or symptoms.makes_progress(rank)]
    judgements = []
    for peers in group.rank_groups:
        judgement = _cite_idle_neighbours(_judge(peers, finder.find(group, peers)), peers)
        # Pods of one workload may be one job without saying so. One that only spins may then wait for another.
        may_wait = busy and not (judgement.suspects or peers.is_complete or group.has_replicas)
        if judgement.verdict == "stalled" and may_wait:
            evidence = f"{judgement.evidence}; it may be {wording.waiting_for(busy)}"
            judgement = Judgement("unknown", evidence, remedies.LOOK_LONGER)
        elif judgement.verdict == "stalled" and judgement.needs_longer_look:
            judgement = _doubt_stall(judgement, peers.members)
        if judgement.remedy == remedies.LOOK_LONGER and _window_seconds(peers.members) >= _LONG_WINDOW_SECONDS:
            judgement.remedy = None
        judgements.append(judgement)
    return judgements


def _cite_idle_neighbours(judgement: Judgement, peers: grouping.RankGroup) -> Judgement:
    """Points a stall without a suspect at the idle processes that may belong to the job."""
    if judgement.verdict != "stalled" or judgement.suspects or judgement.missing or not peers.idle_neighbours:
        return judgement
    evidence = f"{judgement.evidence}; {wording.names(peers.idle_neighbours)} is idle, and may be part of it"
    return replace(judgement, evidence=evidence, remedy="Look at the idle process first.")


def _doubt_stall(stall: Judgement, members: list[ranks.Rank]) -> Judgement:
    """Weighs a stall that no hard fault explains, and that may be a server's wait or a job's pause."""
    if not stall.missing and servers.may_wait_for_requests(members):
        evidence = f"{_how_many_spin(members)}, as in a server that waits for requests"
        return _cite_obstacle(Judgement("idle", evidence, remedies.FOR_SERVER), members)
    if any(map(card_faults.is_critical, stall.suspects)):
        return replace(stall, needs_longer_look=False)
    seconds = _window_seconds(members)
    if round(seconds) < _LEAST_WINDOW_SECONDS:
        evidence = f"{stall.evidence}; under {_LEAST_WINDOW_SECONDS}s of readings prove no stall"
        return Judgement("unknown", evidence, remedies.LOOK_LONGER, needs_longer_look=True)
    return replace(stall, remedy=f"{remedies.LOOK_LONGER} {stall.remedy}") if seconds < _LONG_WINDOW_SECONDS else stall


def with_fault(judgement: Judgement, fault: card_faults.CardFault | None) -> Judgement:
    """Adds a faulty card to the evidence, and puts its remedy first."""
    if fault is None:
        return judgement
    remedy = " ".join(filter(None, (fault.remedy, judgement.remedy)))
    return replace(judgement, evidence=f"{judgement.evidence}; {fault.summary}", remedy=remedy)


def why_starting(hosts: list[activity.HostActivity], age: float) -> str | None:
    """Returns why processes that give their GPUs no work may not have begun, or None if they should have by now."""
    busy = next((host for host in hosts if host.progress or host.burns_cpu), None)
    if busy and age < symptoms.YOUNG_SECONDS:
        return f"no GPU work yet; its process is {' and '.join(busy.progress) or 'computing'}"
    return f"no GPU work yet, {age:.0f}s after its start" if age < _NEW_SECONDS else None


def _judge(peers: grouping.RankGroup, departed: Departed) -> Judgement:
    members = peers.members
    if unreadable := _judge_lack_of_readings([rank for rank in members if rank not in departed]):
        return unreadable
    if _with_activity(members, "spinning"):
        return _judge_spinning(peers, departed)
    working, unclear = _with_activity(members, "working"), _with_activity(members, "unclear")
    broken = symptoms.broken(members)
    if broken and (working or unclear or any(rank.absence == "lost" for rank in broken)):
        first = wording.prefix(list(broken), members) + next(iter(broken.values()))
        return Judgement("unknown", f"{first}, though no rank spins throughout", remedies.LOOK_LONGER, broken)
    if peers.why_incomplete:
        return Judgement("unknown", peers.why_incomplete, remedies.LOOK_EVERYWHERE)
    if unclear:
        return _judge_unclear(unclear, members)
    return _judge_working(peers, working) if working else _judge_without_work(members, peers.age_seconds)


def _judge_lack_of_readings(members: list[ranks.Rank]) -> Judgement | None:
    """Returns `unknown` if a rank was not read, or was read only once."""
    if unread := [rank for rank in members if rank.absence == "unread"]:
        nodes = ", ".join(sorted({rank.node or "?" for rank in unread})[:3])
        return Judgement("unknown", f"{wording.names(unread)} on {nodes}: {unread[0].why_absent}")
    if any(rank.card and not rank.absence and not rank.card.seconds for rank in members):
        return Judgement("unknown", "one reading can't show a stall", "Run kubectl gpu-top jobs --duration 15s.")
    return None


def _judge_unclear(unclear: list[ranks.Rank], members: list[ranks.Rank]) -> Judgement:
    assert unclear[0].card
    why = unclear[0].card.why_unclear
    remedy = remedies.LOOK_LONGER if why in activity.MAY_CLEAR_UP else None
    judgement = Judgement("unknown", f"{wording.prefix(unclear, members)}{why}", remedy)
    return judgement if _with_activity(members, "working") else _cite_obstacle(judgement, members)


def _judge_working(peers: grouping.RankGroup, working: list[ranks.Rank]) -> Judgement:
    """Judges a group in which some ranks work and none spins."""
    evidence = wording.how_many(working, peers.members, "work")
    if failed := [rank for rank in peers.members if rank.absence and not departures.is_starting(rank.why_absent)]:
        return Judgement("unknown", f"{evidence}, but {wording.names(failed)} is not running", remedies.SEE_POD)
    if peers.missing:
        evidence += f", but rank {peers.missing[0]} has no GPU process"
        return Judgement("unknown", evidence, remedies.FOR_MISSING_RANK)
    if slow := stragglers.find(working):
        rank, why = next(iter(slow.items()))
        return Judgement("straggler", f"{evidence}; {rank.title}: {why}", remedies.see_audit(rank), slow)
    cards = [rank.card for rank in working if rank.card]
    if len(cards) > 1 and any(card.sm_clock_mhz is None for card in cards):
        evidence += "; clocks were not read, so a slow rank may be missed"
    if slowed := sum(map(stragglers.is_slowed, cards)):
        evidence += f"; {slowed:,} slowed by heat or power: see audit"
    return Judgement("working", evidence)


def _judge_without_work(members: list[ranks.Rank], age: float) -> Judgement:
    """Judges a group in which no rank works or spins."""
    if absent := [rank for rank in members if rank.absence]:
        evidence = f"{wording.prefix(absent, members)}not running ({absent[0].why_absent})"
        is_starting = all(departures.is_coming_up(rank.why_absent, age) for rank in absent)
        return Judgement("starting" if is_starting else "idle", evidence, remedies.SEE_POD)
    if cut_off := [rank for rank in members if rank.is_cut_off]:
        evidence = f"{wording.prefix(cut_off, members)}its node has cut it off from its GPU"
        return Judgement("unknown", evidence, remedies.see_audit(cut_off[0]))
    if evidence_of_start := why_starting([rank.host for rank in members], age):
        return Judgement("starting", evidence_of_start, remedies.LOOK_LONGER)
    if busy := [rank for rank in members if rank.host.progress]:
        evidence = f"no GPU work; {wording.prefix(busy, members)}{wording.doing(busy[0])}"
        return Judgement("unknown", evidence, remedies.LOOK_LONGER)
    halted = next((f"; {wording.prefix([rank], members)}{why}" for rank, why in symptoms.broken(members).items()), "")
    return Judgement("idle", f"no GPU work{halted}", "Confirm it with kubectl gpu-top waste --duration 10m.")


def _judge_spinning(peers: grouping.RankGroup, departed: Departed) -> Judgement:
    """Judges a group in which some ranks spin, by looking for whom they wait."""
    members = departures.in_use(peers)
    spinning, age = _how_many_spin(members), peers.age_seconds
    faulty = symptoms.faulty([rank for rank in members if rank not in departed], age)
    if broken := symptoms.broken(members):
        gone = {rank: why for rank, why in departed.items() if rank not in broken and rank.absence == "unread"}
        # Resuming a process is no use while another rank's node is down.
        return _judge_departure(spinning, gone, broken | faulty) if gone else _stalled(spinning, broken, faulty)
    if peers.why_incomplete and not departed:
        return Judgement("unknown", f"{spinning}, but {peers.why_incomplete}", remedies.LOOK_EVERYWHERE)
    missing = peers.missing[:_MAX_MISSING_RANKS] if all(rank.process for rank in members) else []
    present = [rank for rank in members if rank not in departed]
    if busy := _worth_waiting_for(present, has_lost_a_rank=bool(departed or missing)):
        return _judge_wait_for_progress(busy, spinning, age)
    if unclear := _with_activity(present, "unclear"):
        return _judge_unclear(unclear, members)
    if departed:
        return _judge_departure(spinning, departed, faulty)
    return _judge_standstill(members, spinning, faulty, missing, age)


def _worth_waiting_for(members: list[ranks.Rank], has_lost_a_rank: bool) -> list[ranks.Rank]:
    """Returns the ranks that make progress. A spinning rank's own I/O does not explain why another is idle or gone."""
    busy = _with_activity(members, "working") or [rank for rank in members if symptoms.makes_progress(rank)]
    not_spinning = [rank for rank in busy if rank.activity != "spinning"]
    has_idle_rank = any(rank.process for rank in _with_activity(members, "idle"))
    return not_spinning if not_spinning or has_idle_rank or has_lost_a_rank else busy


def _judge_wait_for_progress(busy: list[ranks.Rank], spinning: str, age: float) -> Judgement:
    is_loading = all(rank.activity != "working" and symptoms.may_be_loading(rank) for rank in busy)
    evidence = f"{wording.waiting_for(busy)}; {spinning}"
    is_starting = is_loading and age < symptoms.YOUNG_SECONDS
    return Judgement("starting" if is_starting else "unknown", evidence, remedies.LOOK_LONGER)


def _judge_departure(spinning: str, departed: Departed, faulty: dict[ranks.Rank, str]) -> Judgement:
    first = next(iter(departed.values()))
    stall = _stalled(spinning, {rank: departure.evidence for rank, departure in departed.items()}, faulty)
    if first.may_be_finishing:
        evidence = f"{stall.evidence}; the job may be finishing"
        return Judgement("unknown", evidence, remedies.LOOK_LONGER, needs_longer_look=True)
    return replace(stall, remedy=first.remedy)


def _judge_standstill(
    members: list[ranks.Rank], spinning: str, faulty: dict[ranks.Rank, str], missing: list[int], age: float
) -> Judgement:
    """Judges a group in which some ranks spin, none makes progress, and none is plainly broken."""
    still = [rank for rank in members if rank.activity != "spinning" or rank.host.state == "blocked"]
    others_start = any(rank.absence for rank in members) or (age < _NEW_SECONDS and (still or missing))
    if others_start and not faulty:
        return Judgement("starting", f"{spinning}, while the other ranks start", remedies.LOOK_LONGER)
    standing_out = _lone_still_pod(still, members)
    if faulty or (standing_out and not missing):
        return replace(_stalled(spinning, faulty, standing_out), needs_longer_look=not faulty)
    if missing:  # It may have ended well, a moment before the others.
        evidence = f"{spinning}; rank {missing[0]} has no process"
        return Judgement("stalled", evidence, remedies.FOR_MISSING_RANK, missing=missing, needs_longer_look=True)
    return _judge_without_suspect(members, still, spinning)


def _lone_still_pod(still: list[ranks.Rank], members: list[ranks.Rank]) -> dict[ranks.Rank, str]:
    """Returns the still ranks with their evidence, if they were measured and lie in one pod, while most ranks spin."""
    is_one_pod = len({rank.pod_name for rank in still}) == 1 and len(still) < len(members)
    if is_one_pod and _most_spin(members) and all(map(symptoms.is_measured, still)):
        return {rank: symptoms.describe_stillness(rank) for rank in still}
    return {}


def _judge_without_suspect(members: list[ranks.Rank], still: list[ranks.Rank], spinning: str) -> Judgement:
    if unmeasured := [rank for rank in still if not symptoms.is_measured(rank)]:
        return Judgement("unknown", f"{spinning}; what {wording.names(unmeasured)} does was not read")
    if not _most_spin(members):
        return Judgement("unknown", f"{spinning}; most do nothing", remedies.LOOK_LONGER)
    caveat = "" if all(map(symptoms.is_measured, members)) else "; its processes' I/O was not read"
    if len(members) == 1:
        return Judgement("stalled", f"{spinning}{caveat}", remedies.FOR_LONE_RANK, needs_longer_look=True)
    if still:
        caveat = f"; {wording.names(still)} are idle or blocked{caveat}"
    evidence = f"{spinning}, and no one rank stands out{caveat}"
    return _cite_obstacle(Judgement("stalled", evidence, remedies.LOOK_INSIDE, needs_longer_look=True), members)


def _cite_obstacle(judgement: Judgement, members: list[ranks.Rank]) -> Judgement:
    """Adds what stands between the ranks' cards, if anything does, and then advises testing that first."""
    if obstacle := symptoms.between_cards(members):
        remedy = f"If it hangs, {peer_to_peer.TRIAL}, and see {peer_to_peer.CODE} in audit."
        return replace(judgement, evidence=f"{judgement.evidence}; {obstacle}", remedy=remedy)
    return judgement


def _stalled(spinning: str, strongest: dict[ranks.Rank, str], weaker: dict[ranks.Rank, str]) -> Judgement:
    """Returns `stalled` with the suspects of both kinds, and names the first in the evidence and the remedy."""
    suspects = dict(strongest)
    for rank, why in weaker.items():
        suspects[rank] = f"{suspects[rank]}; {why}" if rank in suspects else why
    rank, why = next(iter(suspects.items()))
    return Judgement("stalled", f"{spinning}; {rank.title}: {why}", remedies.for_suspect(rank), suspects)


def _with_activity(members: list[ranks.Rank], wanted: activity.Activity) -> list[ranks.Rank]:
    return [rank for rank in members if rank.activity == wanted]


def _most_spin(members: list[ranks.Rank]) -> bool:
    return 2 * len(_with_activity(members, "spinning")) >= len(members)


def _how_many_spin(members: list[ranks.Rank]) -> str:
    return wording.how_many(_with_activity(members, "spinning"), members, "spin")


def _window_seconds(members: list[ranks.Rank]) -> float:
    return min((rank.card.seconds for rank in members if rank.card), default=0)
