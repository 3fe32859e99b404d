"""Names as users type them, such as `deploy/chat`, and what to say of one that matches nothing."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import gangs, objects
from kubectl_gpu_top.core.facts.cluster import Cluster, natural

# kubectl's short names. Every kind also answers to its own name and its plural.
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
    """Whatever has a name. A node has no namespace."""

    namespace: str | None
    kind: str
    name: str


def means(word: str, kind: str) -> bool:
    """Whether kubectl would take the word for that kind: `deploy`, `Deployments`, `deployment.apps`."""
    word, own = word.lower().partition(".")[0], kind.lower()
    return _SHORT.get(word) == kind or word in (own, own + "s", own + "es", own.removesuffix("y") + "ies")


def is_a_kind(word: str) -> bool:
    """Of those that are known without asking the cluster."""
    return any(means(word, kind) for kind in (*_SHORT.values(), *(each.title for each in gangs.KINDS)))


@dataclass(frozen=True)
class Name:
    text: str  # as it was typed
    name: str
    qualifier: str | None = None  # a kind, or a namespace: which, only the thing that it is compared with can tell
    namespace: str | None = None
    default_kind: str | None = None  # without one, a name with no kind matches every kind

    @property
    def is_of_a_node(self) -> bool:
        return bool(self.qualifier or self.default_kind) and self.matches(ObjectRef(None, "Node", self.name))

    def matches(self, thing: ObjectRef) -> bool:
        if thing.name != self.name or self.namespace not in (None, thing.namespace):
            return False
        if self.qualifier and means(self.qualifier, thing.kind):
            return True
        in_place = self.qualifier is None or (self.namespace is None and self.qualifier == thing.namespace)
        return in_place and self.default_kind in (None, thing.kind)

    def among(self, things: Iterable[ObjectRef]) -> bool:
        return any(map(self.matches, things))


def parse(text: str, default_kind: str | None = None) -> Name:
    *before, name = parts = text.split("/")
    if len(parts) > 3 or not all(parts):
        raise ValueError(f"{text!r} is not NAME, KIND/NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME")
    return Name(text, name, before[-1] if before else None, before[0] if len(before) == 2 else None, default_kind)


def of_job(namespace: str | None, kind: str, name: str) -> list[ObjectRef]:
    """A LeaderWorkerSet's own name stands for all of its groups."""
    whole_set = [name.rpartition("-")[0]] if kind == "LeaderWorkerSet" else []
    return [ObjectRef(namespace, kind, each) for each in (name, *whole_set) if each]


def of_pod(cluster: Cluster, pod: objects.Pod) -> list[ObjectRef]:
    """All that a pod answers to: itself, each controller above it, and its gang."""
    namespace = pod.metadata.namespace
    own = [ObjectRef(namespace, kind, name) for kind, name in (("Pod", pod.metadata.name), *cluster.controllers(pod))]
    return list(dict.fromkeys([*own, *of_job(namespace, *cluster.job(pod))]))


def nearest(name: Name, things: Iterable[ObjectRef]) -> list[str]:
    """What to type instead: the same name under another kind or namespace, a name with a typo, or a longer one."""
    things = list(dict.fromkeys(things))
    known, wanted = sorted({each.name for each in things}, key=natural), name.name.lower()
    close = (
        [each for each in known if each == wanted]
        or difflib.get_close_matches(wanted, known, 1, cutoff=0.8)
        or [each for each in known if wanted in each]
        or difflib.get_close_matches(wanted, known, 1)
    )
    found = [_as_typed(name, thing) for each in close[:_MAX_SUGGESTIONS] for thing in things if thing.name == each]
    return [each for each in dict.fromkeys(found) if each != name.text][:_MAX_SUGGESTIONS]


def _as_typed(like: Name, thing: ObjectRef) -> str:
    """In the form that the user chose, as far as that reaches the thing."""
    if like.qualifier and not like.namespace and means(like.qualifier, thing.kind):
        return f"{like.qualifier}/{thing.name}"
    with_namespace = thing.namespace and (like.namespace or like.qualifier == thing.namespace)
    with_kind = like.default_kind not in (None, thing.kind) or like.namespace or (like.qualifier and not with_namespace)
    return (
        (f"{thing.namespace}/" if with_namespace else "") + (f"{thing.kind.lower()}/" if with_kind else "") + thing.name
    )


def remedy(wanted: Sequence[Name], things: Iterable[ObjectRef], otherwise: str) -> str:
    known = list(things)
    near = list(dict.fromkeys(each for name in wanted for each in nearest(name, known)))
    return f"Did you mean {' or '.join(near)}?" if near else otherwise


def suggest(typed: str | None, kind: str, known: Iterable[str], otherwise: str) -> str:
    """Returns a remedy that offers the known names nearest to a mistyped one, or else `otherwise`."""
    return remedy([Name(typed, typed)] if typed else [], (ObjectRef(None, kind, name) for name in known), otherwise)


def not_found(reason: str, wanted: Sequence[Name], things: Iterable[ObjectRef], otherwise: str) -> NotFoundError:
    """`otherwise` is the remedy if nothing is near. Under --redact, pass no real names as `things`."""
    return NotFoundError(reason, remedy(wanted, things, otherwise))


def quoted(wanted: Sequence[Name]) -> str:
    return " or ".join(repr(each.text) for each in wanted)
