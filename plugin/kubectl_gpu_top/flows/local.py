"""Takes a snapshot of the machine at hand, with no cluster."""

import socket
from collections.abc import Callable
from datetime import datetime, timezone

from kubectl_gpu_top.core.facts import objects, snapshot
from kubectl_gpu_top.core.runs import probing
from kubectl_gpu_top.outside import local_probe


def empty_snapshot() -> snapshot.Snapshot:
    facts = snapshot.new(datetime.now(timezone.utc), "local")
    facts.nodes = [objects.Node(objects.Metadata(name=socket.gethostname()))]
    return facts


def collect(
    options: probing.Options, window: probing.Window, progress: Callable[[probing.Progress], None]
) -> snapshot.Snapshot:
    probe, interrupted = snapshot.Probe(), False
    try:
        for report in local_probe.reports(options, window):
            probe.add(report)
            progress(probing.Progress(total=1, done=0, running=1, waiting_for=None))
    except KeyboardInterrupt:
        if not probe.earlier:
            raise
        interrupted = True
    facts = empty_snapshot()
    facts.probes, facts.interrupted = {facts.nodes[0].metadata.name: probe}, interrupted
    return facts
