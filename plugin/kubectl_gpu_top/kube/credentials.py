"""Proves who we are, for as long as a run lasts.

The `kubernetes` package loads a stored login: a token, a password or an auth provider's token. Certificates are read
here, since the package would leave private keys in temporary files. Exec plugins are run here too: the package hides
their login prompts when output is piped, goes on without credentials when they fail, and ignores a 401.
"""

import base64
import contextlib
import copy
import math
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import decoding
from kubectl_gpu_top.kube import kubeconfig, kuberc

_EARLY_SECONDS = 10  # A plugin's token is renewed this long before it expires.
_TOKEN_FILE_SECONDS = 60  # The kubelet rotates a pod's token in place.
_SAME_AS_KUBECTL = "kubectl needs the same; check with kubectl get nodes."


@dataclass(frozen=True)
class Credential:
    authorization: str | None = None
    certificate: bytes | None = None  # PEM, followed by its key
    authority: bytes | None = None  # PEM, to verify the server with
    expires_at: float = math.inf


class _PluginStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _PluginReply(msgspec.Struct):
    status: _PluginStatus


class Provider:
    """Loads the credential on first use, and again when it expires or the server rejects it."""

    def __init__(self, target: kubeconfig.Target) -> None:
        self._target = target
        self._lock = threading.Lock()
        self._current: Credential | None = None
        self.renewable = bool({"exec", "auth-provider", "tokenFile"} & target.user.keys())

    def get(self, rejected: Credential | None = None) -> Credential:
        """Returns the credential to use. If many threads report the same one as rejected, it is renewed once."""
        with self._lock:
            if self._current is None or self._current is rejected or self._current.expires_at < time.time():
                self._current = self._load()
            return self._current

    def _load(self) -> Credential:
        stored = _stored(self._target)
        if "exec" in self._target.user and not stored.authorization and not stored.certificate:
            return self._from_exec_plugin(stored.authority)
        if "tokenFile" in self._target.user:
            return replace(stored, expires_at=time.time() + _TOKEN_FILE_SECONDS)
        return stored

    def _from_exec_plugin(self, authority: bytes | None) -> Credential:
        plugin = self._target.user["exec"]
        subject = f"the kubeconfig's credential plugin {plugin.get('command')!r}"
        try:
            status = _run_plugin(plugin, self._target.cluster, authority)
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
            authority,
            expiry.timestamp() - _EARLY_SECONDS if expiry else math.inf,
        )


def _stored(target: kubeconfig.Target) -> Credential:
    """Returns what the kubeconfig itself holds, or names a file for."""
    certificate, key = _pem(target.user, "client-certificate"), _pem(target.user, "client-key")
    authority = _pem(target.cluster, "certificate-authority")
    return Credential(_authorization(target), certificate + b"\n" + key if certificate else None, authority or None)


def _pem(entry: dict[str, Any], name: str) -> bytes:
    """Returns the entry's inline data of that name, else the content of its file, else nothing."""
    try:
        if f"{name}-data" in entry:
            return base64.b64decode(entry[f"{name}-data"])
        return Path(entry[name]).read_bytes() if name in entry else b""
    except OSError as error:
        raise _unreadable(entry, name, error) from error
    except (TypeError, ValueError) as error:
        raise errors.GpuTopError(f"the kubeconfig's {name}-data is not base64", _SAME_AS_KUBECTL) from error


def _authorization(target: kubeconfig.Target) -> str | None:
    """Returns the Authorization header for the stored login, or None if there is no such login."""
    try:
        login = _login(target.user)
        if not login:
            return None
        scheme, _, secret = _load_login(target.server, login).partition(" ")
    except errors.GpuTopError:
        raise
    except Exception as error:  # The package's own words may quote secrets.
        if isinstance(error, OSError) and "tokenFile" in target.user:
            raise _unreadable(target.user, "tokenFile", error) from error
        raise _no_token(target.user) from error
    if not secret.strip():
        raise _no_token(target.user)
    return f"{scheme} {secret.strip()}"


def _load_login(server: str, login: dict[str, Any]) -> str:
    from kubernetes import client, config  # This takes 0.2 s, which a certificate or an exec plugin need not wait for.

    document = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": {"server": server}}],
        "users": [{"name": "chosen", "user": login}],
    }
    loaded = client.Configuration()
    config.load_kube_config_from_dict(document, client_configuration=loaded, persist_config=False)
    return str(next(iter(loaded.api_key.values()), ""))


def _login(user: dict[str, Any]) -> dict[str, Any]:
    """Returns the one stored login that kubectl would use. The package would rank them differently."""
    if "tokenFile" in user:
        return {"token": kubeconfig.read_text(Path(user["tokenFile"]))}
    if "token" in user:
        return {"token": user["token"]}
    if "username" in user:  # kubectl sends UTF-8, and the package would send Latin-1.
        return {key: str(user.get(key, "")).encode().decode("latin-1") for key in ("username", "password")}
    if "auth-provider" in user:
        provider = copy.deepcopy(user["auth-provider"])
        # Refreshing would spend a one-time refresh token, which only kubectl may write back.
        provider.setdefault("config", {}).pop("idp-issuer-url", None)
        if command := provider["config"].get("cmd-path"):  # The package runs it to renew a token for Google Cloud.
            kuberc.check_plugin(command, os.environ)
        return {"auth-provider": provider}
    return {}


def _private_directory() -> tempfile.TemporaryDirectory[str]:
    for parent in (None, "/dev/shm"):  # A container with a read-only root can still write there.
        with contextlib.suppress(OSError):
            return tempfile.TemporaryDirectory(dir=parent)
    raise errors.GpuTopError("no directory can hold the kubeconfig's certificates", "Set TMPDIR to a writable one.")


def _unreadable(entry: dict[str, Any], name: str, error: OSError) -> errors.GpuTopError:
    return errors.GpuTopError(f"can't read the kubeconfig's {name} {entry[name]}: {error.strerror}", _SAME_AS_KUBECTL)


def _no_token(user: dict[str, Any]) -> errors.GpuTopError:
    if "tokenFile" in user:
        return errors.GpuTopError(f"the kubeconfig's tokenFile {user['tokenFile']} holds no token", _SAME_AS_KUBECTL)
    if isinstance(provider := user.get("auth-provider"), dict):
        reason = f"the kubeconfig's auth provider {provider.get('name')!r} has no valid token"
        return errors.GpuTopError(reason, "Run kubectl get nodes, which renews it, and try again.")
    return errors.GpuTopError("the kubeconfig's credentials are not usable", _SAME_AS_KUBECTL)


def _run_plugin(plugin: dict[str, Any], cluster: dict[str, Any], authority: bytes | None) -> _PluginStatus:
    """Runs an exec plugin. As under kubectl, it shares our standard error, where it asks the user to log in."""
    kuberc.check_plugin(plugin["command"], os.environ)
    interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = {variable["name"]: variable.get("value") or "" for variable in plugin.get("env") or ()}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    program = shutil.which(plugin["command"]) or plugin["command"]  # This finds az.cmd on Windows.
    result = subprocess.run(
        [program, *(plugin.get("args") or ())],
        stdin=None if interactive else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env=os.environ | environment,
        check=False,
    )
    if result.returncode:
        raise ValueError(f"it exited with status {result.returncode}")
    try:
        status = msgspec.convert(msgspec.yaml.decode(result.stdout), _PluginReply).status  # JSON is YAML too.
    except msgspec.MsgspecError as error:  # Its own text may quote the token.
        raise ValueError("its output is malformed: it must be an ExecCredential in JSON or YAML") from error
    if not status.token and not status.client_certificate_data:
        raise ValueError("it gave neither a token nor a certificate")
    return status


def _cluster_info(cluster: dict[str, Any], authority: bytes | None) -> dict[str, Any]:
    """Returns what kubectl tells a plugin about the cluster under `provideClusterInfo`."""
    shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
    info = {key: cluster[key] for key in shared if key in cluster}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in cluster.get("extensions", ()):
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info


def tls_context(cluster: dict[str, Any], credential: Credential) -> ssl.SSLContext:
    """Returns a context that verifies the server as kubectl does, and presents any client certificate."""
    try:
        context = ssl.create_default_context(
            cadata=decoding.certificates(credential.authority) if credential.authority else None
        )
        # Python 3.13 rejects CAs without a key identifier, which kubectl accepts and older EKS clusters have.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if cluster.get("insecure-skip-tls-verify"):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if credential.certificate:
            with _private_directory() as private:  # `ssl` takes a key only from a file.
                Path(private, "client.pem").write_bytes(credential.certificate)
                context.load_cert_chain(Path(private, "client.pem"), password="")
    except (OSError, ValueError) as error:
        raise errors.GpuTopError(
            f"a certificate or key in the kubeconfig is unusable: {error}", _SAME_AS_KUBECTL
        ) from error
    return context
