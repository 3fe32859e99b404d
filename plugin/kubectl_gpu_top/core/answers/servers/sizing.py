"""Says how many replicas would have carried a workload's peak, and what to do about the others."""

import math
from typing import NamedTuple

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.servers import scaling, verdicts
from kubectl_gpu_top.core.answers.servers.grouping import Workload
from kubectl_gpu_top.core.attribution import usage

_FILLED_SHARE = 0.6  # The peak may fill so much of the replicas that remain. The rest is headroom.
_FOR_AVAILABILITY = 2


class Advice(NamedTuple):
    """Adds to a workload's judgement."""

    evidence: str | None = None
    remedy: str | None = None
    replicas_needed: int | None = None
    monthly_saving: float | None = None
    autoscaler: str | None = None
    command: str | None = None


def for_light(workload: Workload, costs: list[float | None], currency: str | None, owners: scaling.Owners) -> Advice:
    """Sizes a workload in which nothing waited or was preempted. `costs` has each replica's hourly cost."""
    loads = [group.load for group in workload.groups]
    peak = usage.total(verdicts.peak_share(own) if own.max_running else None for own in loads)
    are_alike = len(set(costs)) == 1 and len({tuple(own.models) for own in loads}) == 1
    if peak is None or not are_alike or workload.is_disaggregated:
        return Advice()
    enough = max(1, math.ceil(peak / _FILLED_SHARE))
    needed = max(enough, _FOR_AVAILABILITY) if len(loads) > _FOR_AVAILABILITY else enough
    if needed >= len(loads):
        return Advice(replicas_needed=len(loads))
    evidence = f"{enough} of {len(loads)} replicas would have carried the peak with headroom"
    if needed > enough:
        evidence += f", and {needed} leave a spare"
    elif needed < _FOR_AVAILABILITY:
        evidence += ", but with no spare if it fails"
    window = text.duration(min(own.seconds for own in loads))
    limit = text.plural(min(own.max_running or 0 for own in loads), "request")
    caution = f"A window of {window} says nothing of the daily peak, so check that first."
    caution += f" This assumes that a replica can run {limit} at once."
    _, saving = prices.hourly_and_monthly(None if costs[0] is None else costs[0] * (len(loads) - needed))
    if saving:
        evidence += f"; {needed} would save {saving:,.0f} {f'{currency} ' if currency else ''}a month"
    change = owners.change(workload, needed)
    return Advice(evidence, f"{caution} {_sentence(change)}", needed, saving, change.autoscaler, change.command)


def for_idle(workload: Workload, owners: scaling.Owners) -> Advice:
    """Advises ending only a server that has had no request for long. One that has served may just be between two."""
    loads = [group.load for group in workload.groups]
    if not all(own.has_had_no_request for own in loads):
        return Advice()
    if any(own.is_new for own in loads):
        return Advice("it is too new to advise ending it")
    change, ask = owners.change(workload, 0), "Ask its owner whether it is needed."
    if change.autoscaler:  # Not all of them can scale to zero.
        return Advice(remedy=f"{ask} {change.autoscaler} owns the count.", autoscaler=change.autoscaler)
    return Advice(remedy=f"{ask} If not: {change.command}" if change.command else ask, command=change.command)


def _sentence(change: scaling.Change) -> str:
    return f"{change.words}: {change.command}" if change.command else change.words
