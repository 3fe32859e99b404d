"""Proves who we are, for as long as a run lasts.

The `kubernetes` package loads whatever the kubeconfig stores. Exec plugins are run here: the package hides their login
prompts when output is piped, goes on without credentials when they fail, and ignores a 401.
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
import types
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import decoding
from kubectl_gpu_top.kube import kubeconfig, kuberc, official

_EARLY_SECONDS = 10
_TOKEN_FILE_SECONDS = 60  # the kubelet rotates a pod's token in place
_SAME_AS_KUBECTL = "kubectl needs the same; check with kubectl get nodes."
_PACKAGE_LOCK = threading.Lock()  # its temporary files are shared by the whole process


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
    """The token, password, certificate and CA, read back from the package so that its files can go at once."""
    settings = target.cluster | target.user
    loaded = types.SimpleNamespace(api_key={}, cert_file=None, key_file=None, ssl_ca_cert=None)  # its `Configuration`
    with _PACKAGE_LOCK:
        package = official.loader("auth-provider" in target.user)
    try:
        login = _login(target.user)
        user = login | {key: value for key, value in target.user.items() if key.startswith("client-")}
        document = {
            "current-context": "chosen",
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
            "clusters": [{"name": "chosen", "cluster": target.cluster | {"server": target.server}}],
            "users": [{"name": "chosen", "user": user}],
        }
        with _PACKAGE_LOCK, contextlib.ExitStack() as stack:
            # The package would delete keys in `atexit`, which our `os._exit` skips.
            private = stack.enter_context(_private_directory()) if _inline(settings) else None
            # It also remembers their paths, and would later trust whatever someone else has put there.
            stack.callback(package._cleanup_temp_files)
            package.load_kube_config_from_dict(
                document, client_configuration=loaded, persist_config=False, temp_file_path=private
            )
            certificate, key, authority = (
                Path(path).read_bytes() if path else b""
                for path in (loaded.cert_file, loaded.key_file, loaded.ssl_ca_cert)
            )
    except (errors.GpuTopError, MemoryError):
        raise
    except Exception as error:
        raise _unusable(settings, error) from error
    scheme, _, secret = next(iter(loaded.api_key.values()), "").partition(" ")
    if login and not secret.strip():
        raise _no_token(target.user)
    return Credential(
        f"{scheme} {secret.strip()}" if login else None,
        certificate + b"\n" + key if certificate else None,
        authority or None,
    )


def _login(user: dict[str, Any]) -> dict[str, Any]:
    """The one stored way to log in that counts. The package would rank them differently."""
    if "tokenFile" in user:
        return {"token": kubeconfig.read_text(Path(user["tokenFile"]))}
    if "token" in user:
        return {"token": user["token"]}
    if "username" in user:  # kubectl sends UTF-8, and the package Latin-1
        return {key: str(user.get(key, "")).encode().decode("latin-1") for key in ("username", "password")}
    if "auth-provider" in user:
        provider = copy.deepcopy(user["auth-provider"])
        # Refreshing would spend a one-time refresh token, which only kubectl may write back.
        provider.setdefault("config", {}).pop("idp-issuer-url", None)
        if command := provider["config"].get("cmd-path"):  # The package runs it to renew a token for Google Cloud.
            kuberc.check_plugin(command, os.environ)
        return {"auth-provider": provider}
    return {}


def _inline(settings: dict[str, Any]) -> list[str]:
    return [key for name in kubeconfig.FILE_FIELDS if (key := f"{name}-data") in settings]


def _private_directory() -> tempfile.TemporaryDirectory[str]:
    for parent in (None, "/dev/shm"):  # a container with a read-only root can still write there
        with contextlib.suppress(OSError):
            return tempfile.TemporaryDirectory(dir=parent)
    raise errors.GpuTopError("no directory can hold the kubeconfig's certificates", "Set TMPDIR to a writable one.")


def _unusable(settings: dict[str, Any], error: Exception) -> errors.GpuTopError:
    """In our own words, since the package's may quote secrets."""
    for name in kubeconfig.FILE_FIELDS:
        try:
            if f"{name}-data" in settings:
                base64.b64decode(settings[f"{name}-data"])
            elif name in settings:
                open(settings[name], "rb").close()
        except OSError as cause:
            reason = f"can't read the kubeconfig's {name} {settings[name]}: {cause.strerror}"
            return errors.GpuTopError(reason, _SAME_AS_KUBECTL)
        except (TypeError, ValueError):
            return errors.GpuTopError(f"the kubeconfig's {name}-data is not base64", _SAME_AS_KUBECTL)
    if isinstance(error, OSError) and "auth-provider" not in settings:
        reason = f"can't unpack the kubeconfig's certificates: {error.strerror}"
        return errors.GpuTopError(reason, "Set TMPDIR to a directory with free space.")
    return _no_token(settings)


def _no_token(user: dict[str, Any]) -> errors.GpuTopError:
    if "tokenFile" in user:
        return errors.GpuTopError(f"the kubeconfig's tokenFile {user['tokenFile']} holds no token", _SAME_AS_KUBECTL)
    if isinstance(provider := user.get("auth-provider"), dict):
        reason = f"the kubeconfig's auth provider {provider.get('name')!r} has no valid token"
        return errors.GpuTopError(reason, "Run kubectl get nodes, which renews it, and try again.")
    return errors.GpuTopError("the kubeconfig's credentials are not usable", _SAME_AS_KUBECTL)


def _run_plugin(plugin: dict[str, Any], cluster: dict[str, Any], authority: bytes | None) -> _PluginStatus:
    """As under kubectl, the plugin shares our standard error, which is where it asks the user to log in."""
    kuberc.check_plugin(plugin["command"], os.environ)
    interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0)
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster, authority)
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
    try:
        status = msgspec.convert(msgspec.yaml.decode(result.stdout), _PluginReply).status  # JSON is YAML too.
    except msgspec.MsgspecError as error:  # Its own text may quote the token.
        raise ValueError("its output is malformed: it must be an ExecCredential in JSON or YAML") from error
    if not status.token and not status.client_certificate_data:
        raise ValueError("it gave neither a token nor a certificate")
    return status


def _cluster_info(cluster: dict[str, Any], authority: bytes | None) -> dict[str, Any]:
    shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
    info = {key: cluster[key] for key in shared if key in cluster}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in cluster.get("extensions", ()):
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension["extension"]
    return info


def tls_context(cluster: dict[str, Any], credential: Credential) -> ssl.SSLContext:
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
            with _private_directory() as private:  # `ssl` takes a key from nowhere but a file
                Path(private, "client.pem").write_bytes(credential.certificate)
                context.load_cert_chain(Path(private, "client.pem"), password="")
    except (OSError, ValueError) as error:
        raise errors.GpuTopError(
            f"a certificate or key in the kubeconfig is unusable: {error}", _SAME_AS_KUBECTL
        ) from error
    return context
