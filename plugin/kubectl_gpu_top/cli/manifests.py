"""`manifests`."""

from kubectl_gpu_top.cli import command, console, flags
from kubectl_gpu_top.kube import install
from kubectl_gpu_top.render import formats


@command.define("manifests", flags.PROBE_NAMESPACE)
def manifests(values: flags.Values) -> int:
    """Print the namespace and the roles that probes need.

    Examples:
      # Once per cluster, as an administrator
      kubectl gpu-top manifests | kubectl apply -f -
    """
    console.data(formats.as_yaml(*install.objects(values["probe_namespace"] or install.NAMESPACE)))
    return console.COMPLETE
