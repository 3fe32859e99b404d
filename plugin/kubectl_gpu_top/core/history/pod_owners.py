"""Finds pods' workloads and labels, from kube-state-metrics' series or else from their names."""

import bisect
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from kubectl_gpu_top.core.answers import names

_KIND_AND_LABEL_BY_METRIC = {
    "kube_pod_owner": ("Pod", "pod"),
    "kube_replicaset_owner": ("ReplicaSet", "replicaset"),
    "kube_job_owner": ("Job", "job_name"),
}
METRICS = tuple(_KIND_AND_LABEL_BY_METRIC)
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"  # Kubernetes generates names from these characters.
_WORKLOAD_BY_POD_NAME = (
    (re.compile(rf"(.+)-\d{{8}}-{_RANDOM}{{5}}"), "CronJob/{}"),
    (re.compile(rf"(.+)-{_RANDOM}{{6,10}}-{_RANDOM}{{5}}"), "Deployment/{}"),
    (re.compile(rf"(.+?)(-\d+)?-{_RANDOM}{{5}}"), "{}-*"),
    (re.compile(r"(.+)-\d+"), "{}-*"),
)
_KINDS_WITH_LIKE_POD_NAMES = ("StatefulSet", "Job", "DaemonSet")  # A workload that is shown as `name-*` may be any.


def exporter_label(labels: Mapping[str, str], name: str) -> str:
    """Returns an exporter's label, which a scrape may have renamed to make room for the target's."""
    return labels.get(f"exported_{name}") or labels.get(name, "")


class PodLabels(Mapping[str, str]):
    """Looks up a pod's labels by their Kubernetes keys, which kube-state-metrics rewrites."""

    def __init__(self, series: Mapping[str, str]) -> None:
        self._labels = {key.removeprefix("label_"): value for key, value in series.items() if key.startswith("label_")}

    def __getitem__(self, key: str) -> str:
        return self._labels[re.sub(r"\W", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", key)).lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)


def pod_key(series: Mapping[str, str]) -> tuple[str, str]:
    """Returns the namespace and the name of the pod that a series is about."""
    return exporter_label(series, "namespace"), exporter_label(series, "pod")


class Owners:
    """Knows each pod's workload and labels."""

    def __init__(self, series: Iterable[Mapping[str, str]]) -> None:
        self._owners: dict[tuple[str, str, str], tuple[str, str] | None] = {}
        self._labels: dict[tuple[str, str], list[PodLabels]] = defaultdict(list)  # There is one for each series.
        self._timelines: dict[tuple[str, str], list[tuple[int, PodLabels]]] = {}  # Only relabelled pods have one.
        for labels in series:
            namespace = exporter_label(labels, "namespace")
            if labels["__name__"] == "kube_pod_labels":
                self._labels[pod_key(labels)].append(PodLabels(labels))
                continue
            kind, label = _KIND_AND_LABEL_BY_METRIC[labels["__name__"]]
            key, owner = (namespace, kind, exporter_label(labels, label)), labels.get("owner_kind", "<none>")
            if owner in ("<none>", "Node") or labels.get("owner_is_controller") == "false":
                self._owners.setdefault(key, None)
            else:
                self._owners[key] = owner, labels.get("owner_name", "")

    def knows(self, namespace: str, pod: str) -> bool:
        """Tells whether kube-state-metrics reported on the pod's owner."""
        return (namespace, "Pod", pod) in self._owners

    def relabelled(self, keys: Sequence[str]) -> set[tuple[str, str]]:
        """Returns the pods, or successive pods of one name, that had several values for any of these labels."""
        return {
            pod
            for pod, versions in self._labels.items()
            if len({tuple(map(labels.get, keys)) for labels in versions}) > 1
        }

    def date_labels(self, series: Iterable[tuple[Mapping[str, str], Collection[int]]]) -> None:
        """Records in which steps each series of `kube_pod_labels` held. The step of a change goes to the new labels."""
        starts: dict[tuple[str, str], dict[int, PodLabels]] = defaultdict(dict)
        for labels, steps in sorted(series, key=lambda pair: max(pair[1])):
            starts[pod_key(labels)].update((step, PodLabels(labels)) for step in steps if step - 1 not in steps)
        self._timelines = {pod: sorted(by_step.items()) for pod, by_step in starts.items()}

    def labels(self, namespace: str, pod: str, step: float = math.inf) -> PodLabels:
        """Returns the labels that the pod had in a step, by default in its last."""
        if timeline := self._timelines.get((namespace, pod)):
            begun = bisect.bisect_right(timeline, step, key=lambda change: change[0])
            return timeline[max(0, begun - 1)][1]
        return self._labels.get((namespace, pod), [PodLabels({})])[-1]

    def refs(self, namespace: str, pod: str) -> list[names.ObjectRef]:
        """Returns the names that a pod answers to: its own, its controller's and its workload's."""
        chain = [("Pod", pod), self._owners.get((namespace, "Pod", pod))]
        if workload := self.workload(namespace, pod):
            kind, _, name = workload.removesuffix("-*").rpartition("/")
            chain += [(kind, name)] if kind else [(guess, name) for guess in _KINDS_WITH_LIKE_POD_NAMES]
        return [names.ObjectRef(namespace, *link) for link in chain if link]

    def workload(self, namespace: str, pod: str) -> str | None:
        """Returns `Kind/name`, `name-*` where a pod's name doesn't tell the kind, or None for a bare pod."""
        if not self.knows(namespace, pod):
            matches = ((pattern.fullmatch(pod), form) for pattern, form in _WORKLOAD_BY_POD_NAME)
            return next((form.format(match[1]) for match, form in matches if match), None)
        if (owner := self._owners[namespace, "Pod", pod]) is None:
            return None
        kind, name = self._owners.get((namespace, *owner)) or owner
        unlisted = kind == "ReplicaSet" and (namespace, kind, name) not in self._owners
        if unlisted and (revision := re.fullmatch(rf"(.+)-{_RANDOM}{{6,10}}", name)):
            return f"Deployment/{revision[1]}"
        return f"{kind}/{name}"
