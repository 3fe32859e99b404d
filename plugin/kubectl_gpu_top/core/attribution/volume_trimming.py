"""Joins the claims that waiting pods mount with their volumes and classes, and keeps what decides where a pod runs."""

from collections.abc import Iterable, Iterator

from kubectl_gpu_top.core.facts import objects, valid_names, volumes
from kubectl_gpu_top.core.facts.snapshot import Unreadable

# Each older label is given with the one that took its place.
_SUCCESSORS = {
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_ZONE_LABELS = (*_SUCCESSORS.values(), *_SUCCESSORS)
_OLD_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"  # It overrides the field.


def wanted_claims(pods: Iterable[objects.Pod]) -> set[tuple[str, str]]:
    """Returns the namespace and the name of each claim that a waiting pod mounts."""
    return {(pod.metadata.namespace, name) for pod in pods for name in pod.volume_claims or ()}


def class_name(claim: volumes.PersistentVolumeClaim) -> str | None:
    return claim.metadata.annotations.get(_OLD_CLASS_ANNOTATION, claim.spec.storage_class_name) or None


class Storage:
    """Collects claims, volumes and classes. One is called missing only where its whole list is known."""

    def __init__(self) -> None:
        self.claims: dict[tuple[str, str], volumes.PersistentVolumeClaim] = {}
        self._volumes: dict[str, volumes.PersistentVolume] = {}
        self._classes: dict[str, volumes.StorageClass] = {}
        self._damaged: set[tuple[str, str, str]] = set()
        self.listed_namespaces: set[str] = set()
        self.has_all_classes = False

    def add(self, item: objects.Object) -> None:
        if isinstance(item, volumes.PersistentVolumeClaim):
            self.claims[item.metadata.key] = item
        elif isinstance(item, volumes.PersistentVolume):
            self._volumes[item.metadata.name] = item
        elif isinstance(item, volumes.StorageClass):
            self._classes[item.metadata.name] = item

    def note_damage(self, damage: Unreadable) -> None:
        """Makes an object that could be read only in part count as not read."""
        self._damaged.add((damage.kind, damage.namespace, damage.name))

    def summarize(self, wanted: set[tuple[str, str]]) -> list[volumes.Claim]:
        """Returns these claims in short, without those of which nothing is known."""
        return list(filter(None, (self._summarize(*key) for key in sorted(wanted))))

    def _summarize(self, namespace: str, name: str) -> volumes.Claim | None:
        if ("PersistentVolumeClaim", namespace, name) in self._damaged:
            return None
        full = self.claims.get((namespace, name))
        if full is None:
            return volumes.Claim(namespace, name, "missing") if namespace in self.listed_namespaces else None
        volume, storage_class = full.spec.volume_name, class_name(full)
        claim = volumes.Claim(namespace, name, _state(full))
        claim.volume = valid_names.name(volume) if volume else None
        claim.storage_class = storage_class and valid_names.name(storage_class)
        if claim.state == "unbound":
            self._add_class(claim)
        elif volume in self._volumes and ("PersistentVolume", "", volume) not in self._damaged:
            claim.reach = list(_reach(self._volumes[volume]))
        return claim

    def _add_class(self, claim: volumes.Claim) -> None:
        """Notes when an unbound claim will be bound, and where its volume may be made."""
        if claim.volume or not claim.storage_class:  # A claim that names its volume is bound at once, in any class.
            claim.waits_for_pod = False
        elif ("StorageClass", "", claim.storage_class) in self._damaged:
            return
        elif found := self._classes.get(claim.storage_class):
            claim.waits_for_pod = found.volume_binding_mode == "WaitForFirstConsumer"
            terms = [
                objects.NodeTerm([_is_in(asked.key, asked.values) for asked in topology.match_label_expressions])
                for topology in found.allowed_topologies
            ]
            claim.reach = [_with_successors(terms)] if terms else []
        elif self.has_all_classes:
            claim.waits_for_pod, claim.lacks_class = False, True


def _state(claim: volumes.PersistentVolumeClaim) -> volumes.State:
    if claim.metadata.deletion_timestamp:
        return "deleting"
    if claim.status.phase == "Lost":
        return "lost"
    return "bound" if claim.spec.volume_name and claim.status.phase != "Pending" else "unbound"


def _reach(volume: volumes.PersistentVolume) -> Iterator[objects.NodeSelector]:
    """Yields the volume's node affinity, and its zone labels in the same form."""
    if required := volume.spec.node_affinity.required:
        yield _with_successors(required.node_selector_terms)
    for label in _ZONE_LABELS:
        if value := volume.metadata.labels.get(label):
            # A regional disk joins its zones with two underscores. The scheduler lets a node without any zone pass.
            in_zone = objects.NodeTerm([_is_in(label, value.split("__"))])
            in_no_zone = objects.NodeTerm([objects.NodeRequirement(key, "DoesNotExist") for key in _ZONE_LABELS])
            yield _with_successors([in_zone, in_no_zone])


def _with_successors(terms: list[objects.NodeTerm]) -> objects.NodeSelector:
    """Lets a term about an older zone label also match by the newer one, which may be all that a node has."""
    renamed = [
        objects.NodeTerm(list(map(_with_newer_label, term.match_expressions)), term.match_fields) for term in terms
    ]
    return objects.NodeSelector(terms + [term for term in renamed if term not in terms])


def _with_newer_label(asked: objects.NodeRequirement) -> objects.NodeRequirement:
    return _is_in(_SUCCESSORS.get(asked.key, asked.key), asked.values) if asked.operator == "In" else asked


def _is_in(label: str, values: list[str]) -> objects.NodeRequirement:
    return objects.NodeRequirement(label, "In", values)
