"""Recognises gangs, which are pods that work on one job in step. Operators mark them with the labels in `KINDS`."""

from dataclasses import dataclass

from kubectl_gpu_top.core.facts import objects

_JOBSET, _KUBEFLOW = "jobset.sigs.k8s.io/", "training.kubeflow.org/"
_LEADER, _VOLCANO = "leaderworkerset.sigs.k8s.io/", "volcano.sh/"
_COMPLETION = "batch.kubernetes.io/job-completion-index"


@dataclass(frozen=True)
class Kind:
    """Says how one operator marks its pods. The text fields after `title` are keys of labels or of annotations."""

    title: str
    name: str
    role: str = ""
    index: str = ""  # within the role
    group: str = ""  # which of several gangs of one name
    part: str = ""  # which of several Jobs of one role, each with indexes of its own
    needs_index: bool = False
    has_spare_cards: bool = False  # it may host several jobs, or none


# The first that matches counts.
KINDS = (
    Kind("JobSet", _JOBSET + "jobset-name", _JOBSET + "replicatedjob-name", _COMPLETION, part=_JOBSET + "job-index"),
    Kind("PyTorchJob", _KUBEFLOW + "job-name", _KUBEFLOW + "replica-type", _KUBEFLOW + "replica-index"),
    Kind("LeaderWorkerSet", _LEADER + "name", index=_LEADER + "worker-index", group=_LEADER + "group-index"),
    Kind("RayCluster", "ray.io/cluster", "ray.io/node-type", has_spare_cards=True),
    Kind("VolcanoJob", _VOLCANO + "job-name", _VOLCANO + "task-spec", _VOLCANO + "task-index"),
    Kind("Job", "batch.kubernetes.io/job-name", index=_COMPLETION, needs_index=True),
    Kind("Job", "job-name", index=_COMPLETION, needs_index=True),  # before Kubernetes 1.27
)
_MPI_ROLE = _KUBEFLOW + "job-role"
KUBEFLOW_KINDS = ("PyTorchJob", "MPIJob", "TFJob", "JAXJob", "XGBoostJob", "PaddleJob")
NAME_KEYS = frozenset(kind.name for kind in KINDS)
ROLE_KEYS = frozenset({kind.role for kind in KINDS} - {""} | {_MPI_ROLE})
NUMBER_KEYS = frozenset({key for kind in KINDS for key in (kind.index, kind.group, kind.part)} - {""})
GROUP_KEYS = ("scheduling.k8s.io/group-name", "pod-group-name")  # annotations that name Volcano's or KAI's PodGroup
ANNOTATIONS = frozenset({*GROUP_KEYS, _COMPLETION, _VOLCANO + "task-index", _VOLCANO + "task-spec"})
LEADING_ROLES = ("master", "chief", "launcher", "head")
KNOWN_ROLES = (*LEADING_ROLES, "worker", "node")


@dataclass(frozen=True)
class Member:
    """Says which gang a pod is in, and which position it has there."""

    key: tuple[str, Kind, str]  # the gang's: namespace, kind and name
    title: str
    role: str
    part: int
    index: int | None


def member(pod: objects.Pod) -> Member | None:
    """Returns the pod's position in a gang, or None if it is in none."""
    labels, owner = pod.metadata.labels, pod.metadata.controller
    kind = next((candidate for candidate in KINDS if labels.get(candidate.name)), None)
    # Anyone can copy an operator's labels, and a Deployment's replicas are independent whatever they carry.
    if kind is None or (owner and owner.kind == "ReplicaSet"):
        return None
    marks = pod.metadata.annotations | labels
    index, group, role = number(marks.get(kind.index)), number(marks.get(kind.group)), marks.get(kind.role, "")
    if kind.needs_index and index is None:
        return None
    name = labels[kind.name] + ("" if group is None else f"-{group}")
    if kind.title == "PyTorchJob":
        role = role or marks.get(_MPI_ROLE, "")
    part = number(marks.get(kind.part)) or 0
    return Member((pod.metadata.namespace, kind, name), _title(kind, marks, owner), role, part, index)


def _title(kind: Kind, marks: dict[str, str], owner: objects.OwnerReference | None) -> str:
    """Returns the kind of job as its user knows it. Several of Kubeflow's kinds carry the same labels."""
    if kind.title == "JobSet" and marks.get(kind.role) == "node":
        return "TrainJob"
    if kind.title != "PyTorchJob":
        return kind.title
    if owner and owner.kind in KUBEFLOW_KINDS:
        return owner.kind
    return "PyTorchJob" if kind.role in marks else "MPIJob"


def pod_group(pod: objects.Pod) -> str | None:
    """Returns the name of the pod's PodGroup in Volcano or KAI."""
    return next(filter(None, map(pod.metadata.annotations.get, GROUP_KEYS)), None)


def number(text: str | None) -> int | None:
    """Returns a label's value as an index, or None if it is not a small whole number."""
    return int(text) if text and len(text) <= 5 and text.isascii() and text.isdecimal() else None


def node_ranks(members: list[Member]) -> list[int | None]:
    """Returns each pod's rank in its gang. A master comes before worker 0, and a JobSet's Jobs follow each other."""
    leaders = {(pod.role, pod.index) for pod in members if pod.role in LEADING_ROLES}
    workers = [pod for pod in members if pod.role not in LEADING_ROLES]
    if len({pod.role for pod in workers}) > 1 or len({role for role, _ in leaders}) > 1:
        return [None] * len(members)
    # An MPIJob whose launcher works too numbers its workers from 1 by itself.
    first_worker = 0 if any(pod.title == "MPIJob" for pod in members) else len(leaders)
    part_size = 1 + max((pod.index or 0 for pod in workers), default=0)
    return [_rank(pod, first_worker, part_size) for pod in members]


def _rank(pod: Member, first_worker: int, part_size: int) -> int | None:
    if pod.role in LEADING_ROLES:
        return pod.index or 0
    return None if pod.index is None else first_worker + pod.part * part_size + pod.index


def job_key(pod: objects.Pod) -> object:
    """Returns a key that is equal for all pods that may turn out to be one job's."""
    if in_gang := member(pod):
        return in_gang.key
    owner = pod.metadata.controller
    return owner.uid if owner and owner.kind != "ReplicaSet" else pod.metadata.uid
