"""Judges each replica by its requests, and a workload by its replicas. The cards' figures have no say."""

from typing import Literal, NamedTuple

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.answers.servers import load
from kubectl_gpu_top.core.answers.servers.grouping import Group

Verdict = Literal["stuck", "saturated", "idle", "light", "unknown", "busy"]  # The worst comes first.
Mark = Literal["stuck", "starved"]

_STUCK_SECONDS = 20
_STALE_GAUGE_SECONDS = {"sglang": 30}  # Its gauge may still show a request for so long after the last one ended.
_MOST = 0.5  # of the readings
_QUEUE_SHARE = 0.1  # A queue that is shorter than this share of the running requests only awaits the next step.
_LIGHT_SHARE = 0.3  # of what a replica can hold
_USUAL_MAX_RUNNING = 32  # This stands in for a limit that is not known, but never to advise fewer replicas.
_STARVED_SHARE = 0.05  # of what the other replicas run
_ENOUGH_TO_SHARE = 2  # With fewer requests running on each of the others, one replica may have none by chance.
_CHECK_ROUTING = "Check how requests are routed to the replicas."
_LOOK_LONGER = "Look longer, with --duration 2m."


class Judgement(NamedTuple):
    verdict: Verdict
    evidence: str
    remedy: str | None = None
    mark: Mark | None = None


Judged = list[tuple[Group, Judgement]]


def judge_replicas(groups: list[Group]) -> Judged:
    """Judges each replica. Those that prefill are compared only with each other."""
    decoding = [group for group in groups if not group.is_prefill]
    return _judge_peers(decoding) + _judge_peers([group for group in groups if group.is_prefill])


def _judge_peers(groups: list[Group]) -> Judged:
    """Marks the replicas that get almost none of the requests which keep the others at work."""
    running = [group.load.requests_running for group in groups]
    all_running, others = sum(filter(None, running)), sum(value is not None for value in running) - 1
    judged = []
    for group, own in zip(groups, running, strict=True):
        judgement = _judge(group)
        is_comparable = others and group.load.seconds and judgement.verdict in ("idle", "light")
        if own is not None and is_comparable:
            elsewhere = (all_running - own) / others
            if elsewhere >= _ENOUGH_TO_SHARE and own <= _STARVED_SHARE * elsewhere:
                judgement = _starved(judgement, elsewhere)
        judged.append((group, judgement))
    return judged


def _starved(judgement: Judgement, elsewhere: float) -> Judgement:
    evidence = f"{judgement.evidence}, while the other replicas run {elsewhere:,.0f} each"
    return Judgement(judgement.verdict, evidence, _CHECK_ROUTING, "starved")


def _judge(group: Group) -> Judgement:
    """Judges one replica. Of one that has stopped answering, only trouble is reported."""
    judgement = _judge_readings(group)
    if (
        (problem := group.load.problem)
        and not group.load.is_current
        and judgement.verdict not in ("stuck", "saturated")
    ):
        return Judgement("unknown", problem.reason, problem.remedy)
    return judgement


def _judge_readings(group: Group) -> Judgement:
    own = group.load
    if own.had_requests is None:
        return _unknown(own)
    if not own.had_requests:
        return _all_idle([own])
    why_saturated = _why_saturated(own)
    if own.still_seconds:
        stood_still = f"requests run, and the engine made no step in {text.duration(own.still_seconds)}"
        if own.still_seconds >= _STUCK_SECONDS + _STALE_GAUGE_SECONDS.get(own.engine, 0):
            logs = shell.command("kubectl logs {} -n {}", group.name, group.leader.metadata.namespace)
            return Judgement("stuck", stood_still, f"Rule out a very long prompt, and read its log: {logs}", "stuck")
        if own.still_seconds >= own.seconds and not why_saturated:
            return Judgement("unknown", f"{stood_still}, which a long prompt could explain", _LOOK_LONGER)
    if why_saturated:
        remedy = "Add replicas if kubectl gpu-top capacity shows room for them, or raise the limit of their autoscaler."
        return Judgement("saturated", why_saturated, remedy)
    if own.peak(load.waiting) is None:
        return Judgement("unknown", "it serves requests, but does not report how many wait")
    if not own.seconds:
        return _unknown(own)
    return Judgement("light" if _is_light(own) else "busy", _peaks([own]))


def _unknown(own: load.Load) -> Judgement:
    if own.problem:
        return Judgement("unknown", own.problem.reason, own.problem.remedy)
    if not own.readings:
        return Judgement("unknown", "its metrics were not read")
    if len(own.readings) == 1:
        return Judgement("unknown", "one reading can't show its load", _LOOK_LONGER)
    if own.has_restarted:
        return Judgement("unknown", "it restarted during the window", _LOOK_LONGER)
    if own.readings[-1].awaits_first_request:
        return Judgement("unknown", "it has no counter of requests yet, and creates one for its first request")
    return Judgement("unknown", "its metrics count no requests")


def _why_saturated(own: load.Load) -> str | None:
    waiting = own.requests_waiting or 0
    if own.share_of_readings(load.waiting) > _MOST and waiting >= _QUEUE_SHARE * (own.requests_running or 0):
        return f"requests kept waiting, up to {own.peak(load.waiting):,.0f} at once"
    return "the KV cache ran out, and requests were preempted" if own.rate(load.preemptions) else None


def peak_share(own: load.Load) -> float | None:
    """Returns how much of one replica the peak took, by cache or by requests, or None if no limit is known."""
    cache, running = own.peak(load.kv_cache), own.peak(load.running)
    if running is None or own.only_reads_prompts:
        return None
    if own.max_running and not own.can_report_cache:
        return running / own.max_running
    if cache is None or (running and not cache):  # A model that only embeds uses no cache.
        return None
    return max(cache, running / (own.max_running or _USUAL_MAX_RUNNING))


def _is_light(own: load.Load) -> bool:
    """Tells whether nothing waited, and the peak was far below the limit or the server was mostly without requests."""
    if own.peak(load.waiting):
        return False
    share = peak_share(own)
    if share is not None and (share <= _LIGHT_SHARE or own.can_report_cache):
        return share <= _LIGHT_SHARE
    return own.peak(load.running) is not None and own.share_at_work < _MOST


def _peaks(loads: list[load.Load]) -> str:
    """Describes the highest load of any one replica."""
    parts = []
    for gauge, words in (
        (load.running, "{:,.0f} running"),
        (load.waiting, "{:,.0f} waiting"),
        (load.kv_cache, "{:.0%} of the KV cache"),
    ):
        peaks = [peak for own in loads if (peak := own.peak(gauge)) is not None]
        parts += [words.format(max(peaks))] if peaks else []
    if prompts := [own.rate(load.prompt_tokens) or 0 for own in loads if own.only_reads_prompts]:
        parts.append(f"{max(prompts):,.0f} prompt tokens a second")
    if rates := known(own.rate(load.finished_requests) for own in loads if own.peak(load.running) is None):
        parts.append(f"{max(rates):,.1f} requests a second")  # Triton does not say how many run.
    return f"at most {', '.join(parts)}{' on a replica' if len(loads) > 1 else ''}"


def judge_workload(judged: Judged) -> Judgement:
    """Lets trouble in any replica speak for the workload. Anything better needs all replicas to be known."""
    verdicts = {judgement.verdict for _, judgement in judged}
    loads = [group.load for group, _ in judged]
    starved = [group.name for group, judgement in judged if judgement.mark == "starved"]
    if trouble := next((verdict for verdict in ("stuck", "saturated", "unknown") if verdict in verdicts), None):
        whole = _by_its_worst(judged, trouble)
    elif verdicts == {"idle"}:
        whole = _all_idle(loads)
    else:
        whole = Judgement("busy" if "busy" in verdicts else "light", _peaks(loads))
    if starved and whole.verdict not in ("stuck", "unknown"):
        evidence = f"{whole.evidence}; almost no request reaches {text.some(starved)}"
        return Judgement(whole.verdict, evidence, _CHECK_ROUTING)
    return whole


def _by_its_worst(judged: Judged, verdict: str) -> Judgement:
    worst = [(group, judgement) for group, judgement in judged if judgement.verdict == verdict]
    group, judgement = max(worst, key=lambda pair: pair[0].load.requests_waiting or 0)
    evidence = judgement.evidence
    if len(worst) < len(judged):
        evidence = (
            f"{len(worst)} of {len(judged)} replicas, {'such as ' if len(worst) > 1 else ''}{group.name}: {evidence}"
        )
    has_room = any(own.verdict in ("idle", "light") and peer.is_prefill == group.is_prefill for peer, own in judged)
    remedy = _CHECK_ROUTING if verdict == "saturated" and has_room else judgement.remedy
    return Judgement(judgement.verdict, evidence, remedy)


def _all_idle(loads: list[load.Load]) -> Judgement:
    if windows := [own.seconds for own in loads if not own.has_had_no_request]:
        evidence = f"no request in {text.duration(min(windows))}, though it has served before"
    else:
        evidence = min(loads, key=lambda own: own.age_seconds or 0).no_request_since
    is_asleep = all(own.readings[-1].is_asleep for own in loads)
    return Judgement("idle", f"{evidence}; its model is asleep" if is_asleep else evidence)
