"""Takes a snapshot of the machine at hand, with no cluster."""

import contextlib
import socket
from collections.abc import Callable
from datetime import datetime, timezone

from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.facts.snapshot import Probe, Snapshot, new
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.probing import local_probe


def snapshot_of(probe: Probe, interrupted: bool = False) -> Snapshot:
    snapshot, name = new(datetime.now(timezone.utc), "local"), socket.gethostname()
    snapshot.nodes = [objects.Node(objects.Metadata(name=name))]
    snapshot.probes, snapshot.interrupted = {name: probe}, interrupted
    return snapshot


def collect(
    options: settings.Options, window: settings.Window, progress: Callable[[settings.Progress], None]
) -> Snapshot:
    """Samples this machine. If a window is interrupted, the result has what was gathered until then."""
    probe = Probe()
    try:
        _sample(probe, options, window, progress)
    except KeyboardInterrupt:
        if not probe.earlier:
            raise
        return snapshot_of(probe, interrupted=True)
    return snapshot_of(probe)


def probe_again(
    options: settings.Options,
    snapshot: Snapshot,
    window: settings.Window,
    progress: Callable[[settings.Progress], None],
) -> None:
    """Samples this machine into the snapshot's one probe."""
    [probe] = snapshot.probes.values()
    _sample(probe, options, window, progress)


def _sample(
    probe: Probe, options: settings.Options, window: settings.Window, progress: Callable[[settings.Progress], None]
) -> None:
    with contextlib.closing(local_probe.reports(options, window)) as reports:
        for report in reports:
            probe.add(report)
            progress(settings.Progress(total=1, done=0, running=1, waiting_for=None))
