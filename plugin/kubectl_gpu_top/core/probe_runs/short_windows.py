"""Says how much of a window a node's reports don't cover."""

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts.snapshot import Probe
from kubectl_gpu_top.core.probe_runs import settings

ROTATED = errors.Problem(
    "the probe's log was rotated before it was read",
    "Raise the kubelet's containerLogMaxSize, or sample 64 nodes or fewer, whose logs are read as they are written.",
    code="log-rotated",
)


def problem(probe: Probe, window: settings.Window, cause: errors.Problem) -> errors.Problem | None:
    """Returns the probe's problem, or else `cause`, with how much of the window is missing if any is."""
    if probe.report is None:
        return probe.problem
    samples, asked = [*probe.earlier, probe.report.sample], window.duration_seconds
    # The first sample only says who held what.
    missing = asked - sum(sample.span_seconds for sample in samples[1:] or samples)
    gave_up = probe.report.final and not probe.earlier and not probe.report.sample.span_seconds  # Its report says why.
    if gave_up or missing <= min(asked, window.interval_seconds) / 4:
        return probe.problem
    cause = probe.problem or cause
    amount = f"{round(missing, 1 if missing < 1 else None):g}s of the {asked:g}s window is missing"
    return errors.Problem(f"{amount}: {cause.reason}", cause.remedy, cause.code)
