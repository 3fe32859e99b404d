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
            remedy = f"That one is missing or closed to you. An administrator makes it with {install.APPLY}"
            console.warn(errors.Problem(f"probes run in {where}", remedy))
        else:
            console.say(f"Probes run in {where}.")
