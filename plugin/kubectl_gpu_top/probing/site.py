"""Reads what a cluster already has, so that installing again keeps its settings and takes nobody's namespace."""

import json
from dataclasses import dataclass, field

from kubectl_gpu_top.core import errors, shell
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.kube import api, paging
from kubectl_gpu_top.probing import install, policy

_NEW_NAME_REMEDY = f"Choose a new name with --probe-namespace, such as {install.NAMESPACE}."


@dataclass(frozen=True)
class Site:
    """The namespace to install into, and the settings that an earlier install left there."""

    namespace: str
    annotations: dict[str, str] = field(default_factory=dict)
    driver_root: str = ""  # Only the policy records it.
    has_policy: bool = False


class Version(objects.Raw):
    git_version: str
    minor: str

    def is_before(self, minor: int) -> bool:
        number = self.minor.rstrip("+")
        return number.isdecimal() and int(number) < minor


class _Rule(objects.Raw):
    resource_names: list[str] = []  # noqa: RUF012


class _Role(objects.Raw):
    rules: list[_Rule] | None = None


class _Variable(objects.Raw):
    name: str
    expression: str


class _PolicySpec(objects.Raw):
    variables: list[_Variable] = []  # noqa: RUF012


class _Policy(objects.Raw):
    spec: _PolicySpec


def new(namespace: str) -> Site:
    """Returns a site with nothing installed. Kubernetes' own namespaces are refused."""
    if namespace == "default" or namespace.startswith("kube-"):
        raise errors.GpuTopError(
            f"namespace {namespace} is the cluster's, and the install needs one for probes alone", _NEW_NAME_REMEDY
        )
    return Site(namespace)


def read(client: api.Api, namespace: str | None) -> Site:
    """Returns what is installed in the namespace. Unless one is named, it is the one that was installed before."""
    site = new(namespace or _installed_namespace(client))
    home = client.find(f"/api/v1/namespaces/{site.namespace}", objects.Object)
    if home is None:
        return site
    _check_it_is_ours(client, home.metadata)
    path = f"/apis/{policy.API_VERSION}/validatingadmissionpolicies/{site.namespace}-{policy.PROBE_ONLY}"
    installed = client.find(path, _Policy)
    variables = {variable.name: variable.expression for variable in installed.spec.variables} if installed else {}
    try:
        driver_root = str(json.loads(variables.get("driverRoot", '""')))
    except ValueError as error:
        raise errors.GpuTopError(
            "the driver root of the installed policy was edited by hand, so it can't be kept",
            "Pass --offline, with a flag for each setting.",
        ) from error
    return Site(site.namespace, home.metadata.annotations, driver_root, has_policy=installed is not None)


def check_policy_is_supported(client: api.Api) -> None:
    """Raises if the cluster is too old for the policy. kubectl would fail on it, and grant the roles all the same."""
    version = client.get("/version", Version)
    if version.is_before(policy.OLDEST_MINOR):
        raise errors.GpuTopError(
            f"the admission policy needs Kubernetes 1.{policy.OLDEST_MINOR}, and this is {version.git_version}",
            "Pass --no-policy to go without it. Whoever may launch probes is then root on every node.",
        )


def _installed_namespace(client: api.Api) -> str:
    """Returns the namespace of the earlier install, which is the only name in the reader role's rules."""
    role = client.find(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{install.READER}", _Role) or _Role()
    names = [name for rule in role.rules or () for name in rule.resource_names]
    return names[0] if names else install.NAMESPACE


def _check_it_is_ours(client: api.Api, home: objects.Metadata) -> None:
    """Raises if the namespace has other uses. The policy would stop other pods, and uninstalling could delete them."""
    if home.labels.get(install.LABEL) != install.LABEL_VALUE:
        adopt = shell.command("kubectl label namespace {} {}={}", home.name, install.LABEL, install.LABEL_VALUE)
        raise errors.GpuTopError(
            f"namespace {home.name} exists, and is not this tool's",
            f"{_NEW_NAME_REMEDY} If you made it for probes alone, first run: {adopt}",
        )
    others = {"labelSelector": f"{install.LABEL}!={install.LABEL_VALUE}"}
    if pod := next(paging.items(client, f"/api/v1/namespaces/{home.name}/pods", objects.Object, others), None):
        raise errors.GpuTopError(
            f"namespace {home.name} holds pods that are not probes, such as {pod.metadata.name}",
            "Move them out, or choose a new name with --probe-namespace.",
        )
