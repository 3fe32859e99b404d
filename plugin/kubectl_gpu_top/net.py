"""What every HTTP client here shares: pools, proxies, Retry-After, and the rule that secrets need TLS."""

import base64
import email.utils
import ipaddress
import re
import time
import urllib.parse
from collections.abc import Mapping
from typing import Any

import urllib3

from kubectl_gpu_top.core import errors


def pool(proxy: str | None, **options: Any) -> urllib3.PoolManager:
    """Raises ValueError if the proxy's address is not usable. Its text may quote the proxy's password."""
    if not proxy:
        return urllib3.PoolManager(**options)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if proxy.startswith("socks5"):
        from urllib3.contrib import socks

        # As in Go, it is the proxy that looks names up.
        return socks.SOCKSProxyManager(proxy.replace("socks5:", "socks5h:", 1), **options)
    login = urllib3.util.parse_url(proxy).auth
    headers = {"Proxy-Authorization": basic(login)} if login else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


def basic(login: str) -> str:
    """The header's value for a URL's `user:password`, byte for byte."""
    return f"Basic {base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()}"


def refuse_clear_text(url: str, secret: str) -> None:
    """Anyone on the way can read plain HTTP, so it may carry a token or a password only within this machine."""
    parts = urllib.parse.urlsplit(url)
    if parts.scheme != "https" and not _is_loopback(parts.hostname or ""):
        raise errors.GpuTopError(
            f"{secret} would cross the network unencrypted, since the URL starts with http://",
            "Use https://, or reach the server on localhost, as through kubectl port-forward.",
        )


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    """The proxy that a Go program would use: none for loopback, and NO_PROXY may hold CIDR ranges."""
    parts = urllib.parse.urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name) or ""

    if _is_loopback(host):
        return None
    address = _address(host)
    for entry in filter(None, variable("no_proxy").lower().replace(" ", "").split(",")):
        name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*")
        if entry == "*" or name == host or host.endswith(name if name.startswith(".") else f".{name}"):
            return None
        try:
            if address and address in ipaddress.ip_network(name, strict=False):
                return None
        except ValueError:
            continue
    return variable(f"{parts.scheme}_proxy") or None


def retry_after_seconds(header: str) -> float:
    """Retry-After holds seconds or a date. Anything else asks for no pause."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return float(header)
    try:
        return max(0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0
