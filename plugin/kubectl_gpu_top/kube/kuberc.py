"""Applies the user's policy for credential plugins, which keeps a foreign kubeconfig from running programs.

kubectl reads it from its preferences file: https://kubernetes.io/docs/reference/kubectl/kuberc/
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
import yaml

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.kube import kubeconfig


class _Allowed(msgspec.Struct):
    command: str = ""
    name: str = ""  # Kubernetes 1.35 has this word for the command.


class _Preferences(msgspec.Struct, rename="camel"):
    credential_plugin_policy: Literal["", "AllowAll", "DenyAll", "Allowlist"] | None = None
    credential_plugin_allowlist: list[_Allowed] | None = None


def check_plugin(command: str, environment: Mapping[str, str]) -> None:
    """Raises an error unless kubectl would run this credential plugin."""
    if environment.get("KUBERC") == "off" or environment.get("KUBECTL_KUBERC") == "false":
        return
    named = environment.get("KUBERC")
    path = Path(named) if named else kubeconfig.directory(environment) / "kuberc"
    if not named and not path.exists():
        return
    for preferences in _read(path):
        if why := _why_refused(command, preferences):
            raise errors.GpuTopError(
                f"{path} does not let the kubeconfig's credential plugin {command!r} run: {why}",
                "If you trust the plugin, set credentialPluginPolicy to Allowlist there, and add it to the list.",
            )


def _read(path: Path) -> list[_Preferences]:
    """Returns the file's documents, one for each version of kubectl. It raises rather than miss a ban."""
    remedy = "Correct the file, or set KUBERC=off to do without it."
    try:
        return msgspec.convert(list(filter(None, yaml.safe_load_all(kubeconfig.read_text(path)))), list[_Preferences])
    except OSError as error:
        raise errors.GpuTopError(f"can't read kubectl's preferences in {path}: {error.strerror}", remedy) from error
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, RecursionError) as error:
        reason = f"kubectl's preferences in {path} are not valid: {' '.join(str(error).split())}"
        raise errors.GpuTopError(reason, remedy) from error


def _why_refused(command: str, preferences: _Preferences) -> str | None:
    policy, allowlist = preferences.credential_plugin_policy, preferences.credential_plugin_allowlist
    if policy == "DenyAll":
        return "credentialPluginPolicy is DenyAll"
    if policy != "Allowlist":
        return None if allowlist is None else "it has a credentialPluginAllowlist, but the policy is not Allowlist"
    allowed = {_located(entry.command or entry.name) for entry in allowlist or ()}
    return None if _located(command) in allowed else "it is not in credentialPluginAllowlist"


def _located(command: str) -> Path:
    """Returns the command's full path, so that it equals the bare name of the same program."""
    return Path(shutil.which(command) or command)
