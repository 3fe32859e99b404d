"""Queries Prometheus's HTTP API, and turns its failures into our own errors."""

import functools
import math
import os
import re
import ssl
import time
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import urllib3

from kubectl_gpu_top import net
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import decoding
from kubectl_gpu_top.core.history import grids, promql

T = TypeVar("T")
Labels = dict[str, str]
Get = Callable[[str, Mapping[str, str], Mapping[str, str]], tuple[int, bytes]]  # path, query, headers

NOT_PROMETHEUS = "Check that it is Prometheus 2.26 or later, or compatible, and that no proxy rewrites its replies."
_CONNECT_SECONDS = 10.0
_MAX_REPLY_BYTES = 1 << 28
_MAX_DEPTH = 32  # Prometheus's own replies have six levels.
_MAX_POINTS = 200  # A series has at most this many in one reply, so a longer window makes no reply larger.
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_UNDECODABLE = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)
_TOO_HEAVY = re.compile(r"too many (samples|points)|exceed|timed out|timeout|limit", re.IGNORECASE)


class TooHeavyError(errors.GpuTopError):
    """A query hit one of the server's limits. A shorter one may not."""


class _Series(msgspec.Struct, gc=False):
    metric: Labels
    values: list[tuple[float, str]] = []
    value: tuple[float, str] | None = None  # An instant query has this in place of `values`.


class _Matrix(msgspec.Struct):
    result: list[_Series]


class _Reply(msgspec.Struct, Generic[T]):
    status: str
    data: T
    warnings: list[str] | None = None
    is_partial: bool = msgspec.field(default=False, name="isPartial")  # VictoriaMetrics sends no warning.


class _Failure(msgspec.Struct):
    error: str
    error_type: str = msgspec.field(name="errorType")


def read_body(response: urllib3.BaseHTTPResponse, server: str, deadline: float) -> bytes:
    """Returns the unzipped reply. Raises if it is too large, or `time.monotonic()` reaches the deadline first."""
    pieces, size = [], 0
    while piece := response.read1(1 << 16, decode_content=True):
        pieces.append(piece)
        size += len(piece)
        if size > _MAX_REPLY_BYTES:
            raise errors.GpuTopError(
                f"a reply of {server} is larger than {_MAX_REPLY_BYTES >> 20} MiB, the most that is read",
                "Try a shorter --since, or choose one cluster with --prometheus-match.",
            )
        if time.monotonic() > deadline:
            raise TimeoutError("its answer did not end")
    return b"".join(pieces)


def _is_too_deep(body: bytes) -> bool:
    """Tells whether JSON is nested too deeply. Each round removes the innermost brackets that are outside strings."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(bytes.maketrans(b"{}", b"[]"), _NOT_STRUCTURE).replace(b'""', b"")
    brackets = re.sub(rb'"[^"]*"', b"", structure)
    for _ in range(_MAX_DEPTH):
        if b"[" * (_MAX_DEPTH + 1) in brackets:
            return True
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets


def _error_message(body: bytes) -> str:
    """Returns Prometheus's own words for a failure. Anything else could hold secrets, and gives an empty string."""
    try:
        message = msgspec.json.decode(body, type=_Failure).error
    except _UNDECODABLE:
        return ""
    # VictoriaMetrics quotes the query, even several times, before it says what is wrong.
    return promql.STRING.sub(lambda quote: quote[0] if len(quote[0]) < 60 else '"..."', message)


class Direct:
    """Sends requests straight to a URL. Redirects are not followed, so that credentials go nowhere else."""

    def __init__(self, url: str, token: str | None, ca_file: str | None, timeout_seconds: float) -> None:
        parts = urllib.parse.urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{host}{parts.path.rstrip('/').removesuffix('/api/v1')}"
        self._timeout_seconds = timeout_seconds
        self._headers = urllib3.make_headers(accept_encoding="gzip", user_agent=net.USER_AGENT)
        if token or login:
            net.refuse_clear_text(url, "the Prometheus token" if token else "the Prometheus password")
        if token:
            if not re.fullmatch(r"[!-~]+", token):
                raise errors.GpuTopError("the Prometheus token holds characters that HTTP forbids", "Give it alone.")
            self._headers["authorization"] = f"Bearer {token}"
        elif login:
            self._headers["authorization"] = net.basic(login)
        try:
            authorities = decoding.certificates(Path(ca_file).read_bytes()) if ca_file else None
            context = ssl.create_default_context(cadata=authorities) if parts.scheme == "https" else None
        except (OSError, ValueError) as error:
            reason = f"can't use {ca_file} as --prometheus-ca: {getattr(error, 'strerror', error)}"
            raise errors.GpuTopError(reason, "Give a file of PEM certificates.") from error
        try:
            self._pool = net.pool(net.proxy_for(url, os.environ), ssl_context=context)
        except ValueError as error:
            remedy = "Check HTTPS_PROXY and HTTP_PROXY."
            raise errors.GpuTopError("the proxy's address is not usable", remedy) from error

    def get(self, path: str, query: Mapping[str, str], headers: Mapping[str, str]) -> tuple[int, bytes]:
        deadline = time.monotonic() + self._timeout_seconds
        try:
            with self._pool.urlopen(
                "GET",
                f"{self.url}{path}?{urllib.parse.urlencode(query)}",
                headers={**self._headers, **headers},
                timeout=urllib3.Timeout(self._timeout_seconds, connect=_CONNECT_SECONDS),
                retries=False,
                redirect=False,
                preload_content=False,
            ) as response:
                return response.status, read_body(response, self.url, deadline)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: BaseException) -> errors.GpuTopError:
        error = errors.root_cause(error)
        if isinstance(error, ssl.SSLCertVerificationError):
            reason = f"the certificate of {self.url} is not trusted: {error.verify_message}"
            return errors.GpuTopError(reason, "Pass the CA that signed it as --prometheus-ca FILE.")
        remedy = "Check the URL and the network. For one inside the cluster, use service/NAMESPACE/NAME:PORT."
        if isinstance(error, TimeoutError):
            remedy = "Check the URL and the network, or raise --request-timeout."
        return errors.GpuTopError(f"can't reach {self.url}: {getattr(error, 'strerror', None) or error}", remedy)


class Client:
    """Asks queries through `get`, which is either a direct request or one through the API server's proxy."""

    def __init__(self, name: str, get: Get, timeout_seconds: float, tenant: str | None, match: Labels) -> None:
        self.name = name
        self.tenant = tenant
        self.match = match  # Every series must have these labels.
        self.warnings: set[str] = set()  # Thanos, for one, warns of a store that didn't answer.
        self._get = get
        self._query_timeout = f"{timeout_seconds * 0.8:.3f}"  # The server gives up first, so we can split.

    def over(self, query: promql.Query, grid: grids.Grid) -> list[tuple[Labels, dict[int, float]]]:
        """Returns each series' values by step. A query that is too heavy is asked in ever shorter parts."""
        values_by_labels: dict[frozenset[tuple[str, str]], dict[int, float]] = defaultdict(dict)
        number = functools.cache(self._number)  # Most values repeat.
        for step_at, reply in self._parts(query, grid):
            for series in reply.result:
                points = [series.value] if series.value else series.values
                self._check_times(points, step_at)
                labels = frozenset(label for label in series.metric.items() if label[0] != "__name__")
                values_by_labels[labels].update(
                    (step_at[at], value) for at, text in points if (value := number(text)) is not None
                )
        return [(dict(labels), values) for labels, values in values_by_labels.items() if values]

    def _parts(self, query: promql.Query, grid: grids.Grid) -> Iterator[tuple[dict[float, int], _Matrix]]:
        """Yields the replies that cover the grid, each with the step that every time in it stands for.

        Thanos and VictoriaMetrics move a range to multiples of its step. So only those are asked for, and an offset
        leads back to the grid. The last step's multiple can be in the future, so an instant query reads that step.
        """
        shift = -grid.end % grid.step_seconds
        ranged_steps = grid.steps - 1 if shift else grid.steps
        first, size = 0, _MAX_POINTS
        step_at: dict[float, int]
        while first < grid.steps:
            last = max(first, min(first + size, ranged_steps) - 1)
            if last == first:
                step_at = {grid.time(first): first}
                reply = self._ask("query", {"query": query(""), "time": str(grid.time(first))}, _Reply[_Matrix])
            else:
                step_at = {grid.time(step) + shift: step for step in range(first, last + 1)}
                span = {"start": str(min(step_at)), "end": str(max(step_at)), "step": str(grid.step_seconds)}
                try:
                    shifted = query(f" offset {shift}s" if shift else "")
                    reply = self._ask("query_range", {"query": shifted, **span}, _Reply[_Matrix])
                except TooHeavyError:
                    size = (last - first + 1) // 2
                    continue
            yield step_at, reply
            first = last + 1

    def _check_times(self, points: list[tuple[float, str]], asked: Container[float]) -> None:
        if unasked := [at for at, _ in points if at not in asked]:
            raise errors.GpuTopError(
                f"{self.name} answered for a time that was not asked for: {unasked[0]:.3f}",
                "Something moves queries in time. Give the URL of the server behind any cache or frontend.",
            )

    def _number(self, text: str) -> float | None:
        """Parses a value, and returns None for NaN and infinity, which are no readings."""
        try:
            value = float(text)
        except ValueError as error:
            raise errors.GpuTopError(f"{self.name} answered with a value that is no number", NOT_PROMETHEUS) from error
        return value if math.isfinite(value) else None

    def sample_times(self, selector: str, end: int, seconds: int) -> list[list[float]]:
        """Returns, for each series, the times of its raw samples in the seconds before `end`."""
        reply = self._ask("query", {"query": f"{selector}[{seconds}s]", "time": str(end)}, _Reply[_Matrix])
        return [[at for at, _ in series.values] for series in reply.result]

    def label_sets(self, selector: str, start: int, end: int) -> list[Labels]:
        """Returns the labels of each series that matches between the two times."""
        query = {"match[]": selector, "start": str(start), "end": str(end)}
        name = {"__name__": selector.partition("{")[0]}
        return [labels | name for labels in self._ask("series", query, _Reply[list[Labels]])]

    def _ask(self, endpoint: str, query: dict[str, str], kind: type[_Reply[T]]) -> T:
        """Sends one query, narrowed by `match`, and returns the data of its reply."""
        headers = {"X-Scope-OrgID": self.tenant} if self.tenant else {}
        timeout = {"timeout": self._query_timeout} if "query" in query else {}  # No other endpoint has the parameter.
        promql_key = "query" if "query" in query else "match[]"
        narrowed = {promql_key: promql.narrowed(query[promql_key], self.match)}
        status, body = self._get(f"/api/v1/{endpoint}", query | narrowed | timeout, headers)
        if status != 200:
            raise self._refusal(status, body)
        if _is_too_deep(body):
            reason = f"a reply of {self.name} is nested more than {_MAX_DEPTH} levels deep, the most that is read"
            raise errors.GpuTopError(reason, NOT_PROMETHEUS)
        try:
            reply = msgspec.json.decode(body, type=kind)
        except _UNDECODABLE as error:
            raise self._refusal(status, body) from error
        if reply.status != "success":
            raise self._refusal(status, body)
        self.warnings.update(warning[:300] for warning in reply.warnings or ())
        if reply.is_partial:
            self.warnings.add("its reply is partial, since some of its storage did not answer")
        return reply.data

    def _refusal(self, status: int, body: bytes) -> errors.GpuTopError:
        """Returns the error for a reply that is no success."""
        answered = f"{self.name} answered HTTP {status}"
        if b"no org id" in body:
            remedy = "It serves several tenants: name yours with --prometheus-tenant or GPU_TOP_PROMETHEUS_TENANT."
            return errors.GpuTopError(f"{answered}: no org id", remedy)
        if status in (401, 403):
            remedy = "Give a valid bearer token, in --prometheus-token-file FILE or GPU_TOP_PROMETHEUS_TOKEN."
            remedy += " Check --prometheus-tenant too." if self.tenant else ""
            return errors.GpuTopError(f"{answered}: it refused access", remedy)
        if 300 <= status < 400:
            remedy = "Give the final URL, with its scheme and path prefix. If it leads to a login page, give a token."
            return errors.GpuTopError(f"{answered}, a redirect, which is not followed", remedy)
        return self._failure(status, _error_message(body))

    def _failure(self, status: int, message: str) -> errors.GpuTopError:
        """Tells a query that is too heavy from a server that fails, and from one that is not Prometheus."""
        answered = f"{self.name} answered HTTP {status}"
        is_heavy = _TOO_HEAVY.search(message) if message else status in (422, 503, 504)
        message = message if len(message) <= 300 else f"{message[:100]} ... {message[-200:]}"
        if is_heavy:
            remedy = "Try a shorter --since or a longer --request-timeout, or raise its --query.max-samples."
            return TooHeavyError(f"{answered}: {message or 'it is unavailable, or the query is too heavy'}", remedy)
        if message or status == 429 or status >= 500:
            remedy = "Try again later, and see its log. It must be Prometheus 2.26 or later, or compatible."
            return errors.GpuTopError(f"{answered}: {message or 'it is overloaded or failing'}", remedy)
        remedy = "Give the URL under which /api/v1/query is served, with any path prefix."
        return errors.GpuTopError(f"{self.name} did not answer like Prometheus (HTTP {status})", remedy)
