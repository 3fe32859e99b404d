"""Posts to a webhook. Its URL is a secret, so errors hold neither the library's words nor the server's."""

import os
import re
import ssl
import urllib.parse
from concurrent import futures

import urllib3

from kubectl_gpu_top import net
from kubectl_gpu_top.core import errors

_TOKEN_IN_QUERY = re.compile(r"(token|key|secret|password|sig|signature|code)=", re.IGNORECASE)
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
_ATTEMPTS = 4
_ATTEMPT_SECONDS = 10.0
_MAX_RETRY_AFTER_SECONDS = 30.0
_BUSY_STATUSES = frozenset({429, *range(500, 600)})
_NETWORK = "Check the URL, the network, and HTTPS_PROXY and NO_PROXY."


class _Retry(urllib3.Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """Caps the pause that a server asks for, and ignores a header that can't be read."""
        try:
            return min(super().parse_retry_after(retry_after), _MAX_RETRY_AFTER_SECONDS)
        except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            return 0


# `other` covers a failure of TLS, which no retry would mend.
_RETRIES = _Retry(
    _ATTEMPTS - 1,
    other=0,
    allowed_methods=["POST"],
    status_forcelist=_BUSY_STATUSES,
    backoff_factor=0.5,
    raise_on_status=False,
)


def is_valid(url: str) -> bool:
    """Tells whether it is an HTTP URL in which urllib3 and the standard library see the same host."""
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
            "User-Agent": net.USER_AGENT,
            **({"Authorization": net.basic(parsed.auth)} if parsed.auth else {}),
        }
        try:
            self._pool = net.pool(net.proxy_for(url, os.environ))
        except ValueError:
            remedy = "Give HTTPS_PROXY or HTTP_PROXY as http://, https:// or socks5://HOST:PORT."
            raise errors.GpuTopError("the proxy's address is not usable", remedy) from None
        self._attempt_seconds = attempt_seconds

    def post(self, body: bytes) -> None:
        """Raises unless the body is delivered. A socket's timeout covers neither a name's lookup nor a slow reply."""
        seconds = _ATTEMPTS * self._attempt_seconds + (_ATTEMPTS - 1) * _MAX_RETRY_AFTER_SECONDS
        executor = futures.ThreadPoolExecutor(1)
        delivery = executor.submit(self._deliver, body)
        executor.shutdown(wait=False)
        if not futures.wait([delivery], seconds).done:
            raise _undelivered(1, f"the webhook gave no answer within {seconds:g}s", _NETWORK)
        if failure := delivery.result():
            raise failure

    def _deliver(self, body: bytes) -> errors.GpuTopError | None:
        """Returns the failure instead of raising it, so that it carries no exception that quotes the URL."""
        try:
            response = self._pool.urlopen(
                "POST",
                self._url,
                body=body,
                headers=self._headers,
                timeout=urllib3.Timeout(self._attempt_seconds),
                retries=_RETRIES,
                redirect=False,
                preload_content=False,
            )
        except urllib3.exceptions.MaxRetryError as error:
            return self._unreachable(error.reason or error)
        except Exception:
            return _undelivered(1, "can't reach the webhook: the connection failed", _NETWORK)
        response.close()
        return _refusal(response.status, 1 + len(response.retries.history if response.retries else ()))

    def _unreachable(self, error: Exception) -> errors.GpuTopError:
        route = " through the proxy" if isinstance(error, urllib3.exceptions.ProxyError) else ""
        cause = errors.root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            remedy = "Check the URL. For a private CA, set SSL_CERT_FILE."
            return _undelivered(1, f"the webhook's certificate is not trusted{route}", remedy)
        if isinstance(cause, ssl.SSLError):
            return _undelivered(1, f"can't reach the webhook{route}: TLS failed", _NETWORK)
        if isinstance(cause, TimeoutError):
            return _undelivered(_ATTEMPTS, f"the webhook gave no answer within {self._attempt_seconds:g}s", _NETWORK)
        why = "the connection failed"
        if isinstance(error, urllib3.exceptions.NameResolutionError):
            why = "its host name is unknown"
        elif isinstance(cause, OSError) and cause.errno:
            why = os.strerror(cause.errno)
        return _undelivered(_ATTEMPTS, f"can't reach the webhook{route}: {why}", _NETWORK)


def _refusal(status: int, attempts: int) -> errors.GpuTopError | None:
    """Returns the error for the last reply's status, or None if it is a success."""
    reason = f"the webhook answered HTTP {status}"
    if 200 <= status < 300:
        return None
    if status in _BUSY_STATUSES:
        return _undelivered(attempts, reason, "It is overloaded or failing: try again later.")
    if 300 <= status < 400:
        return _undelivered(attempts, f"{reason}, a redirect, which is not followed", "Give the final URL.")
    return _undelivered(attempts, reason, "Check that the URL is still valid, and --webhook-format.")


def _undelivered(attempts: int, reason: str, remedy: str) -> errors.GpuTopError:
    tries = f" in {attempts} attempts" if attempts > 1 else ""
    return errors.GpuTopError(f"the alert was not delivered{tries}: {reason}", remedy)
