"""What a user should know about a run's probes before they start."""

from typing import TYPE_CHECKING

from kubectl_gpu_top.cli import console
from kubectl_gpu_top.core import errors

if TYPE_CHECKING:
    from kubectl_gpu_top.probing import probe_spec


def announce(run: "probe_spec.Run", redact: bool = False) -> None:
    from kubectl_gpu_top.probing import install

    if run.namespace != install.NAMESPACE:
        where = f"{'a namespace' if redact else f'namespace {run.namespace},'} outside {install.NAMESPACE}"
        if run.options.origins.get("probe_namespace") == "fallback":
            remedy = f"Namespace {install.NAMESPACE} is missing, or you may not use it. To make it: {install.APPLY}"
            console.warn(errors.Problem(f"probes run in {where}", remedy))
        else:
            console.say(f"Probes run in {where}.")
