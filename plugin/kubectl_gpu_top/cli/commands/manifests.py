"""The command `manifests` prints the objects that an administrator installs."""

import dataclasses
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from kubectl_gpu_top.cli import command, console, flags, sources
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.probe_runs import namespace_defaults, settings
from kubectl_gpu_top.kube import kubeconfig
from kubectl_gpu_top.probing import install, policy
from kubectl_gpu_top.render import formats

if TYPE_CHECKING:
    from kubectl_gpu_top.probing import site

_USED = ("probe_namespace", "driver_root", *namespace_defaults.ANNOTATIONS)
_NO_CLUSTER = errors.Problem(
    "there is no kubeconfig, so this was made from the flags alone, without checking that the namespace is ours",
    "Applying it removes any image or other setting that the cluster records. To keep those, pass --kubeconfig.",
)
_NO_POLICY = errors.Problem(
    f"without the admission policy, members of {install.OPERATORS} may run any privileged pod: they are root on "
    "every node",
    f"Leave out --no-policy on Kubernetes 1.{policy.OLDEST_MINOR} or later.",
)


@dataclass(frozen=True)
class Options:
    probe: settings.Options
    connection: kubeconfig.Connection
    policy: bool
    offline: bool


@command.define(
    "manifests",
    flags.option(
        "--policy/--no-policy",
        "Include the admission policy (the default). --no-policy is for Kubernetes before 1.30, and makes whoever may "
        "launch probes root on every node.",
        default=True,
    ),
    flags.option("--offline", "Don't read the cluster. Applying the result removes what no flag sets.", is_flag=True),
    *flags.as_options(*(flag for flag in flags.PROBE if flag.name in _USED)),
    *(flag for flag in flags.CONNECTION if flag.name != "cluster_name"),
    *flags.unlisted(*(flag for flag in flags.CONNECTION if flag.name == "cluster_name")),
    *flags.unlisted(*(flag for flag in flags.PROBE if flag.name not in _USED)),
)
def run(options: Options) -> int:
    """Print the namespace, roles and policy that probes need.

    The policy admits nothing but the probe to that namespace. The namespace records the image or stock image, pull
    secrets and runtime class, as everyone's defaults. The command reads the cluster, and keeps each setting that no
    flag changes. It creates nothing itself.

    Examples:
      # Install as an administrator, and again after upgrading the client
      kubectl gpu-top manifests | kubectl apply -f -

      # Install where nodes pull only from a mirror
      kubectl gpu-top manifests --stock-image mirror.example.com/python:3.12-slim | kubectl apply -f -

      # Install in another context, which both commands must be told
      kubectl gpu-top manifests --context prod | kubectl apply --context prod -f -
    """
    installed = _installed(options)
    probe = dataclasses.replace(options.probe, probe_namespace=installed.namespace)
    probe = namespace_defaults.applied(probe, installed.annotations)
    recorded = namespace_defaults.annotations(probe)
    image = probe.image or probe.stock_image
    if not re.fullmatch(namespace_defaults.IMAGE_PATTERN, image):
        raise click.UsageError(f"{image!r} is not an image's name.")
    _describe(probe)
    admission = []
    if options.policy:
        # Even a default is recorded: an executable may have another, which the policy would refuse.
        recorded[namespace_defaults.ANNOTATIONS["image" if probe.image else "stock_image"]] = image
        pinned = policy.Pinned(
            image=probe.image or "",
            stock_image="" if probe.image else image,
            driver_root=probe.driver_root or installed.driver_root,
            runtime_class=probe.runtime_class or "",
        )
        admission = policy.objects(installed.namespace, pinned)
    else:
        console.warn(_NO_POLICY)
        if installed.has_policy:
            console.say("The cluster's policy stays as it is until you delete it.")
    namespace, *rights = install.objects(installed.namespace, recorded)
    console.data(formats.as_yaml(namespace, *admission, *rights))  # The policy is created before any right is.
    return console.COMPLETE


def _installed(options: Options) -> "site.Site":
    """Returns what the cluster records of an earlier installation."""
    from kubectl_gpu_top.kube import api
    from kubectl_gpu_top.probing import site

    empty = site.new(options.probe.probe_namespace or install.NAMESPACE)
    if options.offline:
        return empty
    try:
        client = sources.connect(options.connection)
        if options.policy:
            site.check_policy_is_supported(client)
        return site.read(client, options.probe.probe_namespace)
    except kubeconfig.NoKubeconfigError:
        console.warn(_NO_CLUSTER)
        return empty
    except (api.ApiError, api.UnreachableError) as error:
        raise errors.GpuTopError(
            f"can't read the settings that the cluster records: {error.problem.reason}",
            "Run this as an administrator of the cluster. To print from the flags alone, pass --offline.",
        ) from error


def _describe(probe: settings.Options) -> None:
    """Says which settings are kept, and warns of a chosen image that can change under its name."""
    kept = [field.replace("_", "-") for field, origin in probe.origins.items() if origin == "namespace"]
    if kept:
        console.say(f"Keeping what namespace {probe.probe_namespace} records: {', '.join(kept)}.")
    image = probe.image or probe.stock_image
    if image != settings.STOCK_IMAGE and "@" not in image:
        reason = f"{image} is named by its tag, so whoever can push that tag is root on the nodes"
        console.warn(errors.Problem(reason, "To rule that out, name it by digest: IMAGE@sha256:DIGEST."))
