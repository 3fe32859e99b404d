"""Names as users type them, such as `deploy/chat`, and what to say of one that matches nothing."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import gangs, objects
from kubectl_gpu_top.core.facts.cluster import Cluster, natural

# These are kubectl's short names. Every kind also answers to its own name and its plural.
_SHORT = {
    "po": "Pod",
    "no": "Node",
    "deploy": "Deployment",
    "rs": "ReplicaSet",
    "rc": "ReplicationController",
    "sts": "StatefulSet",
    "ds": "DaemonSet",
    "cj": "CronJob",
    "js": "JobSet",
    "lws": "LeaderWorkerSet",
    "vcjob": "VolcanoJob",
    "vj": "VolcanoJob",
    "vm": "VirtualMachine",
    "vms": "VirtualMachine",
    "vmi": "VirtualMachineInstance",
    "vmis": "VirtualMachineInstance",
    "wf": "Workflow",
    "isvc": "InferenceService",
    "ro": "Rollout",
}
_MAX_SUGGESTIONS = 3


class NotFoundError(errors.GpuTopError):
    """What was read has nothing of that name."""


class ObjectRef(NamedTuple):
    """The full name of an object in the cluster. A node has no namespace."""

    namespace: str | None
    kind: str
    name: str


def means(word: str, kind: str) -> bool:
    """Tells whether kubectl would take the word for that kind: `deploy`, `Deployments`, `deployment.apps`."""
    word, singular = word.lower().partition(".")[0], kind.lower()
    spellings = (singular, singular + "s", singular + "es", singular.removesuffix("y") + "ies")
    return _SHORT.get(word) == kind or word in spellings


def is_a_kind(word: str) -> bool:
    """Tells whether the word names one of the kinds that are known without asking the cluster."""
    return any(means(word, kind) for kind in (*_SHORT.values(), *(gang.title for gang in gangs.KINDS)))


@dataclass(frozen=True)
class Name:
    """A name as the user typed it, split into its parts."""

    text: str
    name: str
    qualifier: str | None = None  # This is a kind or a namespace. Only the object that it is compared with tells which.
    namespace: str | None = None
    default_kind: str | None = None  # Without one, a name that has no kind matches every kind.

    @property
    def is_a_node(self) -> bool:
        return bool(self.qualifier or self.default_kind) and self.matches(ObjectRef(None, "Node", self.name))

    def matches(self, ref: ObjectRef) -> bool:
        if ref.name != self.name or self.namespace not in (None, ref.namespace):
            return False
        if self.qualifier and means(self.qualifier, ref.kind):
            return True
        is_in_namespace = self.qualifier is None or (self.namespace is None and self.qualifier == ref.namespace)
        return is_in_namespace and self.default_kind in (None, ref.kind)

    def among(self, refs: Iterable[ObjectRef]) -> bool:
        """Tells whether this name matches any of the objects."""
        return any(map(self.matches, refs))


def any_match(typed: Iterable[Name], refs: Sequence[ObjectRef]) -> bool:
    """Tells whether any of the names matches any of the objects."""
    return any(name.among(refs) for name in typed)


def parse(text: str, default_kind: str | None = None) -> Name:
    *before, name = parts = text.split("/")
    if len(parts) > 3 or not all(parts):
        raise ValueError(f"{text!r} is not NAME, KIND/NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME")
    return Name(text, name, before[-1] if before else None, before[0] if len(before) == 2 else None, default_kind)


def job_refs(namespace: str | None, kind: str, name: str) -> list[ObjectRef]:
    """Returns the names that a job answers to. A LeaderWorkerSet's name stands for all of its groups."""
    set_name = name.rpartition("-")[0] if kind == "LeaderWorkerSet" else ""
    return [ObjectRef(namespace, kind, job_name) for job_name in (name, set_name) if job_name]


def pod_refs(cluster: Cluster, pod: objects.Pod) -> list[ObjectRef]:
    """Returns the names that a pod answers to: its own, that of each controller above it, and its gang's."""
    namespace = pod.metadata.namespace
    chain = (("Pod", pod.metadata.name), *cluster.controllers(pod))
    refs = [ObjectRef(namespace, kind, name) for kind, name in chain]
    return list(dict.fromkeys([*refs, *job_refs(namespace, *cluster.job(pod))]))


def nearest(name: Name, refs: Iterable[ObjectRef]) -> list[str]:
    """Returns what to type instead of a name that matches nothing."""
    refs = list(dict.fromkeys(refs))
    close = _close_names(name.name.lower(), sorted({ref.name for ref in refs}, key=natural))[:_MAX_SUGGESTIONS]
    offers = [_as_typed(name, ref) for close_name in close for ref in refs if ref.name == close_name]
    return [offer for offer in dict.fromkeys(offers) if offer != name.text][:_MAX_SUGGESTIONS]


def _close_names(wanted: str, known: list[str]) -> list[str]:
    """Returns the same name, which may be of another kind; else one with a typo; else longer ones; else the closest."""
    return (
        [name for name in known if name == wanted]
        or difflib.get_close_matches(wanted, known, 1, cutoff=0.8)
        or [name for name in known if wanted in name]
        or difflib.get_close_matches(wanted, known, 1)
    )


def _as_typed(like: Name, ref: ObjectRef) -> str:
    """Writes an object's name in the form that the user chose, with a kind or a namespace where it needs one."""
    if like.qualifier and not like.namespace and means(like.qualifier, ref.kind):
        return f"{like.qualifier}/{ref.name}"
    with_namespace = ref.namespace and (like.namespace or like.qualifier == ref.namespace)
    with_kind = like.default_kind not in (None, ref.kind) or like.namespace or (like.qualifier and not with_namespace)
    parts = (ref.namespace if with_namespace else None, ref.kind.lower() if with_kind else None, ref.name)
    return "/".join(filter(None, parts))


def remedy(wanted: Sequence[Name], refs: Iterable[ObjectRef], otherwise: str) -> str:
    """Returns "Did you mean …?" with the nearest names, or else `otherwise`. Under --redact, pass no real names."""
    known = list(refs)
    near = list(dict.fromkeys(offer for name in wanted for offer in nearest(name, known)))
    return f"Did you mean {' or '.join(near)}?" if near else otherwise


def suggest(typed: str | None, kind: str, known: Iterable[str], otherwise: str) -> str:
    """Returns a remedy that offers the known names nearest to a mistyped one, or else `otherwise`."""
    return remedy([Name(typed, typed)] if typed else [], (ObjectRef(None, kind, name) for name in known), otherwise)


def quoted(wanted: Sequence[Name]) -> str:
    return " or ".join(repr(name.text) for name in wanted)
