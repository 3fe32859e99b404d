"""Proves who we are, for as long as a run lasts. This is the only module that imports `kubernetes`.

That import takes a quarter of a whole run, so it waits until an auth provider needs the package. Exec plugins are run
here: the package hides their login prompts when output is piped, goes on without credentials when they fail, and
ignores a 401.
"""

import base64
import binascii
import copy
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.kube import kubeconfig

_EARLY_SECONDS = 10
_TOKEN_FILE_SECONDS = 60  # the kubelet rotates a pod's token in place
_SAME_AS_KUBECTL = "kubectl needs the same; check with kubectl get nodes."


@dataclass(frozen=True)
class Credential:
    authorization: str | None = None
    certificate: bytes | None = None  # PEM, followed by its key
    expires_at: float = float("inf")


class _PluginStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _PluginReply(msgspec.Struct):
    status: _PluginStatus


class Provider:
    def __init__(self, target: kubeconfig.Target) -> None:
        self._target = target
        self._lock = threading.Lock()
        self._current: Credential | None = None
        self.renewable = bool({"exec", "auth-provider", "tokenFile"} & target.user.keys())

    def get(self, rejected: Credential | None = None) -> Credential:
        """The credential to use. If many threads report the same one as rejected, it is renewed once."""
        with self._lock:
            if self._current is None or self._current is rejected or self._current.expires_at < time.time():
                self._current = self._load()
            return self._current

    def _load(self) -> Credential:
        user = self._target.user
        certificate = _data(user, "client-certificate")
        certificate = certificate and certificate + b"\n" + (_data(user, "client-key") or b"")
        if "tokenFile" in user:
            token = _read(user["tokenFile"], "tokenFile").decode(errors="replace").strip()
            return Credential(f"Bearer {token}", certificate, time.time() + _TOKEN_FILE_SECONDS)
        if "token" in user:
            return Credential(f"Bearer {str(user['token']).strip()}", certificate)
        if "username" in user:
            pair = f"{user['username']}:{user.get('password', '')}".encode()
            return Credential(f"Basic {base64.b64encode(pair).decode()}", certificate)
        if "auth-provider" in user:
            return self._from_auth_provider(certificate)
        if "exec" in user and not certificate:
            return self._from_exec_plugin()
        return Credential(None, certificate)

    def _from_exec_plugin(self) -> Credential:
        plugin = self._target.user["exec"]
        subject = f"the kubeconfig's credential plugin {plugin.get('command')!r}"
        try:
            status = _run_plugin(plugin, self._target.cluster)
        except FileNotFoundError as error:
            remedy = plugin.get("installHint") or _SAME_AS_KUBECTL
            raise errors.GpuTopError(f"{subject} is not installed", remedy) from error
        except (KeyError, TypeError) as error:
            raise errors.GpuTopError(f"{subject} is not configured correctly", _SAME_AS_KUBECTL) from error
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            raise errors.GpuTopError(f"{subject} failed: {error}", "Log in again. " + _SAME_AS_KUBECTL) from error
        certificate, expiry = status.client_certificate_data, status.expiration_timestamp
        return Credential(
            f"Bearer {status.token}" if status.token else None,
            f"{certificate}\n{status.client_key_data}".encode() if certificate else None,
            expiry.timestamp() - _EARLY_SECONDS if expiry else float("inf"),
        )

    def _from_auth_provider(self, certificate: bytes | None) -> Credential:
        """Uses the stored token. Refreshing would spend a one-time refresh token, which only kubectl may write back."""
        from kubernetes import client, config

        provider = copy.deepcopy(self._target.user["auth-provider"])
        provider.setdefault("config", {}).pop("idp-issuer-url", None)
        document = {
            "current-context": "chosen",
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
            "clusters": [{"name": "chosen", "cluster": {}}],
            "users": [{"name": "chosen", "user": {"auth-provider": provider}}],
        }
        loaded = client.Configuration()
        try:
            config.load_kube_config_from_dict(document, client_configuration=loaded, persist_config=False)
            return Credential(next(iter(loaded.api_key.values())), certificate)
        except Exception as error:
            reason = f"the kubeconfig's auth provider {provider.get('name')!r} has no valid token"
            raise errors.GpuTopError(reason, "Run kubectl get nodes, which renews it, and try again.") from error


def _run_plugin(plugin: dict[str, Any], cluster: dict[str, Any]) -> _PluginStatus:
    """As under kubectl, the plugin shares our standard error, which is where it asks the user to log in."""
    interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = {each["name"]: each.get("value") or "" for each in plugin.get("env") or ()}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    result = subprocess.run(
        [shutil.which(plugin["command"]) or plugin["command"], *(plugin.get("args") or ())],  # finds az.cmd on Windows
        stdin=None if interactive else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env=os.environ | environment,
        check=False,
    )
    if result.returncode:
        raise ValueError(f"it exited with status {result.returncode}")
    status = msgspec.json.decode(result.stdout, type=_PluginReply).status
    if not status.token and not status.client_certificate_data:
        raise ValueError("it gave neither a token nor a certificate")
    return status


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
    info = {key: cluster[key] for key in shared if key in cluster}
    if authority := _data(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in cluster.get("extensions", ()):
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info


def tls_context(cluster: dict[str, Any], credential: Credential) -> ssl.SSLContext:
    authority = _data(cluster, "certificate-authority")
    try:
        context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") if authority else None)
        # Python 3.13 rejects CAs without a key identifier, which kubectl accepts and older EKS clusters have.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if cluster.get("insecure-skip-tls-verify"):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if credential.certificate:
            with tempfile.TemporaryDirectory() as private:  # `ssl` takes a key from nowhere but a file
                Path(private, "client.pem").write_bytes(credential.certificate)
                context.load_cert_chain(Path(private, "client.pem"), password="")
    except (OSError, ValueError) as error:
        raise errors.GpuTopError(
            f"a certificate or key in the kubeconfig is unusable: {error}", _SAME_AS_KUBECTL
        ) from error
    return context


def _data(entry: dict[str, Any], name: str) -> bytes | None:
    if f"{name}-data" not in entry:
        return _read(entry[name], name) if name in entry else None
    try:
        return base64.b64decode(entry[f"{name}-data"])
    except (binascii.Error, TypeError, ValueError) as error:
        raise errors.GpuTopError(f"the kubeconfig's {name}-data is not base64", _SAME_AS_KUBECTL) from error


def _read(path: str, name: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise errors.GpuTopError(
            f"can't read the kubeconfig's {name} {path}: {error.strerror}", _SAME_AS_KUBECTL
        ) from error
