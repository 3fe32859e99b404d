"""Holds everything that one run learned, before any judgement. This is the format of `--save`.

A saved file must open in every later release. Add fields with defaults; for anything else, raise `VERSION` and migrate.
"""

import dataclasses
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, TypeVar

import msgspec

from gpu_probe import wire
from gpu_probe.text_kinds import ContainerName, DeviceName, Dropped, Namespace, NodeName, Public, Secret, Uid
from kubectl_gpu_top.core import errors, text
from kubectl_gpu_top.core.facts import objects, snooze_dates, volumes
from kubectl_gpu_top.core.facts.backlog import Backlog
from kubectl_gpu_top.core.facts.dra import api_objects, device_nodes
from kubectl_gpu_top.core.facts.scalers import Scaler
from kubectl_gpu_top.core.facts.servers import Scrapes

FORMAT = "gpu-top-snapshot"
VERSION = 1
DRA_KINDS = "dra"  # This names the gap of a dump that may have been made without DRA's kinds.
_MAX_NAMED = 10
Source = Literal["probes", "api", "local", "exec"]


class Probe(msgspec.Struct, omit_defaults=True):
    """Holds what came of probing one node. It has both a report and a problem if the probe ended early."""

    report: wire.Report | None = None  # the latest
    earlier: list[wire.Sample] = []  # the rest of a window, oldest first
    problem: errors.Problem | None = None
    skipped: bool = False  # no probe was started

    @property
    def samples(self) -> list[wire.Sample]:
        """Returns the whole window, oldest first."""
        return [*self.earlier, self.report.sample] if self.report else []

    def followed_by(self, later: "Probe") -> "Probe":
        """Returns one probe with the windows of both. A probe that was ended early has no stacks of its own."""
        if not (self.report and later.report):
            return self
        report = dataclasses.replace(later.report, stacks=later.report.stacks or self.report.stacks)
        return Probe(report, self.samples + later.earlier, later.problem)

    def add(self, report: wire.Report) -> None:
        """Makes this the latest report, and keeps the earlier one's sample, throttling and errors."""
        if self.report:
            self.earlier.append(self.report.sample)
            _keep_throttling(self.report, report)
            seconds = report.sample.span_seconds + (report.skipped.span_seconds if report.skipped else 0)
            report.xids = _keep_errors(self.report.xids, report.xids, seconds)
            if self.report.sxids:
                report.sxids = _keep_errors(self.report.sxids, report.sxids or [], seconds)
            if self.report.driver_errors:
                report.driver_errors = _keep_errors(self.report.driver_errors, report.driver_errors or [], seconds)
        if report.skipped:
            self.earlier.append(report.skipped)
        report.skipped = None
        self.report = report


def _keep_throttling(before: wire.Report, now: wire.Report) -> None:
    """Carries earlier throttling over, since it comes and goes while every other sign of bad health stays."""
    reasons = {device.id: device.health.throttle_reasons for device in before.devices if device.health}
    for device in now.devices:
        if device.health and (earlier := reasons.get(device.id)):
            both = sorted({*earlier, *(device.health.throttle_reasons or ())})
            device.health = dataclasses.replace(device.health, throttle_reasons=both)  # Other cards may share it.


_Error = TypeVar("_Error", bound=wire.Xid | wire.DriverError)


def _keep_errors(before: list[_Error], now: list[_Error], seconds: float) -> list[_Error]:
    """Keeps the errors that only the earlier report has, since a later read of the log may fail."""
    keys = {error.key for error in now}
    lost = [error for error in before if error.key not in keys]
    for error in lost:
        error.age_seconds = None if error.age_seconds is None else round(error.age_seconds + seconds, 1)
    return [*now, *lost]


class Exec(msgspec.Struct, omit_defaults=True):
    """Holds what the API says that one container has, and what came of asking it with --exec."""

    pod_uid: Uid
    container: ContainerName
    resource: str
    count: int
    device_ids: list[DeviceName] = []  # those of its node's report that it printed; no other container has the same
    problem: errors.Problem | None = None


class Gap(msgspec.Struct, omit_defaults=True):
    """Names a kind of object that could not be listed, or only in some namespaces."""

    resource: Public
    problem: errors.Problem
    listed_namespaces: list[Namespace] = []


class Unreadable(msgspec.Struct, omit_defaults=True):
    """Names an API object with fields that could not be decoded. The rest of it is used."""

    kind: Public
    namespace: Namespace
    name: Dropped
    node: NodeName | None
    fields: list[Public]  # an empty one is the whole object
    matters: bool  # they may say who holds a GPU

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}{self.namespace and '/'}{self.name or '(unnamed)'}"

    @property
    def problem(self) -> errors.Problem:
        what = ", ".join(self.fields[:3]) if all(self.fields) else "any"
        cost = ", so what depends on that is unknown" if self.matters else ""
        return errors.Problem(f"can't read {what} of {self.title}{cost}", "Look at it with kubectl get -o yaml.")


class OuterOwner(msgspec.Struct):
    """Holds a controller that is read only for its snooze, such as a Deployment or a CronJob."""

    kind: str
    metadata: objects.Metadata


class Snapshot(msgspec.Struct, kw_only=True, omit_defaults=True):
    format: Public
    version: int
    taken_at: datetime
    source: Source
    context: str | None = None
    cluster_name: str | None = None  # what --cluster-name said
    node_scope: Secret | None = None  # the flags that left nodes out, if any
    pod_scope: Secret | None = None  # with --exec: the only pods that were read
    sample_data: bool = False
    redaction: Public | None = None  # the fingerprint of the key, if names are pseudonyms
    interrupted: bool = False  # the window was cut short
    slowed_to_seconds: float | None = None  # of a live view that has too many nodes for the interval that was asked for
    nodes: list[objects.Node] = []
    pods: list[objects.Pod] = []
    distant_pods: list[objects.Pod] | None = None  # of the same jobs, on nodes that were left out; None: not looked for
    owners: list[objects.Object] = []  # the controllers between pods and their workloads
    outer_owners: list[OuterOwner] = []  # the controllers above `owners`
    claims: list[api_objects.ResourceClaim] = []
    resource_slices: list[api_objects.ResourceSlice] = []
    device_classes: list[api_objects.DeviceClass] = []
    taint_rules: list[api_objects.DeviceTaintRule] = []
    vmis: list[objects.Vmi] = []
    backlog: Backlog | None = None  # None: not read
    volume_claims: list[volumes.Claim] = []  # of waiting pods; one that was not read is left out
    gaps: list[Gap] = []
    done_without: list[Gap] = []  # kinds that a file may lack; unlike `gaps`, they leave the exit status alone
    unreadable: list[Unreadable] = []
    probes: dict[NodeName, Probe] = {}
    # The nodes of the jobs that seemed stalled, probed once more. None: a stall is judged by the one window.
    second_look: dict[NodeName, Probe] | None = None
    execs: list[Exec] = []
    servers: dict[Uid, Scrapes] | None = None  # by the pod; None: no server was asked
    scalers: list[Scaler] | None = None  # those that may own a server's replicas; None: not read

    def with_both_looks(self) -> "Snapshot":
        """Returns a snapshot in which the second look continues the window of each node that had one."""
        later = self.second_look or {}
        probes = {name: probe.followed_by(later.get(name, Probe())) for name, probe in self.probes.items()}
        return msgspec.structs.replace(self, probes=probes, second_look=None)

    @property
    def cluster(self) -> str | None:
        """Returns the name by which every alert, document and report calls the cluster."""
        return self.cluster_name or self.context

    @property
    def notices(self) -> list[errors.Problem]:
        """Returns the warnings that leave the exit status alone."""
        named = sorted(self.unreadable, key=lambda damage: not damage.matters)[:_MAX_NAMED]
        notices = [gap.problem for gap in self.done_without] + [damage.problem for damage in named]
        notices += [
            errors.Problem(f"ResourceSlice {published.metadata.name} has devices of no one node, which are not counted")
            for published in self.resource_slices
            if published.spec.devices and any(len(part or ()) != 1 for part in device_nodes.parts(published.spec))
        ][:_MAX_NAMED]
        if seconds := self.slowed_to_seconds:
            reason = f"with so many nodes, each is read only every {seconds:g}s"
            notices.append(errors.Problem(reason, "Choose fewer with --node-selector, or raise --interval."))
        if more := len(self.unreadable) - len(named):
            notices.append(errors.Problem(f"{more} more objects could be read only in part"))
        return notices + self._bad_snoozes()

    def _bad_snoozes(self) -> list[errors.Problem]:
        """Returns one warning that names the objects whose snooze is not a date."""
        kinds: dict[str, Sequence[objects.Object]] = {"Node": self.nodes, "Pod": self.pods, "VMI": self.vmis}
        bad = [(kind, item.metadata) for kind in kinds for item in kinds[kind] if snooze_dates.is_bad(item.metadata)]
        bad += [(owner.kind, owner.metadata) for owner in self.outer_owners if snooze_dates.is_bad(owner.metadata)]
        if owners := [owner.metadata for owner in self.owners if snooze_dates.is_bad(owner.metadata)]:
            kind_of = {owner.uid: owner.kind for pod in self.pods if (owner := pod.metadata.controller)}
            bad += [(kind_of.get(owner.uid, "controller"), owner) for owner in owners]
        titles = [f"{kind} {'/'.join(filter(None, metadata.key))}" for kind, metadata in bad]
        reason = f"{snooze_dates.ANNOTATION} is not a date on {text.some(titles, _MAX_NAMED)}, so it snoozes nothing"
        return [errors.Problem(reason, "Write it like 2027-01-15, or 2027-01-15T09:00+01:00.")] if bad else []

    def gap(self, resource: str) -> Gap | None:
        """Returns the gap for a resource, if any. Stored snapshots have some refused lists under `done_without`."""
        return next((gap for gap in (*self.gaps, *self.done_without) if gap.resource == resource), None)

    def gaps_that_matter(self, needs_vmis: bool = False) -> list[Gap]:
        """Returns the gaps that make a result partial. A launcher pod names its VM, so few commands need VMIs."""
        gaps = [gap for gap in self.gaps if needs_vmis or gap.resource != "virtualmachineinstances"]
        return gaps + self._gaps_in_second_look()

    def _gaps_in_second_look(self) -> list[Gap]:
        failed = {name: probe.problem for name, probe in (self.second_look or {}).items() if probe.problem}
        if not failed:
            return []
        first = next(iter(failed.values()))
        reason = f"the second look at {text.some(list(failed))} is incomplete: {first.reason}"
        return [Gap("second look", errors.Problem(reason, first.remedy, first.code))]

    @property
    def read_by_exec(self) -> bool:
        """Tells whether it was read with --exec, which sees only the devices inside the pods that it enters."""
        return self.source == "exec"

    @property
    def knows_nodes(self) -> bool:
        """Tells whether the nodes were read. Only `why` does without them."""
        return bool(self.nodes) or self.gap("nodes") is None

    def knows_pods(self, namespace: str | None) -> bool:
        """Tells whether a pod's absence from this namespace (None: from any) means that there is no such pod."""
        gap = self.gap("pods")
        return self.source != "local" and (gap is None or namespace in gap.listed_namespaces)


def new(taken_at: datetime, source: Source) -> Snapshot:
    return Snapshot(format=FORMAT, version=VERSION, taken_at=taken_at.replace(microsecond=0), source=source)
