"""Redacts our own messages. A problem's reason may quote names, so a fixed sentence for its code takes its place."""

import re

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts.snapshot import Gap
from kubectl_gpu_top.core.privacy import free_text

PUBLIC_REASONS = {
    "not-ready": "the node is not Ready",
    "not-linux": "the node doesn't run Linux",
    "driver-work": "paused for a driver upgrade or a MIG change",
    "refused": "the cluster refuses access",
    "no-pod-slot": "the node has no free pod slot",
    "pull-failed": "the probe's image can't be pulled",
    "start-failed": "the probe can't start",
    "starting": "the probe is starting",
    "timed-out": "timed out waiting for the probe",
    "stale": "the probe has stopped reporting",
    "out-of-memory": "the probe ran out of memory",
    "ended-early": "the probe ended early",
    "log-unread": "the probe's log can't be read",
    "log-rotated": "the probe's log was rotated before it was read",
    "interrupted": "sampling was interrupted",
    "too-many-files": "this machine allows too few open files",
    "still-removing": "still removing {probes}",
    "not-removed": "could not delete {probes}",
    "no-smi": "no nvidia-smi in the container",
    "smi-failed": "nvidia-smi failed",
    "device-access": "its container can't open its GPU",
    "hung": "nvidia-smi did not end",
    "too-slow": "the container did not answer in time",
    "no-port-rights": "you may not get pods/proxy or pods/portforward in its namespace",
    "no-answer": "its port did not answer",
    "not-http": "its port did not answer in HTTP, and was left alone",
    "bad-reply": "its reply could not be read",
    "server-refused": "it refused the request for its metrics",
    "server-changed": "the server was not ready throughout the window, or its pod was replaced",
    "not-metrics": "its reply is not in Prometheus's text format",
    "no-metrics": "its reply has none of its engine's metrics",
    "metrics-too-large": "its metrics are too large",
}
# `short_windows` puts this before a reason. It holds only figures, and the user must learn what was not sampled.
_MISSING_TIME = re.compile(r"[0-9.]{1,7}s of the [0-9.]{1,7}s window is missing: ")


def public_reason(problem: errors.Problem) -> str:
    """Returns a reason that names nothing. Without a known code, only the driver's and the cluster's phrases stay."""
    missing_time = _MISSING_TIME.match(problem.reason)
    opening = missing_time[0] if missing_time else ""
    if problem.code not in PUBLIC_REASONS:
        return opening + free_text.scrub(problem.reason.removeprefix(opening))
    count = re.search(r"\b\d{1,6} probes?\b", problem.reason)  # The user must learn how many are left behind.
    return opening + PUBLIC_REASONS[problem.code].format(probes=count[0] if count else "probes")


def redact(problem: errors.Problem) -> errors.Problem:
    """Returns the problem with its public reason, without the remedy, and without a code that is not ours."""
    return errors.Problem(public_reason(problem), code=problem.code if problem.code in PUBLIC_REASONS else None)


def redact_gap(gap: Gap) -> errors.Problem:
    """Returns a problem that says only which kind of object is missing."""
    return errors.Problem(f"some objects could not be read: {gap.resource}")
