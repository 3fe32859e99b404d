"""Narrows a result to the nodes and pods that were asked for. It comes after the join, which needs everything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core import errors, shell
from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.attribution import model, node_status, trimming
from kubectl_gpu_top.core.facts import gangs, objects, selectors
from kubectl_gpu_top.core.facts.backlog import Backlog
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.snapshot import Snapshot


class NoNodesError(errors.GpuTopError):
    """The cluster was read, and has no such GPU node."""


@dataclass(frozen=True)
class Selection:
    namespace: str | None = None
    selector: selectors.Selector | None = None
    node: tuple[str, ...] = ()
    node_selector: selectors.Selector | None = None
    used_nodes_only: bool = False  # of a live run: no other node is worth a probe
    whole_jobs: bool = False  # a pod that is chosen brings the other pods of its job
    job: tuple[names.Name, ...] = ()
    pods: tuple[names.Name, ...] = ()  # of pods, or of anything above them
    work: tuple[names.Name, ...] = ()  # This is the argument of `why`.
    redact: bool = False  # so nothing is suggested: a real name would leak, and pseudonyms are alike by chance

    @property
    def narrows_pods(self) -> bool:
        return bool(self.namespace or self.selector or self.pods)

    @property
    def pod_flags(self) -> list[str]:
        """For messages. A selector's text is left out: it is in the real names, also under --redact."""
        flags = [f"--namespace {self.namespace}"] if self.namespace else []
        return flags + (["--selector"] if self.selector else [])

    @property
    def node_scope(self) -> str | None:
        flags = [f"--node {name}" for name in self.node]
        return " ".join(flags + ([f"--node-selector {self.node_selector.text}"] if self.node_selector else [])) or None

    def pick_nodes(self, nodes: list[objects.Node]) -> list[objects.Node]:
        if missing := sorted(set(self.node) - {node.metadata.name for node in nodes}):
            wanted = [names.Name(name, name) for name in missing]
            known = [] if self.redact else [names.ObjectRef(None, "Node", node.metadata.name) for node in nodes]
            remedy = names.remedy(wanted, known, "kubectl gpu-top nodes --api-only lists the GPU nodes.")
            raise NoNodesError(f"there is no node named {names.quoted(wanted)}", remedy)
        picked = [node for node in nodes if self.wants_node(node)]
        if nodes and not picked:
            raise NoNodesError(f"no GPU node matches {self.node_scope}", "See kubectl get nodes --show-labels.")
        return picked

    def wants_node(self, node: objects.Node) -> bool:
        named = not self.node or node.metadata.name in self.node
        return named and (self.node_selector is None or self.node_selector.matches(node.metadata.labels))

    def wants_pod(self, cluster: Cluster, namespace: str | None, uid: str | None, name: str | None = None) -> bool:
        """Only `name` can tell of a pod that the API does not list."""
        if self.namespace and namespace != self.namespace:
            return False
        pod = cluster.pods_by_uid.get(uid or "")
        if self.pods:
            own = names.of_pod(cluster, pod) if pod else [names.ObjectRef(namespace, "Pod", name or "")]
            if not any(each.among(own) for each in self.pods):
                return False
        return self.selector is None or (pod is not None and self.selector.matches(pod.metadata.labels))

    def wants_labels(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return self.namespace in (None, namespace) and (self.selector is None or self.selector.matches(labels))

    def matches_any_work(self, snapshot: Snapshot) -> bool:
        return any(self.wants_labels(work.namespace, work.labels) for work in known_work(snapshot))

    def wants_job(self, namespace: str | None, kind: str, name: str) -> bool:
        return not self.job or any(each.among(names.of_job(namespace, kind, name)) for each in self.job)

    def check_names(self, snapshot: Snapshot) -> None:
        """Raises if the name of a pod or a workload matches nothing."""
        if not self.pods:
            return
        cluster = Cluster(snapshot)
        own = {pod.metadata.uid: names.of_pod(cluster, pod) for pod in snapshot.pods}
        chosen = [each for pod in self._labelled(snapshot) for each in own[pod.metadata.uid]]
        left = (each for name in snapshot.probes for each in reported_pods(snapshot, name) if not self.selector)
        chosen += [each for each in left if self.namespace in (None, each.namespace)]
        if missing := [name for name in self.pods if not name.among(chosen)]:
            nodes = [names.ObjectRef(None, "Node", name) for name in cluster.nodes]
            known = [*chosen, *(each for things in own.values() for each in things), *nodes]
            what = "pod" if all(name.qualifier is None for name in missing) else "pod or workload"
            where = (
                f"with a GPU in {'scope' if self.redact else snapshot.pod_scope}"
                if snapshot.pod_scope
                else "on a GPU node"
            )
            raise self.not_found(
                f"no {what} {where} is named {names.quoted(missing)}", missing, known, snapshot, "pods"
            )

    def waiting(self, snapshot: Snapshot) -> list[names.Name]:
        """The names whose pods all wait for a node."""
        if not self.pods:
            return []
        cluster = Cluster(snapshot)
        own = [(pod, names.of_pod(cluster, pod)) for pod in self._labelled(snapshot) if pod.active]
        return [n for n in self.pods if {bool(pod.spec.node_name) for pod, things in own if n.among(things)} == {False}]

    def check_job(self, snapshot: Snapshot) -> None:
        """Likewise for a job, before any probe has run."""
        if self.job and not self._may_be_slurm:
            cluster = Cluster(snapshot)
            if not any(self.wants_job(pod.metadata.namespace, *cluster.job(pod)) for pod in self._labelled(snapshot)):
                pods = filter(trimming.wants_gpu, snapshot.pods)
                raise self.no_such_job(
                    [j for p in pods for j in names.of_job(p.metadata.namespace, *cluster.job(p))], snapshot
                )

    def no_such_job(self, known: list[names.ObjectRef], snapshot: Snapshot) -> names.NotFoundError:
        return self.not_found(
            f"no job that holds a GPU is named {names.quoted(self.job)}", self.job, known, snapshot, "jobs"
        )

    def not_found(
        self,
        reason: str,
        missing: Sequence[names.Name],
        known: list[names.ObjectRef],
        snapshot: Snapshot,
        lister: str,
    ) -> names.NotFoundError:
        """`known` is what has a name, whether or not the flags choose it. `lister` is the command that lists it."""
        flags = ["--namespace" if self.redact else f"--namespace {self.namespace}"] if self.namespace else []
        flags += ["--selector"] * bool(self.selector) + ["--node"] * bool(self.node)
        flags += ["--node-selector"] * bool(self.node_selector)
        reason += f" (with {' and '.join(flags)})" if flags else ""
        if not snapshot.knows_pods(self.namespace):
            reason += ", but not all pods could be listed"
        known = [] if self.redact else known
        inside = [each for each in known if self.namespace in (None, each.namespace) or each.namespace is None]
        elsewhere = sorted({e.namespace or "" for e in set(known) - set(inside) if any(n.matches(e) for n in missing)})
        if elsewhere:
            return names.NotFoundError(reason, f"Did you mean -n {elsewhere[0]}?")
        otherwise = shell.command("kubectl gpu-top {}", lister) + " lists them."
        if lister != "why" and any(names.is_a_kind(each.qualifier or "") for each in missing):
            otherwise += " If it has no pod yet, kubectl gpu-top why says what holds it back."
        return names.not_found(reason, missing, inside, otherwise)

    @property
    def _may_be_slurm(self) -> bool:
        """Only a probe can find a Slurm job, whose name is a number."""
        return any(each.name.isdecimal() for each in self.job)

    def _labelled(self, snapshot: Snapshot) -> list[objects.Pod]:
        return [pod for pod in snapshot.pods if self.wants_labels(pod.metadata.namespace, pod.metadata.labels)]

    def narrow_snapshot(self, snapshot: Snapshot) -> Snapshot:
        if not self.node_scope:
            return snapshot
        return msgspec.structs.replace(_only(snapshot, self.pick_nodes(snapshot.nodes)), node_scope=self.node_scope)

    def narrow_to_used_nodes(self, snapshot: Snapshot) -> Snapshot:
        """Keeps the nodes that have a chosen pod. One that asks for no GPU counts too, as it may use one regardless."""
        if not ((self.narrows_pods or self.job) and snapshot.knows_pods(self.namespace)):
            return snapshot
        pods = self._labelled(snapshot)
        if self.job or self.pods:
            cluster = Cluster(snapshot)
            pods = [pod for pod in pods if self.wants_pod(cluster, pod.metadata.namespace, pod.metadata.uid)]
            named = [pod for pod in pods if self.wants_job(pod.metadata.namespace, *cluster.job(pod))]
            pods = named if named or not self._may_be_slurm else pods
        if self.whole_jobs:
            families = set(map(gangs.family, pods))
            pods = [pod for pod in snapshot.pods if gangs.family(pod) in families]
        used = {pod.spec.node_name for pod in pods}
        for name in snapshot.probes if self.selector is None and not self.job else ():
            reported = [each for each in reported_pods(snapshot, name) if self.namespace in (None, each.namespace)]
            if any(each.among(reported) for each in self.pods) if self.pods else reported:
                used.add(name)  # its pod is gone, and has left something behind
        return _only(snapshot, [node for node in snapshot.nodes if node.metadata.name in used])

    def narrow_to_nodes(self, cluster: Cluster, view: model.View) -> model.View:
        """Keeps the nodes on which the chosen pods hold or use a device, whole, and those that may be such."""
        if not self.narrows_pods:
            return view
        used = {gpu.node for gpu in self.narrow_view(cluster, view).gpus}
        used |= {node.name for node in view.nodes if not node_status.is_complete(node)}
        return view.with_nodes(used)

    def narrow_view(self, cluster: Cluster, view: model.View) -> model.View:
        """Keeps the devices that the chosen pods hold or use, and the cards of such slices."""
        if not self.narrows_pods:
            return view
        narrowed = [
            msgspec.structs.replace(
                gpu,
                grants=[each for each in gpu.grants if self.wants_pod(cluster, each.namespace, each.pod_uid, each.pod)],
                processes=[
                    each for each in gpu.processes if self.wants_pod(cluster, each.namespace, each.pod_uid, each.pod)
                ],
            )
            for gpu in view.gpus
        ]
        parents = {(gpu.node, gpu.parent_id) for gpu in narrowed if gpu.parent_id and (gpu.grants or gpu.processes)}
        kept = [gpu for gpu in narrowed if gpu.grants or gpu.processes or (gpu.node, gpu.id) in parents]
        nodes, ids = {gpu.node for gpu in kept}, set(map(id, kept))
        kept = [gpu for gpu in narrowed if id(gpu) in ids or (gpu.is_part_of_node and gpu.node in nodes)]
        return view.with_gpus(kept)


def known_work(snapshot: Snapshot) -> list[objects.Metadata]:
    """Returns the namespace and the labels of every pod and VM, and of the work that has no pod yet."""
    backlog = snapshot.backlog or Backlog()
    pods = (*snapshot.pods, *(controller.pod for controller in backlog.controllers))
    namespaces = [*(entry.namespace for entry in backlog.tickets), *(event.namespace for event in backlog.words)]
    return [
        *(pod.metadata for pod in pods),
        *(vmi.metadata for vmi in snapshot.vmis),
        *(objects.Metadata(namespace=namespace) for namespace in namespaces),
    ]


def reported_pods(snapshot: Snapshot, node: str) -> list[names.ObjectRef]:
    """The pods that a node's probe has named, whether or not the API lists them."""
    report = snapshot.probes[node].report
    sample = report.sample if report else wire.Sample(0)
    processes = [(each.namespace, each.pod) for reading in sample.readings for each in reading.processes or ()]
    found = [*processes, *((each.namespace, each.pod) for each in sample.holdings or ())]
    return [names.ObjectRef(namespace, "Pod", pod or "") for namespace, pod in found if namespace]


def _only(snapshot: Snapshot, nodes: list[objects.Node]) -> Snapshot:
    kept = {node.metadata.name for node in nodes}
    return msgspec.structs.replace(
        snapshot,
        nodes=nodes,
        pods=[pod for pod in snapshot.pods if pod.spec.node_name in kept or not pod.spec.node_name],
        probes={name: probe for name, probe in snapshot.probes.items() if name in kept},
    )
