"""Connects to the API server, with its TLS, proxy and impersonation."""

import socket
import threading
import urllib.parse
from collections.abc import Mapping
from typing import Any

import urllib3

from kubectl_gpu_top import net
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.kube import credentials, kubeconfig

_KEPT_CONNECTIONS = 96


class Transport:
    """Sends requests over a pool of connections, which is replaced when the certificates change."""

    def __init__(self, target: kubeconfig.Target, environment: Mapping[str, str]) -> None:
        self.server = target.server
        self._target = target
        try:
            self.proxy = target.cluster.get("proxy-url") or net.proxy_for(self.server, environment)
        except ValueError as error:
            raise errors.GpuTopError(f"the kubeconfig's server {self.server!r} is not a URL", "Correct it.") from error
        self._lock = threading.Lock()
        self._pools: dict[tuple[bytes | None, bytes | None], urllib3.PoolManager] = {}

    def send(
        self, credential: credentials.Credential, method: str, path: str, headers: dict[str, str], **options: Any
    ) -> urllib3.BaseHTTPResponse:
        all_headers = self.identity_headers(credential)
        all_headers.update(headers)
        pool = self._pool(credential)
        return pool.urlopen(method, self.server + path, headers=all_headers, retries=False, redirect=False, **options)

    def identity_headers(self, credential: credentials.Credential) -> urllib3.HTTPHeaderDict:
        """Returns the headers that say who asks, and as whom."""
        headers = urllib3.HTTPHeaderDict({"User-Agent": net.USER_AGENT})
        if credential.authorization and self.server.startswith("https:"):  # kubectl sends none in clear text either.
            headers["Authorization"] = credential.authorization
        for name, value in _impersonation(self._target.user):
            headers.add(name, value)
        return headers

    def open_socket(self, credential: credentials.Credential, seconds: float) -> socket.socket:
        """Returns a new connection outside the pool, with the pool's TLS and proxy. The caller closes it."""
        return net.open_socket(self._pool(credential), self.server, seconds)

    def _pool(self, credential: credentials.Credential) -> urllib3.PoolManager:
        key = credential.certificate, credential.authority
        with self._lock:
            if key not in self._pools:
                self._pools = {key: self._new_pool(credential)}
            return self._pools[key]

    def _new_pool(self, credential: credentials.Credential) -> urllib3.PoolManager:
        cluster = self._target.cluster
        options: dict[str, Any] = {
            "maxsize": _KEPT_CONNECTIONS,
            "socket_options": [
                (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
                (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
            ],
        }
        if self.server.startswith("https:"):
            options["ssl_context"] = credentials.tls_context(cluster, credential)
            options["server_hostname"] = cluster.get("tls-server-name")
            if cluster.get("insecure-skip-tls-verify"):
                options["cert_reqs"] = "CERT_NONE"
                urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        try:
            return net.pool(self.proxy, **options)
        except ValueError as error:
            remedy = "Give proxy-url or HTTPS_PROXY as http://, https:// or socks5://HOST:PORT."
            raise errors.GpuTopError("the proxy's address is not usable", remedy) from error


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [(f"Impersonate-{name}", user[key]) for key, name in (("as", "User"), ("as-uid", "Uid")) if key in user]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{urllib.parse.quote(key, safe='')}", value) for value in values]
    return headers
