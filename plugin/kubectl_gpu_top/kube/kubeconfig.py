"""Chooses the cluster and the identity by kubectl's rules.

The `kubernetes` package merges a KUBECONFIG list the other way round, which would start privileged pods on another
cluster than the one that kubectl shows. So the choice is made here. Files are only ever read.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import decoding

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_CHECK = "Check it with kubectl config view."
_Entries = dict[str, dict[str, dict[str, Any]]]  # by section, and then by name


@dataclass(frozen=True)
class Connection:
    """Holds the command line's flags that choose a cluster and an identity."""

    kubeconfig: str | None = None
    context: str | None = None
    as_user: str | None = None
    as_group: tuple[str, ...] = ()
    request_timeout: float = 30.0
    cluster: str | None = None  # This and `user` name entries of the kubeconfig, which replace the context's.
    user: str | None = None

    def as_flags(self) -> list[str]:
        """Returns the flags with which kubectl reaches the same cluster as the same user."""
        given = {"kubeconfig": self.kubeconfig, "context": self.context, "cluster": self.cluster, "user": self.user}
        pairs = [*given.items(), ("as", self.as_user), *(("as-group", group) for group in self.as_group)]
        return [f"--{flag}={value}" for flag, value in pairs if value]


@dataclass
class Target:
    """Holds the chosen context, with its cluster and user entries as the kubeconfig spells them."""

    name: str
    namespace: str
    cluster: dict[str, Any]
    user: dict[str, Any] = field(default_factory=dict)

    @property
    def server(self) -> str:
        address: str = self.cluster["server"].rstrip("/")
        return address if "://" in address else f"https://{address}"


class NoKubeconfigError(errors.GpuTopError):
    """Nothing on this machine names a cluster."""


def choose(flags: Connection, environment: Mapping[str, str], service_account: Path = SERVICE_ACCOUNT) -> Target:
    """Returns the context that the flags name, else the current one, else the service account of our own pod."""
    paths = _paths(flags, environment)
    current, entries = _merge(paths)
    name = flags.context or current
    if name or flags.cluster or flags.user:
        target = _from_context(name or "", flags, entries)
    elif "KUBERNETES_SERVICE_HOST" in environment and (service_account / "token").exists():
        target = _in_cluster(environment, service_account)
    elif entries["contexts"]:
        raise errors.GpuTopError("the kubeconfig has no current context", _advise("contexts", entries))
    else:
        existing = next(filter(Path.is_file, paths), None)
        looked_at = ", ".join(map(str, paths))
        raise NoKubeconfigError(
            f"the kubeconfig {existing} has no contexts"
            if existing
            else f"no kubeconfig found (looked at {looked_at})",
            "Set KUBECONFIG or pass --kubeconfig. To try it without a cluster, use --demo or --local.",
        )
    if flags.as_user:
        target.user["as"] = flags.as_user
    if flags.as_group:
        target.user["as-groups"] = list(flags.as_group)
    if target.user.get("as-groups") and not target.user.get("as"):
        raise errors.GpuTopError("--as-group needs a user to impersonate", "Pass --as too.")
    return target


def names(flags: Connection, environment: Mapping[str, str], section: str) -> list[str]:
    """Returns the names of all `contexts`, `clusters` or `users`."""
    return list(_merge(_paths(flags, environment))[1][section])


def directory(environment: Mapping[str, str]) -> Path:
    """Returns the directory where kubectl keeps its files by default."""
    return Path(environment.get("HOME") or os.path.expanduser("~"), ".kube")


def read_text(path: Path) -> str:
    """Reads one of kubectl's own files. Raises OSError or UnicodeError."""
    data = path.read_bytes()
    decoding.refuse_colour_codes(data, str(path))
    return decoding.open_text(data).read()


def _paths(flags: Connection, environment: Mapping[str, str]) -> list[Path]:
    if flags.kubeconfig:
        path = Path(flags.kubeconfig).expanduser()
        if not path.exists():
            raise errors.GpuTopError(f"the kubeconfig {path} does not exist", "Check the path given to --kubeconfig.")
        return [path]
    listed = [Path(path_text) for path_text in environment.get("KUBECONFIG", "").split(os.pathsep) if path_text]
    return listed or [directory(environment) / "config"]


def _merge(paths: list[Path]) -> tuple[str | None, _Entries]:
    """Returns the current context and all entries. The first file to name the one, or to define another, wins."""
    current = None
    entries: _Entries = {section: {} for section in _SECTIONS}
    for path in paths:
        try:
            document = yaml.load(read_text(path), _Loader) or {}
            current = current or (document.get("current-context") or "").strip()
            for section, key in _SECTIONS.items():
                for entry in document.get(section) or ():
                    entries[section].setdefault(
                        entry["name"], _with_absolute_paths(entry.get(key) or {}, path.absolute().parent)
                    )
        except FileNotFoundError:
            continue
        except OSError as error:
            raise errors.GpuTopError(f"can't read the kubeconfig {path}: {error.strerror}", _CHECK) from error
        except (UnicodeError, yaml.reader.ReaderError) as error:
            raise errors.GpuTopError(f"the kubeconfig {path} is not a text file", _CHECK) from error
        except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
            mark = getattr(error, "problem_mark", None)  # The error's own text would quote the file's secrets.
            where = f" (line {mark.line + 1})" if mark else ""
            raise errors.GpuTopError(f"{path} is not a valid kubeconfig{where}", _CHECK) from error
    return current, entries


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Keeps numbers and dates as text, which is what a context named 2024 or an argument of 8080 is to kubectl."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_number_or_date = node.tag.endswith((":int", ":float", ":timestamp"))
        return node.value if is_number_or_date else super().construct_object(node, deep)


def _with_absolute_paths(entry: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Drops empty values, and resolves relative paths against the directory of the file that holds them."""
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    for key in FILE_FIELDS:
        if key in entry:
            entry[key] = str(directory / entry[key])
    command = entry.get("exec", {}).get("command", "")
    if os.sep in command:
        entry["exec"]["command"] = str(directory / command)
    return entry


def _from_context(name: str, flags: Connection, entries: _Entries) -> Target:
    """Returns the context's cluster and user, unless the flags name others. With --cluster no context is needed."""
    for section, wanted in (("contexts", name), ("clusters", flags.cluster), ("users", flags.user)):
        if wanted and wanted not in entries[section]:
            raise errors.GpuTopError(
                f"the kubeconfig has no {_SECTIONS[section]} {wanted!r}", _advise(section, entries)
            )
    if not (name or flags.cluster):
        raise errors.GpuTopError("the kubeconfig has no current context", _advise("contexts", entries))
    context = entries["contexts"].get(name, {})
    if flags.cluster and flags.cluster != context.get("cluster"):
        # Reports and the scopes of alerts go by this name, so it must not pass for the context's own cluster.
        name = f"{name} --cluster {flags.cluster}".lstrip()
    cluster = entries["clusters"].get(flags.cluster or context.get("cluster", ""), {})
    if not isinstance(cluster.get("server"), str):
        raise errors.GpuTopError(f"context {name!r} names no cluster with a server", _CHECK)
    user = entries["users"].get(flags.user or context.get("user", ""), {})
    return Target(name, context.get("namespace", "default"), cluster, user)


def _in_cluster(environment: Mapping[str, str], directory: Path) -> Target:
    address = environment["KUBERNETES_SERVICE_HOST"]
    server = (
        f"https://{f'[{address}]' if ':' in address else address}:{environment.get('KUBERNETES_SERVICE_PORT', 443)}"
    )
    namespace = directory / "namespace"
    return Target(
        "in-cluster",
        namespace.read_text().strip() if namespace.exists() else "default",
        {"server": server, "certificate-authority": str(directory / "ca.crt")},
        {"tokenFile": str(directory / "token")},
    )


def _advise(section: str, entries: _Entries) -> str:
    if listed := ", ".join(sorted(map(str, entries[section]))[:10]):
        return f"Name one of its {section} with --{_SECTIONS[section]}: {listed}."
    return "It has none: check KUBECONFIG."
