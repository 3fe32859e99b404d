"""Imports what a result will need while a run waits: for a credential plugin, a distant server or its probes."""

import contextlib
import importlib
import sys
import threading

# A nearby server has been asked for the probes by then. Sooner, the imports would slow those requests down.
_AFTER_SECONDS = 0.3


def start(output_format: str) -> threading.Thread:
    names = ["rich.progress"] if sys.stderr.isatty() else []
    names += ["kubectl_gpu_top.core.attribution.join"]
    if output_format in ("table", "wide"):
        names += ["tabulate", "kubectl_gpu_top.render.screen"]
    timer = threading.Timer(_AFTER_SECONDS, _import, names)
    timer.daemon = True
    timer.start()
    return timer


def _import(*names: str) -> None:
    for name in names:
        with contextlib.suppress(Exception):  # whoever needs the module will meet the same error
            importlib.import_module(name)
