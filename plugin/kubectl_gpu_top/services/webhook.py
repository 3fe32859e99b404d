"""Posts to a webhook. Its URL is a secret, so errors hold neither the library's words nor the server's."""

import os
import queue
import re
import ssl
import threading
import time
import urllib.parse
from collections.abc import Callable

import urllib3

import gpu_probe
from kubectl_gpu_top import net
from kubectl_gpu_top.core import errors

_TOKEN_IN_QUERY = re.compile(r"(token|key|secret|password|sig|signature|code)=", re.IGNORECASE)
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
_PAUSES_SECONDS = (0.5, 1.0, 2.0)
_MAX_RETRY_AFTER_SECONDS = 30.0
_ATTEMPT_SECONDS = 10.0
_NETWORK = "Check the URL, the network, and HTTPS_PROXY and NO_PROXY."


class _FailedError(errors.GpuTopError):
    def __init__(self, reason: str, remedy: str, transient: bool = True, wait_seconds: float = 0) -> None:
        super().__init__(reason, remedy)
        self.transient = transient
        self.wait_seconds = wait_seconds


def is_valid(url: str) -> bool:
    if not re.fullmatch(r"(?i:https?)://[!-~]+", url):
        return False
    try:
        parsed, split = urllib3.util.parse_url(url), urllib.parse.urlsplit(url)
        host = (parsed.host or "").strip("[]")
        return bool(host.encode("idna")) and host == split.hostname and split.port != 0
    except ValueError:
        return False


def is_slack(url: str) -> bool:
    return (urllib.parse.urlsplit(url).hostname or "").removesuffix(".") in _SLACK_HOSTS


class Webhook:
    def __init__(self, url: str, attempt_seconds: float = _ATTEMPT_SECONDS) -> None:
        parsed = urllib3.util.parse_url(url)
        if parsed.auth or is_slack(url) or _TOKEN_IN_QUERY.search(parsed.query or ""):
            net.refuse_clear_text(url, "the webhook's password or token")
        self._url = parsed._replace(auth=None, fragment=None).url
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": f"kubectl-gpu-top/{gpu_probe.__version__}",
            **({"Authorization": net.basic(parsed.auth)} if parsed.auth else {}),
        }
        try:
            self._pool = net.pool(net.proxy_for(url, os.environ))
        except ValueError:
            remedy = "Give HTTPS_PROXY or HTTP_PROXY as http://, https:// or socks5://HOST:PORT."
            raise errors.GpuTopError("the proxy's address is not usable", remedy) from None
        self._attempt_seconds = attempt_seconds

    def post(self, body: bytes, sleep: Callable[[float], None] = time.sleep) -> None:
        for attempt, pause in enumerate((*_PAUSES_SECONDS, None), 1):
            if (failure := self._in_time(body)) is None:
                return
            if pause is None or not failure.transient:
                tries = f" in {attempt} attempts" if attempt > 1 else ""
                reason = f"the alert was not delivered{tries}: {failure.problem.reason}"
                raise errors.GpuTopError(reason, failure.problem.remedy)
            sleep(max(pause, min(failure.wait_seconds, _MAX_RETRY_AFTER_SECONDS)))

    def _in_time(self, body: bytes) -> _FailedError | None:
        """A socket's timeout covers neither the name's lookup nor a reply that trickles in."""
        outcome: queue.SimpleQueue[_FailedError | None] = queue.SimpleQueue()
        threading.Thread(target=lambda: outcome.put(self._attempt(body)), daemon=True).start()
        try:
            return outcome.get(timeout=self._attempt_seconds)
        except queue.Empty:
            return _FailedError(f"the webhook gave no answer within {self._attempt_seconds:g}s", _NETWORK)

    def _attempt(self, body: bytes) -> _FailedError | None:
        try:
            response = self._pool.urlopen(
                "POST",
                self._url,
                body=body,
                headers=self._headers,
                timeout=self._attempt_seconds + 1,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            response.close()
            return _refusal(response.status, response.headers.get("Retry-After", ""))
        except MemoryError:
            raise
        except Exception as error:  # any traceback could quote the URL
            return _unreachable(error)


def _refusal(status: int, retry_after: str) -> _FailedError | None:
    reason = f"the webhook answered HTTP {status}"
    if 200 <= status < 300:
        return None
    if status == 429 or status >= 500:
        remedy = "It is overloaded or failing: try again later."
        return _FailedError(reason, remedy, True, net.retry_after_seconds(retry_after))
    if 300 <= status < 400:
        return _FailedError(f"{reason}, a redirect, which is not followed", "Give the final URL.", False)
    return _FailedError(reason, "Check that the URL is still valid, and --webhook-format.", False)


def _unreachable(error: BaseException) -> _FailedError:
    route = " through the proxy" if isinstance(error, urllib3.exceptions.ProxyError) else ""
    why = "its host name is unknown" if isinstance(error, urllib3.exceptions.NameResolutionError) else None
    error = errors.root_cause(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = "Check the URL. For a private CA, set SSL_CERT_FILE."
        return _FailedError(f"the webhook's certificate is not trusted{route}", remedy, False)
    if isinstance(error, ssl.SSLError):
        why = "TLS failed"
    elif not why and isinstance(error, OSError) and error.errno:
        why = os.strerror(error.errno)
    return _FailedError(f"can't reach the webhook{route}: {why or 'the connection failed'}", _NETWORK)
