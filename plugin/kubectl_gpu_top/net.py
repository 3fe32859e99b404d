"""Holds what all HTTP clients here share: pools, proxies, and the rule that secrets need TLS."""

import base64
import ipaddress
import socket
import urllib.parse
from collections.abc import Mapping
from typing import Any

import urllib3
from urllib3.contrib import socks

import gpu_probe
from kubectl_gpu_top.core import errors

USER_AGENT = f"kubectl-gpu-top/{gpu_probe.__version__}"


def pool(proxy: str | None, **options: Any) -> urllib3.PoolManager:
    """Returns pools that use the proxy. A bad address raises ValueError, which may quote the proxy's password."""
    if not proxy:
        return urllib3.PoolManager(**options)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if proxy.startswith("socks5"):
        # As in Go, it is the proxy that looks names up.
        return socks.SOCKSProxyManager(proxy.replace("socks5:", "socks5h:", 1), **options)
    login = urllib3.util.parse_url(proxy).auth
    headers = {"Proxy-Authorization": basic(login)} if login else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


def open_socket(pools: urllib3.PoolManager, url: str, seconds: float) -> socket.socket:
    """Connects to the URL's server with the settings of these pools, and hands the socket over for another protocol."""
    settings, server = pools.connection_from_url(url), urllib3.util.parse_url(url)
    first_hop = settings.proxy or server
    host = (first_hop.host or "").strip("[]")
    connection: Any = settings.ConnectionCls(host, first_hop.port, timeout=seconds, **settings.conn_kw)
    if proxy := settings.proxy:
        port = server.port or urllib3.connection.port_by_scheme[server.scheme or "https"]
        connection.set_tunnel(server.host, port, settings.proxy_headers, proxy.scheme)
    connection.connect()
    opened: socket.socket = connection.sock
    return opened


def basic(login: str) -> str:
    """Returns the Authorization header for a URL's `user:password`, byte for byte."""
    return f"Basic {base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()}"


def refuse_clear_text(url: str, secret: str) -> None:
    """Raises if the URL would send a secret over plain HTTP to another machine, where anyone on the way can read it."""
    parts = urllib.parse.urlsplit(url)
    if parts.scheme != "https" and not _is_loopback(parts.hostname or ""):
        raise errors.GpuTopError(
            f"{secret} would cross the network unencrypted, since the URL starts with http://",
            "Use https://, or reach the server on localhost, as through kubectl port-forward.",
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    """Returns the proxy that a Go program would use: none for loopback, and NO_PROXY may hold CIDR ranges."""
    parts = urllib.parse.urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name) or ""

    exceptions = filter(None, variable("no_proxy").lower().replace(" ", "").split(","))
    if _is_loopback(host) or any(_covers(entry, host, port) for entry in exceptions):
        return None
    return variable(f"{parts.scheme}_proxy") or None


def _covers(entry: str, host: str, port: int) -> bool:
    """Tells whether an entry of NO_PROXY names the host, a domain above it, or a range that holds its address."""
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*")
    if entry == "*" or name == host or host.endswith(name if name.startswith(".") else f".{name}"):
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False)
    except ValueError:
        return False
