"""Reads the storage of waiting pods. Each kind is listed only if the one before it shows that it is needed."""

from collections.abc import Collection

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution import volume_trimming
from kubectl_gpu_top.core.facts import objects, volumes
from kubectl_gpu_top.core.facts.snapshot import Gap, Snapshot
from kubectl_gpu_top.kube import api, paging

_FEW = 8  # Up to this many namespaces are asked for one by one.
_COST = "so whether a volume keeps a pod waiting is unknown"


def read(client: api.Api, snapshot: Snapshot, namespace: str | None) -> None:
    """Adds the claims that the snapshot's waiting pods mount, in one namespace or in all. A refusal becomes a gap."""
    wanted = volume_trimming.wanted_claims(pod for pod in snapshot.pods if namespace in (None, pod.metadata.namespace))
    reading = _Reading(client)
    reading.read_claims(wanted)
    reading.read_volumes_and_classes()
    snapshot.volume_claims = reading.storage.summarize(wanted)
    snapshot.gaps += reading.gaps.values()


class _Reading:
    def __init__(self, client: api.Api) -> None:
        self._client = client
        self.storage = volume_trimming.Storage()
        self.gaps: dict[str, Gap] = {}

    def read_claims(self, wanted: set[tuple[str, str]]) -> None:
        namespaces = {namespace for namespace, _ in wanted}
        for scope in sorted(namespaces) if len(namespaces) <= _FEW else [""]:
            if self._list(api.list_path("persistentvolumeclaims", scope), volumes.PersistentVolumeClaim, wanted):
                self.storage.listed_namespaces |= {scope} if scope else namespaces

    def read_volumes_and_classes(self) -> None:
        claims = self.storage.claims.values()
        if bound := {("", claim.spec.volume_name) for claim in claims if claim.spec.volume_name}:
            self._list("/api/v1/persistentvolumes", volumes.PersistentVolume, bound)
        class_names = (volume_trimming.class_name(claim) for claim in claims if not claim.spec.volume_name)
        if classes := {("", name) for name in class_names if name}:
            path = "/apis/storage.k8s.io/v1/storageclasses"
            self.storage.has_all_classes = self._list(path, volumes.StorageClass, classes)

    def _list(self, path: str, kind: type[objects.Object], wanted: Collection[tuple[str, str]]) -> bool:
        """Keeps the wanted objects of a list, and tells whether the list could be read."""
        try:
            for item in paging.items(self._client, path, kind, None, self.storage.note_damage):
                if item.metadata.key in wanted:
                    self.storage.add(item)
        except api.ApiError as error:
            plural = path.rpartition("/")[2]
            reason = f"can't list {plural}, {_COST}: {error}"
            if error.lacks_rights:
                reason = f"you may not list {plural}, {_COST}"
            self.gaps[plural] = Gap(plural, errors.Problem(reason, error.problem.remedy))
            return False
        return True
