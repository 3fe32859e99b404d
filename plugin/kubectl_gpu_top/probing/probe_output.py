"""Reads what tells how a probe is doing: the reports in its log, and the cluster's warnings about it."""

import contextlib
from collections.abc import Iterator

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.probe_runs import report_reader, settings
from kubectl_gpu_top.kube import api, paging
from kubectl_gpu_top.probing import probe_spec

# Load balancers drop quiet connections without a word, and following can stall when the log is rotated:
# https://github.com/kubernetes/kubernetes/issues/126564. Reading again from the start costs little.
_SILENCE_SECONDS = 60
_REPORTS_PER_WINDOW = 30
_HARMLESS = ("MissingClusterDNS", "DNSConfigForming")  # After these warnings, the pod starts regardless.


def reports(
    client: api.Api,
    run: probe_spec.Run,
    pod: str,
    reader: report_reader.Reader,
    follow: bool,
    streams: api.Streams,
    since_seconds: int | None = None,
) -> Iterator[wire.Report]:
    """Yields the reports in a pod's log.

    Following stops at the final report, since the pod is marked as finished more than a second later. That costs the
    connection. Any other read goes on to the log's end, which spares the next one a TLS handshake.
    """
    query: api.Query = {
        "container": probe_spec.CONTAINER,
        "follow": "true" if follow else None,
        "sinceSeconds": since_seconds,
    }
    silence = _silence_seconds(run.window) if follow else client.timeout_seconds
    for piece in client.stream(f"{run.pods_path}/{pod}/log", query, silence, streams):
        for report in reader.feed(piece):
            yield report
            if report.final and follow:
                return


def _silence_seconds(window: settings.Window) -> float:
    """Returns how long a followed log may be silent before it is read again."""
    step = max(window.interval_seconds, 0 if window.stream else window.duration_seconds / _REPORTS_PER_WINDOW)
    return min(_SILENCE_SECONDS, 3 * step + 5) if window.duration_seconds else _SILENCE_SECONDS


class Event(objects.Object):
    involved_object: objects.OwnerReference | None = None
    reason: str = ""
    message: str = ""


def warnings(client: api.Api, namespace: str) -> list[tuple[str, Event]]:
    """Returns each warning with its object's name, or none if they can't be read. A refused pod shows only here."""
    events: list[Event] = []
    with contextlib.suppress(errors.GpuTopError):
        events += paging.items(client, api.list_path("events", namespace), Event, {"fieldSelector": "type=Warning"})
    return [
        (event.involved_object.name, event)
        for event in events
        if event.involved_object and event.reason not in _HARMLESS
    ]
