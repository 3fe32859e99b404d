"""Works out one server's load from its readings. Rates come from counters, since gauges go stale."""

import functools
import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec

from kubectl_gpu_top.core import errors, text
from kubectl_gpu_top.core.answers.arithmetic import known
from kubectl_gpu_top.core.facts import no_contact, objects, server_series, serving
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.servers import Endpoint, Reading, Scrapes

# A `quiet` server had no request in the window, and has served before.
Use = Literal["never-used", "quiet", "serving", "unknown"]
Figure = Callable[[Reading], float | None]

STARTING_SECONDS = 30 * 60  # A large model takes much of this time to load.
_RECENT_SECONDS = 5
# These engines send themselves a short request when they start, and their health checks generate a token.
_WARMS_UP = ("sglang",)
_WARM_UP_REQUESTS = 1
_MAX_CHECK_TOKENS_PER_SECOND = 1
# Unless they are told otherwise, these engines run at least so many requests at once.
_DEFAULT_MAX_RUNNING = {"vllm": 128, "sglang": 48}


@dataclass(frozen=True)
class Load:
    """Holds what one pod's metrics said over the window. Without readings, every figure is None."""

    engine: str
    readings: list[Reading]
    problem: errors.Problem | None = None
    age_seconds: float | None = None  # This counts from the start of the server's container.
    max_running: int | None = None  # It runs no more requests at once.
    is_current: bool = False  # It has readings, and still answered when the window ended.

    @functools.cached_property
    def intervals(self) -> list[tuple[Reading, Reading]]:
        """Has the pairs of successive readings, except those across a restart."""
        pairs = itertools.pairwise(self.readings)
        return [(old, new) for old, new in pairs if new.taken_at > old.taken_at and not _any_counter_fell(old, new)]

    @property
    def seconds(self) -> float:
        return sum(new.taken_at - old.taken_at for old, new in self.intervals)

    @property
    def models(self) -> list[str]:
        return sorted({model for reading in self.readings for model in reading.models})

    def mean(self, gauge: Figure) -> float | None:
        values = known(map(gauge, self.readings))
        return statistics.fmean(values) if values else None

    def peak(self, gauge: Figure) -> float | None:
        return max(known(map(gauge, self.readings)), default=None)

    def share_of_readings(self, gauge: Figure) -> float:
        """Returns the share of the readings in which a gauge was above zero."""
        return sum(bool(gauge(reading)) for reading in self.readings) / max(1, len(self.readings))

    def rate(self, counter: Figure) -> float | None:
        """Returns a counter's rise in a second, over the intervals that have it at both ends."""
        rise = seconds = 0.0
        for old, new in self.intervals:
            before, after = counter(old), counter(new)
            if before is not None and after is not None:
                rise += after - before
                seconds += new.taken_at - old.taken_at
        return rise / seconds if seconds else None

    @property
    def requests_running(self) -> float | None:
        return self.mean(running)

    @property
    def requests_waiting(self) -> float | None:
        return self.mean(waiting)

    @property
    def kv_cache_percent(self) -> float | None:
        fraction = self.mean(kv_cache)
        return None if fraction is None else 100 * fraction

    @property
    def generated_tokens_per_second(self) -> float | None:
        """Is unknown while requests run and none has ended, since some engines count tokens only at the end."""
        rate = self.rate(generated_tokens)
        if rate == 0 and self.peak(running) and self.rate(steps) != 0:
            return None
        return rate

    @property
    def can_report_cache(self) -> bool:
        dialect = server_series.BY_ENGINE.get(self.engine)
        return dialect is None or bool(dialect.kv_cache_fraction)

    @property
    def only_reads_prompts(self) -> bool:
        """Tells whether it reads prompts and generates nothing. Such requests end too soon for a gauge to show them."""
        return bool(self.rate(prompt_tokens)) and self.rate(generated_tokens) == 0

    @property
    def share_at_work(self) -> float:
        """Returns the share of the window in which it was seen to have requests."""
        if not self.only_reads_prompts:
            return self.share_of_readings(running)
        return statistics.fmean(
            bool(new.running) or new.prompt_tokens != old.prompt_tokens for old, new in self.intervals
        )

    @property
    def still_seconds(self) -> float:
        """Says for how long, up to the last reading, requests ran and the engine made no step."""
        latest_first = reversed(list(itertools.pairwise(self.readings)))
        still = itertools.takewhile(lambda pair: _stood_still(*pair), latest_first)
        return sum(new.taken_at - old.taken_at for old, new in still)

    @functools.cached_property
    def had_requests(self) -> bool | None:
        """Tells whether a request ran, waited or ended in the window. Only a counter can show that none did."""
        if self.peak(running) or self.peak(waiting) or self.rate(finished_requests) or self.rate(finished_stages):
            return True
        token_rates = known([self.rate(generated_tokens), self.rate(prompt_tokens)])
        of_health_checks = _MAX_CHECK_TOKENS_PER_SECOND if self.engine in _WARMS_UP else 0
        if max(token_rates, default=0) > of_health_checks:
            return True
        if self._a_counter_appeared:
            return True
        if self.has_restarted:
            return None
        # Without a gauge of running requests, only the lack of finished ones says that there were none.
        is_counted = self.rate(finished_requests) is not None or (token_rates and self.peak(running) is not None)
        return False if is_counted or self._has_served is False else None

    @property
    def has_restarted(self) -> bool:
        return any(itertools.starmap(_any_counter_fell, itertools.pairwise(self.readings)))

    @property
    def _a_counter_appeared(self) -> bool:
        """Tells whether requests began to be counted in the window. Some engines add a series on its first use."""
        return any(old.awaits_first_request and new.finished_requests for old, new in self.intervals)

    @property
    def _has_served(self) -> bool | None:
        """Tells whether the server has had a request since it started, other than its own warm-up."""
        if not self.readings:
            return None
        last = self.readings[-1]
        if self.engine in _WARMS_UP and last.finished_requests is not None:
            return last.finished_requests > _WARM_UP_REQUESTS
        if any(known([last.finished_requests, last.generated_tokens, last.prompt_tokens])):
            return True
        if last.awaits_first_request:
            return False
        return None if last.finished_requests is None and None in (last.generated_tokens, last.running) else False

    @property
    def has_had_no_request(self) -> bool:
        """Tells whether the counters, which reach back to the server's start, show no request at all."""
        return self.had_requests is False and self._has_served is False

    @property
    def is_new(self) -> bool:
        return self.age_seconds is not None and self.age_seconds < STARTING_SECONDS

    @property
    def use(self) -> Use:
        """Says what the server is used for. That of one which has just started, and had no request, is unknown."""
        if self.had_requests or self.has_restarted:  # Only a counter that has counted requests can fall.
            return "serving"
        if self.had_requests is None or not self.is_current:
            return "unknown"
        if self.has_had_no_request:
            return "unknown" if self.is_new else "never-used"
        return "quiet"

    @property
    def no_request_since(self) -> str:
        """Describes a server that has had no request."""
        warm_up = " but its warm-up" if self.peak(finished_requests) else ""
        when = "" if self.age_seconds is None else f", {_long_duration(self.age_seconds)} ago"
        return f"no request{warm_up} since it started{when}"


def of_pod(cluster: Cluster, pod: objects.Pod) -> Load:
    """Returns what the pod's own metrics said."""
    if (server := pod.server) is None:
        return Load("", [])
    scrapes = (cluster.snapshot.servers or {}).get(pod.metadata.uid, Scrapes())
    max_running = _DEFAULT_MAX_RUNNING.get(server.engine) if server.max_running is None else server.max_running or None
    problem, age_seconds = _problem(pod, server, scrapes), _age_seconds(cluster, pod)
    return Load(server.engine, scrapes.readings, problem, age_seconds, max_running, _is_current(cluster, scrapes))


def _is_current(cluster: Cluster, scrapes: Scrapes) -> bool:
    """Tells whether the readings reach the end of the window. A failure before that loses only one of them."""
    if not (scrapes.readings and scrapes.problem):
        return bool(scrapes.readings)
    is_recent = abs(cluster.snapshot.taken_at.timestamp() - scrapes.readings[-1].taken_at) <= _RECENT_SECONDS
    return is_recent and len(scrapes.readings) > 2


def _problem(pod: objects.Pod, server: Endpoint, scrapes: Scrapes) -> errors.Problem | None:
    """Returns why readings are missing. A server that turns out to have no metrics is told how to turn them on."""
    if server.port is None:
        return no_contact.explain(server)
    if scrapes.problem and scrapes.problem.code == "no-metrics":
        engine = "ray" if serving.RAY_LABEL in pod.metadata.labels else server.engine  # Ray sets its engine's flags.
        switched_off = no_contact.explain(msgspec.structs.replace(server, engine=engine, why_not="metrics-off"))
        return msgspec.structs.replace(scrapes.problem, remedy=switched_off.remedy)
    return scrapes.problem


def _age_seconds(cluster: Cluster, pod: objects.Pod) -> float | None:
    for status in pod.statuses:
        state = status.state.running
        if pod.server and status.name == pod.server.container and state and state.started_at:
            return max(0.0, (cluster.snapshot.taken_at - state.started_at).total_seconds())
    return None


def _long_duration(seconds: float) -> str:
    days = int(seconds // 86400)
    return text.plural(days, "day") if days >= 2 else text.duration(seconds)


def running(reading: Reading) -> float | None:
    return reading.running


def waiting(reading: Reading) -> float | None:
    return reading.waiting


def kv_cache(reading: Reading) -> float | None:
    return reading.kv_cache_fraction


def prompt_tokens(reading: Reading) -> float | None:
    return reading.prompt_tokens


def generated_tokens(reading: Reading) -> float | None:
    return reading.generated_tokens


def finished_requests(reading: Reading) -> float | None:
    return reading.finished_requests


def finished_stages(reading: Reading) -> float | None:
    return reading.finished_stages


def preemptions(reading: Reading) -> float | None:
    return reading.preemptions


def steps(reading: Reading) -> float | None:
    return reading.steps


def _any_counter_fell(old: Reading, new: Reading) -> bool:
    counters = (prompt_tokens, generated_tokens, finished_requests, preemptions, steps)
    ends = ((counter(old), counter(new)) for counter in counters)
    return any(before is not None and after is not None and after < before for before, after in ends)


def _stood_still(old: Reading, new: Reading) -> bool:
    """Tells whether requests ran and nothing moved. A long prefill generates no token, but it fills the cache."""
    signs_of_work = (steps, prompt_tokens, generated_tokens, kv_cache)
    if not (old.running and new.running) or new.steps is None or new.is_asleep:
        return False
    return all(sign(old) == sign(new) for sign in signs_of_work)
