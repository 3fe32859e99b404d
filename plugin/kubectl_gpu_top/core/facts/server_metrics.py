"""Turns an inference server's reply into a `Reading`. A tenant writes the reply, so all of it is bounded."""

import collections
import functools
import itertools
import re
from collections.abc import Callable

from prometheus_client import parser
from prometheus_client.samples import Sample

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import server_series, servers

MAX_REPLY_BYTES = 4 * 2**20
MAX_MODELS = 16
MAX_MODEL_NAME_LENGTH = 200
# These limit only the lines that are parsed, which costs far more than dropping the others.
_MAX_LINES = 2000
_MAX_LINE_BYTES = 2048
_MAX_PARSED_BYTES = 256 * 2**10
# A larger value is not believed.
_MAX_REQUESTS_AT_ONCE = 10**7
_MAX_COUNT = 2**53

_ANY_METRIC = re.compile(rb"^(?:# (?:HELP|TYPE) |[A-Za-z_:][\w:]*(?:\{| [-+]?\d\S*\r?$))", re.MULTILINE)
_CHECK_PORT = "Check that this is the port of its metrics; the annotation gpu-top/server: ENGINE:PORT names another."

_SamplesByName = dict[str, list[Sample]]


class BadReplyError(errors.GpuTopError):
    """Says why a reply tells nothing about the server's load. It never quotes the reply."""


def parse(engine: str, body: bytes, taken_at: float) -> servers.Reading:
    """Returns what the reply says, or raises `BadReplyError`. A figure that is missing or absurd is None."""
    dialect = server_series.BY_ENGINE[engine]
    samples = _parse_lines(_wanted_lines(dialect, body))
    has_not_counted = _has_not_counted_yet(engine, samples, body)
    if not samples and not has_not_counted:
        raise _explain_lack_of_series(engine, body)
    return servers.Reading(
        taken_at,
        models=_models(samples),
        running=_figure(samples, dialect.running, _MAX_REQUESTS_AT_ONCE),
        waiting=_figure(samples, dialect.waiting, _MAX_REQUESTS_AT_ONCE),
        kv_cache_fraction=_kv_cache_fraction(samples, dialect),
        prompt_tokens=_figure(samples, dialect.prompt_tokens),
        generated_tokens=_figure(samples, dialect.generated_tokens),
        finished_requests=_figure(samples, dialect.finished_requests),
        preemptions=_figure(samples, dialect.preemptions),
        steps=_figure(samples, dialect.steps),
        finished_stages=_figure(samples, dialect.finished_stages, combine=_sum),
        is_asleep=_figure(samples, dialect.awake, limit=1, combine=_highest) == 0,
        awaits_first_request=has_not_counted,
    )


@functools.cache
def _line_pattern(dialect: server_series.Dialect) -> re.Pattern[bytes]:
    """Matches the dialect's series by their whole names. A pattern that starts with a newline is found fastest."""
    names = {name for choices in dialect for series in choices for name in (series.name, series.plus) if name}
    return re.compile(rf"\n[ \t]*((?:{'|'.join(map(re.escape, sorted(names)))})\b[{{ \t].*)".encode())


def _wanted_lines(dialect: server_series.Dialect, body: bytes) -> list[bytes]:
    """Drops the lines that are not needed. Too many are an error, since a part of them would give a wrong total."""
    if len(body) > MAX_REPLY_BYTES:
        raise BadReplyError(f"its reply is over {MAX_REPLY_BYTES // 2**20} MiB", _CHECK_PORT, "metrics-too-large")
    matches = _line_pattern(dialect).finditer(b"\n" + body)
    lines = [match[1] for match in itertools.islice(matches, _MAX_LINES + 1)]
    sizes = [len(line) for line in lines]
    if len(lines) > _MAX_LINES or sum(sizes) > _MAX_PARSED_BYTES or max(sizes, default=0) > _MAX_LINE_BYTES:
        remedy = "Give the server's metrics fewer or shorter labels."
        raise BadReplyError("its metrics have too many series or labels", remedy, "metrics-too-large")
    return lines


def _parse_lines(lines: list[bytes]) -> _SamplesByName:
    samples: _SamplesByName = {}
    try:
        for family in parser.text_string_to_metric_families(b"\n".join(lines).decode(errors="replace")):
            for sample in family.samples:
                samples.setdefault(sample.name, []).append(sample)
    except (ValueError, IndexError, OverflowError):
        raise BadReplyError("its metrics are not in Prometheus's text format", _CHECK_PORT, "not-metrics") from None
    return samples


def _has_not_counted_yet(engine: str, samples: _SamplesByName, body: bytes) -> bool:
    """Tells whether the engine answers, but has yet to create its counters."""
    if engine not in server_series.COUNT_FROM_FIRST_USE:
        return False
    dialect = server_series.BY_ENGINE[engine]
    counters = (*dialect.prompt_tokens, *dialect.generated_tokens, *dialect.finished_requests)
    is_the_engine = bool(samples) or (engine in server_series.START_WITHOUT_SERIES and not body.strip())
    return is_the_engine and not any(series.name in samples for series in counters)


def _explain_lack_of_series(engine: str, body: bytes) -> BadReplyError:
    start = body.lstrip()[:1]
    if start == b"<":
        return BadReplyError("it answered with a web page, not with metrics", _CHECK_PORT, "not-metrics")
    if start in (b"{", b"["):
        return BadReplyError("it answered with JSON, not with metrics", _CHECK_PORT, "not-metrics")
    if start and not _ANY_METRIC.search(body):
        return BadReplyError("its reply is not in Prometheus's text format", _CHECK_PORT, "not-metrics")
    return BadReplyError(f"its reply has none of {engine}'s metrics", "Turn the server's metrics on.", "no-metrics")


def _models(samples: _SamplesByName) -> list[str]:
    labels = (sample.labels for sample in itertools.chain.from_iterable(samples.values()))
    names = {label.get("model_name") or label.get("model", "") for label in labels}
    return sorted({name[:MAX_MODEL_NAME_LENGTH] for name in names if name})[:MAX_MODELS]


def _kv_cache_fraction(samples: _SamplesByName, dialect: server_series.Dialect) -> float | None:
    """Returns how full the fullest cache is, since that is the one that holds requests back."""
    fraction = _figure(samples, dialect.kv_cache_fraction, limit=1, combine=_highest)
    if fraction is not None:
        return fraction
    used, blocks = _figure(samples, dialect.kv_blocks_used), _figure(samples, dialect.kv_blocks)
    return used / blocks if used is not None and blocks and used <= blocks else None


def _highest(samples: list[Sample]) -> float:
    return float(max(sample.value for sample in samples))


def _sum(samples: list[Sample]) -> float:
    return float(sum(sample.value for sample in samples))


def _total(samples: list[Sample]) -> float:
    """Adds up one series, counting each request once."""
    name = samples[0].name
    if name in server_series.TOTALLED_OVER_PRIORITIES:
        samples = [sample for sample in samples if not sample.labels.get("priority")] or samples
    by_model: dict[str | None, float] = collections.defaultdict(float)
    for sample in _without_repeats(samples):
        by_model[sample.labels.get("model")] += sample.value
    return max(by_model.values()) if name in server_series.COUNTED_BY_EACH_STAGE else sum(by_model.values())


def _without_repeats(samples: list[Sample]) -> list[Sample]:
    """Keeps the highest sample among ranks that work on the same requests. Only data-parallel ranks have their own."""
    highest = {}
    for sample in sorted(samples, key=lambda sample: sample.value):
        own_labels = (item for item in sample.labels.items() if item[0] == "dp_rank" or not item[0].endswith("_rank"))
        highest[frozenset(own_labels)] = sample
    return list(highest.values())


def _figure(
    samples: _SamplesByName,
    choices: server_series.Choices,
    limit: float = _MAX_COUNT,
    combine: Callable[[list[Sample]], float] = _total,
) -> float | None:
    """Returns the value of the first series that the reply has. One absurd sample makes all of it unknown."""
    for series in choices:
        if found := _matching(samples, series):
            parts = [found, samples[series.plus]] if series.plus in samples else [found]
            if not all(0 <= sample.value <= limit for part in parts for sample in part):  # NaN fails this too.
                return None
            return sum(map(combine, parts))
    return None


def _matching(samples: _SamplesByName, series: server_series.Series) -> list[Sample]:
    named = samples.get(series.name, [])
    return [sample for sample in named if series.where is None or series.where in sample.labels.items()]
