"""Sends requests to the API server, and turns its failures into our own errors.

Replies stay bytes until they are decoded into partial structs, which is many times faster than building the client
library's models, and leaves logs intact.
"""

import contextlib
import email.utils
import errno
import http.client
import os
import random
import re
import socket
import threading
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec
import urllib3

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.kube import clocks, credentials, kubeconfig, open_files, transport

T = TypeVar("T")
Query = Mapping[str, str | int | list[str] | None]

_CONNECT_SECONDS = 10.0
_MAX_BACKOFF_SECONDS = 2.0
_UNREACHABLE = "Check the network or VPN; kubectl get nodes should fail the same way."
_WRONG_SERVER = "Check the kubeconfig's server, and any proxy in between."
_BROKEN = (urllib3.exceptions.HTTPError, OSError)
_UNDECODABLE = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)


class ApiError(errors.GpuTopError):
    """The server answered, and said no."""

    def __init__(self, status: int, message: str, remedy: str | None = None) -> None:
        super().__init__(message, remedy)
        self.status = status
        self.message = message
        self.retry_after_seconds = 0
        self.is_foreign = False  # The reply was no Kubernetes Status, so some other server wrote it.
        self.body = b""  # This may hold secrets. It is for a caller that knows what a proxied server says.

    @property
    def is_retryable(self) -> bool:
        """Tells whether a retry may help. It does when creations race for a quota, but not with a broken webhook."""
        racing = self.status == 409 and "resourcequotas" in self.message
        return (
            racing
            or self.status == 429
            or (self.status >= 500 and self.status != 501 and "webhook" not in self.message)
        )

    @property
    def lacks_rights(self) -> bool:
        """Tells whether it was RBAC that refused. Admission control refuses with the same status."""
        return self.status == 403 and bool(re.search(r" cannot \w+ resource", self.message))


class UnreachableError(errors.GpuTopError):
    """No answer came, or it broke off."""


class OutOfFilesError(errors.GpuTopError):
    """No connection could be opened, which says nothing about the server."""


class Streams:
    """Lets another thread end reads that may wait for minutes, and so free their descriptors."""

    def __init__(self) -> None:
        self.closed = False
        self._lock = threading.Lock()
        self._open: set[urllib3.BaseHTTPResponse] = set()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for response in self._open:
                with contextlib.suppress(OSError, ValueError, RuntimeError):  # The response has just ended.
                    response.shutdown()

    @contextlib.contextmanager
    def holding(self, response: urllib3.BaseHTTPResponse) -> Iterator[None]:
        """Lets `close` end the response while the block reads it."""
        with self._lock:
            self._open.add(response)
        try:
            yield
        except Exception:
            if not self.closed:  # After a shutdown, TLS fails in any number of ways.
                raise
        finally:
            with self._lock:
                self._open.remove(response)


class Backoff:
    """Gives pauses between retries that grow, are spread out, and are never shorter than the server asked for."""

    def __init__(self) -> None:
        self._seconds = 0.1

    def next_pause_seconds(self, error: Exception | None) -> float:
        pause, self._seconds = self._seconds * random.uniform(0.5, 1.5), min(self._seconds * 2, _MAX_BACKOFF_SECONDS)
        return pause + (error.retry_after_seconds if isinstance(error, ApiError) else 0)


class _Status(msgspec.Struct):
    kind: str
    message: str


class Api:
    """Speaks to one API server as one user. Any number of threads may share it."""

    def __init__(
        self,
        target: kubeconfig.Target,
        timeout_seconds: float,
        environment: Mapping[str, str],
        clock: clocks.Clock = clocks.SYSTEM,
    ) -> None:
        self.clock = clock
        self.target = target
        self.timeout_seconds = timeout_seconds
        self._transport = transport.Transport(target, environment)
        self._credentials = credentials.Provider(target)
        self._has_answered = False
        self._clock_offset_seconds = 0.0

    def now(self) -> float:
        """Returns the time by the server's clock, which is exact to the second."""
        return self.clock.now() + self._clock_offset_seconds

    def log_in(self) -> None:
        """Runs any credential plugin now. If it fails, it has run once, and not once for each request's thread."""
        self._credentials.get()

    def get(self, path: str, kind: type[T], query: Query | None = None, accept: str = "application/json") -> T:
        return self.decode(self.request("GET", path, query, accept=accept), kind)

    def find(self, path: str, kind: type[T]) -> T | None:
        """Returns the object, or None if it doesn't exist."""
        try:
            return self.get(path, kind)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def create(self, path: str, body: Any, kind: type[T], dry_run: bool = False) -> T:
        return self.decode(self.request("POST", path, {"dryRun": "All" if dry_run else None}, body), kind)

    def delete(
        self,
        path: str,
        patience_seconds: float | None = None,
        query: Query | None = None,
        accept: str = "application/json",
    ) -> bytes:
        """Deletes at once, with all that the object owns. An object that is already gone is no error."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": 0}
        try:
            return self.request("DELETE", path, query, options, accept=accept, patience_seconds=patience_seconds)
        except ApiError as error:
            if error.status != 404:
                raise
            return b""

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Any = None,
        accept: str = "application/json",
        patience_seconds: float | None = None,
    ) -> bytes:
        """Tries again while the server is busy or restarting. A server that never answered fails at once."""
        patience = self.timeout_seconds if patience_seconds is None else patience_seconds
        deadline = self.clock.monotonic() + patience
        headers = {"Accept": accept, "Accept-Encoding": "gzip", "Content-Type": "application/json"}
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        data = None if body is None else msgspec.json.encode(body)
        backoff = Backoff()
        while True:
            try:
                response = self._send(method, path, query, headers, patience or self.timeout_seconds, body=data)
                if response.status < 300:
                    return response.data
                raise self._refusal_with_retry_after(response, response.data)
            except (ApiError, UnreachableError, OutOfFilesError) as error:
                pause = backoff.next_pause_seconds(error)
                is_transient = error.is_retryable if isinstance(error, ApiError) else self._has_answered
                if not is_transient or self.clock.monotonic() + pause > deadline:
                    raise
            self.clock.sleep(pause)

    def get_proxied(
        self, path: str, query: Query, headers: Mapping[str, str], read: Callable[[urllib3.BaseHTTPResponse], bytes]
    ) -> bytes:
        """Asks a server behind the API's proxy, once. `read` takes the body, and so sets the limit on its size."""
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip", **headers}
        response = self._send("GET", path, query, headers, self.timeout_seconds, preload_content=False)
        try:
            body = read(response)
        except _BROKEN as error:
            raise self._unreachable(error) from error
        finally:
            response.close()
        if response.status < 300:
            return body
        refusal = self._refusal_with_retry_after(response, body)
        refusal.body = body
        raise refusal

    def stream(
        self, path: str, query: Query, silence_seconds: float, streams: Streams | None = None, accept: str = "*/*"
    ) -> Iterator[bytes]:
        """Yields a watch or a log piece by piece, as it arrives. The caller decides whether to try again."""
        response = self._send("GET", path, query, {"Accept": accept}, silence_seconds, preload_content=False)
        streams = streams or Streams()
        try:
            if response.status >= 300:
                raise self._refusal_with_retry_after(response, response.data)
            with streams.holding(response):
                while not streams.closed:
                    piece = response.read1(1 << 16)
                    if not piece or streams.closed:
                        break
                    yield piece
            if not streams.closed:
                response.release_conn()
        except _BROKEN as error:
            raise self._unreachable(error) from error
        finally:
            response.close()

    def open_socket(self) -> socket.socket:
        """Returns a connection for replies that a pod writes, which must not renew a credential or set our clock."""
        try:
            return self._transport.open_socket(self._credentials.get(), min(_CONNECT_SECONDS, self.timeout_seconds))
        except _BROKEN as error:
            raise self._unreachable(error) from error

    def identity_lines(self, credential: credentials.Credential | None = None) -> list[str]:
        """Returns the header lines that say who asks, and as whom."""
        headers = self._transport.identity_headers(credential or self._credentials.get())
        return [f"{name}: {value}" for name, value in headers.items()]

    def upgrade(self, handshake: Callable[[socket.socket, list[str]], T], seconds: float) -> T:
        """Opens a connection for another protocol. `handshake` gets it with our header lines, and then owns it."""

        def attempt(credential: credentials.Credential) -> T:
            headers = self.identity_lines(credential)
            try:
                return handshake(self._transport.open_socket(credential, min(_CONNECT_SECONDS, seconds)), headers)
            except _BROKEN as error:
                raise self._unreachable(error) from error

        credential = self._credentials.get()
        try:
            return attempt(credential)
        except ApiError as error:
            if error.status != 401 or not self._credentials.renewable:
                raise
        return attempt(self._credentials.get(rejected=credential))

    def _send(
        self, method: str, path: str, query: Query | None, headers: dict[str, str], read_seconds: float, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        """Sends one request, and once more with a renewed credential if the server rejects the first."""
        url = with_query(path, query or {})
        options["timeout"] = urllib3.Timeout(connect=min(_CONNECT_SECONDS, read_seconds), read=read_seconds)
        credential = self._credentials.get()
        try:
            response = self._transport.send(credential, method, url, headers, **options)
            if response.status == 401 and self._credentials.renewable:
                response.close()
                response = self._transport.send(self._credentials.get(credential), method, url, headers, **options)
        except _BROKEN as error:
            raise self._unreachable(error) from error
        except ValueError as error:  # Its text would quote the header.
            raise errors.GpuTopError(
                "a token or user name holds characters that HTTP forbids", "Correct it."
            ) from error
        self._has_answered = True
        if date := email.utils.parsedate_tz(response.headers.get("Date", "")):
            self._clock_offset_seconds = email.utils.mktime_tz(date) - self.clock.now()
        return response

    def _refusal_with_retry_after(self, response: urllib3.BaseHTTPResponse, body: bytes) -> ApiError:
        error, asked = self.refusal(response.status, body), response.headers.get("Retry-After", "")
        error.retry_after_seconds = int(asked) if asked.isdecimal() else 0
        return error

    def refusal(self, status: int, body: bytes) -> ApiError:
        """Returns the error for a reply that is no success, with the remedy that its status calls for."""
        if status == 401:
            return ApiError(
                401, f"the server rejected the credentials of context {self.target.name!r}", "Log in again."
            )
        try:
            message, remedy = msgspec.json.decode(body, type=_Status).message[:600], None
        except _UNDECODABLE:  # These are not the API server's own words, so they could hold secrets.
            answer = f"HTTP {status} {http.client.responses.get(status, '')}".rstrip()
            message, remedy = f"{self._transport.server} answered {answer}", _WRONG_SERVER
        error = ApiError(status, message, remedy)
        error.is_foreign = remedy is not None
        if error.lacks_rights:
            error.problem = errors.Problem(message, "Ask for the roles that kubectl gpu-top manifests prints.")
        elif status == 429 or status >= 500:
            remedy = "The API server is overloaded or failing: try again later, or raise --request-timeout."
            error.problem = errors.Problem(message, remedy)
        return error

    def _unreachable(self, error: Exception) -> errors.GpuTopError:
        """Returns the error for a connection that failed, in words that name its root cause."""
        cause = errors.root_cause(error)
        if getattr(cause, "errno", None) in (errno.EMFILE, errno.ENFILE):
            return OutOfFilesError("this machine allows too few open files", open_files.REMEDY, code="too-many-files")
        why = getattr(cause, "verify_message", None) or getattr(cause, "strerror", None) or str(cause)
        remedy = "Check the kubeconfig's certificate-authority." if hasattr(cause, "verify_message") else _UNREACHABLE
        route = " through the proxy" if self._transport.proxy else ""
        return UnreachableError(
            f"can't reach {self._transport.server}{route} (context {self.target.name!r}): {why}", remedy
        )

    def decode(self, data: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=kind)
        except _UNDECODABLE as error:
            reason = f"{self._transport.server} did not answer like a Kubernetes API server: {error}"
            raise errors.GpuTopError(reason, _WRONG_SERVER) from error


@contextlib.contextmanager
def if_allowed() -> Iterator[None]:
    """Skips the rest of the block if the user lacks the right to one of its requests."""
    try:
        yield
    except ApiError as error:
        if not error.lacks_rights:
            raise


def list_path(plural: str, namespace: str | None, group: str = "/api/v1") -> str:
    """Returns the path of a kind's objects in one namespace, or in all."""
    return f"{group}/namespaces/{namespace}/{plural}" if namespace else f"{group}/{plural}"


def with_query(path: str, query: Query) -> str:
    """Appends the parameters that are not None."""
    given = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urllib.parse.urlencode(given, doseq=True)}" if given else path


def connect(flags: kubeconfig.Connection, clock: clocks.Clock = clocks.SYSTEM) -> Api:
    """Builds a client, and sends nothing yet. A request timeout of 0 means an hour."""
    return Api(kubeconfig.choose(flags, os.environ), flags.request_timeout or 3600.0, os.environ, clock)
