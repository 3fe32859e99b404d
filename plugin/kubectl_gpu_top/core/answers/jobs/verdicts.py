"""Judges ranks that wait for each other. Seconds of readings can show who is waited for, and never prove a hang."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers.jobs import activity, grouping, ranks, stragglers, symptoms
from kubectl_gpu_top.core.attribution.checks import peer_to_peer

Verdict = Literal["stalled", "straggler", "idle", "unknown", "starting", "working"]
WORST_FIRST: tuple[Verdict, ...] = get_args(Verdict)

_NEW_SECONDS = 60  # A process this young is not yet expected to do anything.
_STARTING = ("Pending", "ContainerCreating", "PodInitializing")  # These are Kubernetes's reasons.
_MAX_MISSING_RANKS = 64
_LOOK_LONGER = "Look again with --duration 5m before anyone ends the job."
_LOOK_EVERYWHERE = "Look at all of its nodes and pods."
_LOOK_INSIDE = (
    "Suspect the network or mismatched collectives. PyTorch's flight recorder (TORCH_NCCL_TRACE_BUFFER_SIZE, "
    "TORCH_NCCL_DUMP_ON_TIMEOUT) or NCCL's RAS service shows which collective waits."
)


@dataclass
class Judgement:
    verdict: Verdict
    evidence: str
    remedy: str | None = None
    suspects: dict[ranks.Rank, str] = field(default_factory=dict)  # Each has its evidence; the strongest is first.
    missing: list[int] = field(default_factory=list)  # These suspected ranks have neither a process nor a pod.
    needs_longer_look: bool = False  # It seems stalled without a hard fault, so it may only be pausing.


def judge_job(group: grouping.Group) -> list[Judgement]:
    """Returns a judgement for each of the job's rank groups."""
    busy = [rank for rank in group.members if rank.activity == "working" or symptoms.makes_progress(rank)]
    judgements = []
    for peers in group.rank_groups:
        judgement = _judge(peers)
        # Pods of one workload may be one job without saying so. One that only spins may then wait for another.
        may_wait = busy and not (judgement.suspects or peers.is_complete or group.has_replicas)
        if judgement.verdict == "stalled" and may_wait:
            evidence = f"{judgement.evidence}; it may be waiting for {_names(busy)}, which is {_doing(busy[0])}"
            judgement = Judgement("unknown", evidence, _LOOK_LONGER)
        elif judgement.verdict == "stalled":
            judgement.needs_longer_look = not _has_hard_fault(peers)
        if judgement.verdict == "stalled" and peers.idle_neighbours and not (judgement.suspects or judgement.missing):
            judgement.evidence += f"; {_names(peers.idle_neighbours)} is idle, and may be part of it"
            judgement.remedy = f"{_LOOK_LONGER} Take a stack trace of the idle process first."
        judgements.append(judgement)
    return judgements


def _has_hard_fault(peers: grouping.RankGroup) -> bool:
    members = peers.members
    is_down = any(rank.absence for rank in members)
    return is_down or bool(symptoms.broken(members) or symptoms.faulty(members, peers.age_seconds))


def is_coming_up(why_not_running: str, age: float | None) -> bool:
    """Tells whether a pod that does not run is still within its time to pull an image and run its init containers."""
    return why_not_running in _STARTING and age is not None and age < symptoms.YOUNG_SECONDS


def why_starting(hosts: list[activity.HostActivity], age: float) -> str | None:
    """Returns why processes that give their GPUs no work may not have begun, or None if they should have by now."""
    busy = next((host for host in hosts if host.progress or host.burns_cpu), None)
    if busy and age < symptoms.YOUNG_SECONDS:
        return f"no GPU work yet; its process is {' and '.join(busy.progress) or 'computing'}"
    return f"no GPU work yet, {age:.0f}s after its start" if age < _NEW_SECONDS else None


def _judge(peers: grouping.RankGroup) -> Judgement:
    members = peers.members
    if unreadable := _judge_lack_of_readings(members):
        return unreadable
    if _with_activity(members, "spinning"):
        return _judge_spinning(peers)
    working, unclear = _with_activity(members, "working"), _with_activity(members, "unclear")
    broken = symptoms.broken(members)
    if broken and (working or unclear or any(rank.absence == "lost" for rank in broken)):
        first = _prefix(list(broken), members) + next(iter(broken.values()))
        return Judgement("unknown", f"{first}, though no rank spins throughout", _LOOK_LONGER, broken)
    if peers.why_incomplete:
        return Judgement("unknown", peers.why_incomplete, _LOOK_EVERYWHERE)
    if unclear:
        return _judge_unclear(unclear, members)
    return _judge_working(peers, working) if working else _judge_without_work(members, peers.age_seconds)


def _judge_lack_of_readings(members: list[ranks.Rank]) -> Judgement | None:
    """Returns `unknown` if a rank was not read, or was read only once."""
    if unread := [rank for rank in members if rank.absence == "unread"]:
        nodes = ", ".join(sorted({rank.node or "?" for rank in unread})[:3])
        return Judgement("unknown", f"{_names(unread)} on {nodes}: {unread[0].why_absent}")
    if any(rank.card and not rank.absence and not rank.card.seconds for rank in members):
        return Judgement("unknown", "one reading can't show a stall", "Run kubectl gpu-top jobs --duration 15s.")
    return None


def _judge_unclear(unclear: list[ranks.Rank], members: list[ranks.Rank]) -> Judgement:
    assert unclear[0].card
    judgement = Judgement("unknown", f"{_prefix(unclear, members)}{unclear[0].card.why_unclear}", _LOOK_LONGER)
    return judgement if _with_activity(members, "working") else _cite_obstacle(judgement, members)


def _judge_working(peers: grouping.RankGroup, working: list[ranks.Rank]) -> Judgement:
    """Judges a group in which some ranks work and none spins."""
    evidence = _how_many(working, peers.members, "work")
    if failed := [rank for rank in peers.members if rank.absence and rank.why_absent not in _STARTING]:
        return Judgement("unknown", f"{evidence}, but {_names(failed)} is not running", _LOOK_LONGER)
    if peers.missing:
        return Judgement("unknown", f"{evidence}, but rank {peers.missing[0]} has no GPU process", _LOOK_LONGER)
    if slow := stragglers.find(working):
        rank, why = next(iter(slow.items()))
        audit = shell.command("kubectl gpu-top audit --node {}", rank.node)
        return Judgement("straggler", f"{evidence}; {rank.title}: {why}", f"See {audit}. {_LOOK_LONGER}", slow)
    cards = [rank.card for rank in working if rank.card]
    if len(cards) > 1 and any(card.sm_clock_mhz is None for card in cards):
        evidence += "; clocks were not read, so a slow rank may be missed"
    if slowed := sum(map(stragglers.is_slowed, cards)):
        evidence += f"; {slowed:,} slowed by heat or power: see audit"
    return Judgement("working", evidence)


def _judge_without_work(members: list[ranks.Rank], age: float) -> Judgement:
    """Judges a group in which no rank works or spins."""
    if absent := [rank for rank in members if rank.absence]:
        evidence = f"{_prefix(absent, members)}not running ({absent[0].why_absent})"
        is_starting = all(is_coming_up(rank.why_absent, age) for rank in absent)
        return Judgement("starting" if is_starting else "idle", evidence, "See kubectl describe pod.")
    if cut_off := [rank for rank in members if rank.is_cut_off]:
        audit = shell.command("kubectl gpu-top audit --node {}", cut_off[0].node)
        return Judgement("unknown", f"{_prefix(cut_off, members)}its node has cut it off from its GPU", f"See {audit}.")
    if evidence_of_start := why_starting([rank.host for rank in members], age):
        return Judgement("starting", evidence_of_start, _LOOK_LONGER)
    if busy := [rank for rank in members if rank.host.progress]:
        return Judgement("unknown", f"no GPU work; {_prefix(busy, members)}{_doing(busy[0])}", _LOOK_LONGER)
    halted = next((f"; {_prefix([rank], members)}{why}" for rank, why in symptoms.broken(members).items()), "")
    return Judgement("idle", f"no GPU work{halted}", "Confirm it with kubectl gpu-top waste --duration 10m.")


def _judge_spinning(peers: grouping.RankGroup) -> Judgement:
    """Judges a group in which some ranks spin, by looking for whom they wait."""
    members = [rank for rank in peers.members if rank.process or rank.activity != "idle" or not peers.has_spare_cards]
    spinning = _how_many(_with_activity(members, "spinning"), members, "spin")
    age = peers.age_seconds
    faulty = symptoms.faulty(members, age)
    if broken := symptoms.broken(members):
        return _stalled(spinning, broken, faulty)
    if peers.why_incomplete:
        return Judgement("unknown", f"{spinning}, but {peers.why_incomplete}", _LOOK_EVERYWHERE)
    if excuse := _judge_wait_for_progress(members, spinning, age):
        return excuse
    if unclear := _with_activity(members, "unclear"):
        return _judge_unclear(unclear, members)
    if down := [rank for rank in members if rank.absence and not is_coming_up(rank.why_absent, age)]:
        return _stalled(spinning, {rank: f"its pod is not running ({rank.why_absent})" for rank in down}, faulty)
    missing = peers.missing[:_MAX_MISSING_RANKS] if all(rank.process for rank in members) else []
    return _judge_standstill(members, spinning, faulty, missing, age)


def _judge_wait_for_progress(members: list[ranks.Rank], spinning: str, age: float) -> Judgement | None:
    """Returns a judgement if some rank still makes progress, for which the spinning ones may rightly wait."""
    working = _with_activity(members, "working")
    busy = working or [rank for rank in members if symptoms.makes_progress(rank)]
    if not busy:
        return None
    is_starting = age < symptoms.YOUNG_SECONDS and not working and all(map(symptoms.may_be_loading, busy))
    evidence = f"waiting for {_names(busy)}, which is {_doing(busy[0])}; {spinning}"
    return Judgement("starting" if is_starting else "unknown", evidence, _LOOK_LONGER)


def _judge_standstill(
    members: list[ranks.Rank], spinning: str, faulty: dict[ranks.Rank, str], missing: list[int], age: float
) -> Judgement:
    """Judges a group in which some ranks spin, none makes progress, and none is plainly broken."""
    still = [rank for rank in members if rank.activity != "spinning" or rank.host.state == "blocked"]
    others_start = any(rank.absence for rank in members) or (age < _NEW_SECONDS and (still or missing))
    if others_start and not faulty:
        return Judgement("starting", f"{spinning}, while the other ranks start", _LOOK_LONGER)
    standing_out = _lone_still_pod(still, members)
    if faulty or (standing_out and not missing):
        return _stalled(spinning, faulty, standing_out)
    if missing:
        remedy = f"{_LOOK_LONGER} Look in its launcher's log for how it ended."
        return Judgement("stalled", f"{spinning}; rank {missing[0]} has no process", remedy, missing=missing)
    return _judge_without_suspect(members, still, spinning)


def _lone_still_pod(still: list[ranks.Rank], members: list[ranks.Rank]) -> dict[ranks.Rank, str]:
    """Returns the still ranks with their evidence, if they were measured and lie in one pod, while most ranks spin."""
    is_one_pod = len({rank.pod_name for rank in still}) == 1 and len(still) < len(members)
    if is_one_pod and _most_spin(members) and all(map(symptoms.is_measured, still)):
        return {rank: symptoms.describe_stillness(rank) for rank in still}
    return {}


def _judge_without_suspect(members: list[ranks.Rank], still: list[ranks.Rank], spinning: str) -> Judgement:
    if unmeasured := [rank for rank in still if not symptoms.is_measured(rank)]:
        return Judgement("unknown", f"{spinning}; what {_names(unmeasured)} does was not read", _LOOK_LONGER)
    if not _most_spin(members):
        return Judgement("unknown", f"{spinning}; most do nothing", _LOOK_LONGER)
    caveat = "" if all(map(symptoms.is_measured, members)) else "; its processes' I/O was not read"
    evidence = f"{spinning}, and no one rank stands out{caveat}"
    return _cite_obstacle(Judgement("stalled", evidence, f"{_LOOK_LONGER} {_LOOK_INSIDE}"), members)


def _cite_obstacle(judgement: Judgement, members: list[ranks.Rank]) -> Judgement:
    """Adds what stands between the ranks' cards, if anything does, and then advises testing that first."""
    if obstacle := symptoms.between_cards(members):
        remedy = f"{_LOOK_LONGER} If it hangs, {peer_to_peer.TRIAL}, and see {peer_to_peer.CODE} in audit."
        return Judgement(judgement.verdict, f"{judgement.evidence}; {obstacle}", remedy)
    return judgement


def _stalled(spinning: str, strongest: dict[ranks.Rank, str], weaker: dict[ranks.Rank, str]) -> Judgement:
    """Returns `stalled` with the suspects of both kinds, and names the first in the evidence and the remedy."""
    suspects = dict(strongest)
    for rank, why in weaker.items():
        suspects[rank] = f"{suspects[rank]}; {why}" if rank in suspects else why
    rank, why = next(iter(suspects.items()))
    look = f"Read the log of {rank.title} on {rank.node}"
    if rank.pod_name:
        look += ": " + shell.command("kubectl logs {} -n {}", rank.pod_name, rank.namespace)
    look += "."
    remedy = f"{_LOOK_LONGER} {'See kubectl describe pod.' if rank.absence == 'not-running' else look}"
    return Judgement("stalled", f"{spinning}; {rank.title}: {why}", remedy, suspects)


def _with_activity(members: list[ranks.Rank], wanted: activity.Activity) -> list[ranks.Rank]:
    return [rank for rank in members if rank.activity == wanted]


def _most_spin(members: list[ranks.Rank]) -> bool:
    return 2 * len(_with_activity(members, "spinning")) >= len(members)


def _doing(rank: ranks.Rank) -> str:
    """Says how a rank makes progress, such as `writing and reading`."""
    return " and ".join(rank.host.progress) if rank.host.progress and rank.activity != "working" else "computing"


def _how_many(subset: list[ranks.Rank], members: list[ranks.Rank], verb: str) -> str:
    """Returns a clause such as `7 of 8 GPUs spin`."""
    if len(members) == 1:
        return f"the GPU {verb}s"
    if len(subset) == len(members) == 2:
        return f"both GPUs {verb}"
    return f"{'all' if len(subset) == len(members) else f'{len(subset):,} of'} {len(members):,} GPUs {verb}"


def _prefix(subset: list[ranks.Rank], members: list[ranks.Rank]) -> str:
    """Names the ranks that the following words are about, unless that is all of them."""
    return "" if len(subset) == len(members) else f"{_names(subset)}: "


def _names(subset: list[ranks.Rank]) -> str:
    """Names the first rank and counts the others. The devices of a pod that was not read share one title."""
    return text.some(list(dict.fromkeys(rank.title for rank in subset)), 1)
