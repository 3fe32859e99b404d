"""Carries a selection, which the user typed in real names, over to redacted snapshots.

The selection is resolved on the real snapshot. Redaction keeps every list in its order, so what was selected there
stands at the same position in the redacted one.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.answers.names import Name, ObjectRef
from kubectl_gpu_top.core.answers.selection import Selection, reported_pods
from kubectl_gpu_top.core.facts import objects, selectors
from kubectl_gpu_top.core.facts.backlog import Backlog
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot
from kubectl_gpu_top.core.privacy.pseudonyms import Pseudonyms

RealAndRedacted = Sequence[tuple[Snapshot, Snapshot]]
_MAX_JOB_DIGITS = 20


def resolve(selection: Selection, pseudonyms: Pseudonyms, snapshots: RealAndRedacted) -> Selection:
    """Returns what selects from each redacted snapshot the things that `selection` selects from its real one."""
    has_names = selection.pods or selection.job or selection.work
    refs = {pair for real, redacted in snapshots if has_names for pair in _paired_refs(real, redacted)}
    return dataclasses.replace(
        selection,
        namespace=selection.namespace and pseudonyms.namespace(selection.namespace),
        selector=selection.selector and _MatchedLabels(selection.selector, snapshots),
        node=_selected_nodes(selection, pseudonyms, snapshots),
        node_selector=None,
        pods=_resolved_names(selection.pods, refs, pseudonyms),
        job=_resolved_names(selection.job, refs, pseudonyms),
        work=_resolved_names(selection.work, refs, pseudonyms),
    )


def _selected_nodes(selection: Selection, pseudonyms: Pseudonyms, snapshots: RealAndRedacted) -> tuple[str, ...]:
    """Returns the selected nodes' pseudonyms. If none matches it returns an unused name, as no name means all."""
    if not selection.node_selector:
        return tuple(map(pseudonyms.node, selection.node))
    nodes = (pair for real, redacted in snapshots for pair in zip(real.nodes, redacted.nodes, strict=True))
    selected = dict.fromkeys(redacted.metadata.name for real, redacted in nodes if selection.wants_node(real))
    return tuple(selected) or (pseudonyms.name("name", selection.node_selector.text),)


class _MatchedLabels(selectors.Selector):
    """Matches the redacted labels of the objects whose real labels a selector matches."""

    def __init__(self, selector: selectors.Selector, snapshots: RealAndRedacted) -> None:
        super().__init__(selector.text)
        self._matched = {
            frozenset(redacted_labels.items())
            for real, redacted in snapshots
            for real_labels, redacted_labels in zip(_label_sets(real), _label_sets(redacted), strict=True)
            if selector.matches(real_labels)
        }

    def matches(self, labels: Mapping[str, str]) -> bool:
        return frozenset(labels.items()) in self._matched


def _label_sets(snapshot: Snapshot) -> list[Mapping[str, str]]:
    """Returns all that --selector may be tried on. Work that has no pod yet has the empty set."""
    return [{}, *(pod.metadata.labels for pod in _pods(snapshot)), *(vmi.metadata.labels for vmi in snapshot.vmis)]


def _pods(snapshot: Snapshot) -> list[objects.Pod]:
    templates = (controller.pod for controller in (snapshot.backlog or Backlog()).controllers)
    return [*snapshot.pods, *(snapshot.distant_pods or ()), *templates]


def _resolved_names(
    typed: Iterable[Name], refs: set[tuple[ObjectRef, ObjectRef]], pseudonyms: Pseudonyms
) -> tuple[Name, ...]:
    """Returns the full redacted name of each object that a typed name matches."""
    resolved = []
    for name in typed:
        matched = {redacted for real, redacted in refs if name.matches(real)}
        resolved += [Name(name.text, ref.name, ref.kind, ref.namespace) for ref in matched]
        # No object bears a Slurm job's number. Any other name that matches nothing must still narrow the selection.
        is_a_number = name.name.isdecimal() and len(name.name) < _MAX_JOB_DIGITS
        pseudonym = str(pseudonyms.job_number(int(name.name))) if is_a_number else pseudonyms.name("name", name.name)
        resolved.append(Name(name.text, pseudonym))
    return tuple(resolved)


def _paired_refs(real: Snapshot, redacted: Snapshot) -> Iterator[tuple[ObjectRef, ObjectRef]]:
    """Yields everything that a user can name, with what it is called after redaction."""
    for real_refs, redacted_refs in zip(_named_things(real), _named_things(redacted), strict=True):
        yield from zip(real_refs, redacted_refs, strict=False)


def _named_things(snapshot: Snapshot) -> Iterator[list[ObjectRef]]:
    """Yields lists of names, in an order that doesn't depend on how they are spelled."""
    cluster, backlog = Cluster(snapshot), snapshot.backlog or Backlog()
    for pod in _pods(snapshot):
        namespace = pod.metadata.namespace
        yield [ObjectRef(namespace, "Pod", pod.metadata.name)]
        yield [ObjectRef(namespace, kind, name) for kind, name in cluster.controllers(pod)]
        yield names.job_refs(namespace, *cluster.job(pod))
    for node, probe in snapshot.probes.items():
        yield reported_pods(snapshot, node)
        if snapshot.source == "local" and probe.report:  # Outside a pod, a job is named after its process.
            processes = (process for reading in probe.report.sample.readings for process in reading.processes or ())
            yield [ObjectRef(None, "Process", process.name or "") for process in processes]
    for entry in backlog.queue_entries:
        yield [ObjectRef(entry.namespace, "Workload" if entry.system == "Kueue" else "PodGroup", entry.name)]
        yield [ObjectRef(entry.namespace, owner.kind, owner.name) for owner in entry.owners]
    for event in backlog.events:
        yield [ObjectRef(event.namespace, event.about.kind, event.about.name)]
