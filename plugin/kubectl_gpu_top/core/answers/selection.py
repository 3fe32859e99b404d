"""Narrows a result to the nodes and pods that were asked for. It comes after the join, which needs everything."""

from collections.abc import Iterable, Mapping, Sequence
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

# Slinky and Soperator run Slurm's workers as these. A Slurm job may span several sets of them.
_SLURM_WORKER_KINDS = ("NodeSet", "StatefulSet")


class NoNodesError(errors.GpuTopError):
    """The cluster was read, and has no such GPU node."""


@dataclass(frozen=True)
class Selection:
    """The nodes and pods that the flags and arguments ask for. An empty selection wants everything."""

    namespace: str | None = None
    selector: selectors.Selector | None = None
    node: tuple[str, ...] = ()
    node_selector: selectors.Selector | None = None
    used_nodes_only: bool = False  # A live run probes only the nodes that have a selected pod.
    whole_jobs: bool = False  # A selected pod brings the other pods of its job.
    job: tuple[names.Name, ...] = ()  # This is the argument of `jobs` and `servers`.
    job_is_a_server: bool = False
    pods: tuple[names.Name, ...] = ()  # These name pods, or workloads above them.
    work: tuple[names.Name, ...] = ()  # This is the argument of `why`.
    redact: bool = False  # No name is suggested then: a real one would leak, and pseudonyms are alike by chance.

    @property
    def narrows_pods(self) -> bool:
        return bool(self.namespace or self.selector or self.pods)

    @property
    def pod_flags(self) -> list[str]:
        """Returns -n and -l for messages. A selector's text is left out, as it has real names even under --redact."""
        flags = [f"--namespace {self.namespace}"] if self.namespace else []
        return flags + (["--selector"] if self.selector else [])

    @property
    def node_scope(self) -> str | None:
        """Returns the flags that leave nodes out, as they were typed."""
        flags = [f"--node {name}" for name in self.node]
        return " ".join(flags + ([f"--node-selector {self.node_selector.text}"] if self.node_selector else [])) or None

    def pick_nodes(self, nodes: list[objects.Node]) -> list[objects.Node]:
        """Returns the selected nodes, and raises if a name is unknown or none is selected."""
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
        """Tells whether a pod is selected. One that the API doesn't list is known only by `name`."""
        if self.namespace and namespace != self.namespace:
            return False
        pod = cluster.pods_by_uid.get(uid or "")
        if self.pods:
            refs = names.pod_refs(cluster, pod) if pod else [names.ObjectRef(namespace, "Pod", name or "")]
            if not names.any_match(self.pods, refs):
                return False
        return self.selector is None or (pod is not None and self.selector.matches(pod.metadata.labels))

    def wants_labels(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return self.namespace in (None, namespace) and (self.selector is None or self.selector.matches(labels))

    def matches_any_work(self, snapshot: Snapshot) -> bool:
        return any(self.wants_labels(work.namespace, work.labels) for work in known_work(snapshot))

    def wants_job(self, namespace: str | None, kind: str, name: str, pods: Iterable[str] = ()) -> bool:
        """Tells whether a job is named, by its own name or by that of one of its pods."""
        pod_refs = (names.ObjectRef(namespace, "Pod", pod) for pod in pods)
        return not self.job or names.any_match(self.job, [*names.job_refs(namespace, kind, name), *pod_refs])

    def _names_job_of(self, cluster: Cluster, pod: objects.Pod) -> bool:
        return self.wants_job(pod.metadata.namespace, *cluster.job(pod), [pod.metadata.name])

    def check_names(self, snapshot: Snapshot) -> None:
        """Raises if the name of a pod or a workload matches nothing."""
        if not self.pods:
            return
        cluster = Cluster(snapshot)
        selected = [ref for pod in self._labelled(snapshot) for ref in names.pod_refs(cluster, pod)]
        selected += [ref for node in snapshot.probes for ref in self._reported(snapshot, node)]
        if missing := [name for name in self.pods if not name.among(selected)]:
            raise self._no_such_pod(missing, selected, cluster)

    def _no_such_pod(
        self, missing: list[names.Name], selected: list[names.ObjectRef], cluster: Cluster
    ) -> names.NotFoundError:
        snapshot = cluster.snapshot
        known = [
            *selected,
            *(ref for pod in snapshot.pods for ref in names.pod_refs(cluster, pod)),
            *(names.ObjectRef(None, "Node", name) for name in cluster.nodes),
        ]
        what = "pod" if all(name.qualifier is None for name in missing) else "pod or workload"
        where = "on a GPU node"
        if snapshot.pod_scope:
            where = f"with a GPU in {'scope' if self.redact else snapshot.pod_scope}"
        return self.not_found(f"no {what} {where} is named {names.quoted(missing)}", missing, known, snapshot, "pods")

    def waiting(self, snapshot: Snapshot) -> list[names.Name]:
        """Returns the typed names whose pods all wait for a node."""
        if not self.pods:
            return []
        cluster, active = Cluster(snapshot), [pod for pod in self._labelled(snapshot) if pod.active]
        scheduled = [ref for pod in active if pod.spec.node_name for ref in names.pod_refs(cluster, pod)]
        unscheduled = [ref for pod in active if not pod.spec.node_name for ref in names.pod_refs(cluster, pod)]
        return [name for name in self.pods if name.among(unscheduled) and not name.among(scheduled)]

    def check_job(self, snapshot: Snapshot) -> None:
        """Raises if the job's name matches nothing that the API lists, so that a typo costs no run."""
        if not self.job or self._may_be_slurm:
            return
        cluster = Cluster(snapshot)
        if not any(self._names_job_of(cluster, pod) for pod in self._labelled(snapshot)):
            if self.job_is_a_server:
                raise self.no_such_server(snapshot)
            pods = filter(trimming.wants_gpu, snapshot.pods)
            known = [ref for pod in pods for ref in names.job_refs(pod.metadata.namespace, *cluster.job(pod))]
            raise self.no_such_job(known, snapshot)

    def no_such_job(self, known: list[names.ObjectRef], snapshot: Snapshot) -> names.NotFoundError:
        reason = f"no job that holds a GPU is named {names.quoted(self.job)}"
        pod_refs = map(_pod_ref, filter(trimming.wants_gpu, snapshot.pods))
        if not any(names.nearest(name, known) for name in self.job if not names.means(name.qualifier or "", "Pod")):
            known = [*known, *pod_refs]  # A job's own name is the better offer, where one is near.
        return self.not_found(reason, self.job, known, snapshot, "jobs")

    def no_such_server(self, snapshot: Snapshot) -> names.NotFoundError:
        cluster, pods = Cluster(snapshot), [pod for pod in snapshot.pods if pod.server and pod.active]
        known = [ref for pod in pods for ref in names.job_refs(pod.metadata.namespace, *cluster.job(pod))]
        if not any(names.nearest(name, known) for name in self.job):
            known += map(_pod_ref, pods)
        reason = f"no running inference server is named {names.quoted(self.job)}"
        return self.not_found(reason, self.job, known, snapshot, "servers")

    def not_found(
        self, reason: str, missing: Sequence[names.Name], known: list[names.ObjectRef], snapshot: Snapshot, lister: str
    ) -> names.NotFoundError:
        """Returns the error for names that match nothing, with the nearest of the `known` names as its remedy.

        `known` includes what the flags leave out. `lister` is the command that lists such things.
        """
        if flags := self._narrowing_flags():
            reason += f" (with {' and '.join(flags)})"
        if not snapshot.knows_pods(self.namespace):
            reason += ", but not all pods could be listed"
        return names.NotFoundError(reason, self._remedy(missing, [] if self.redact else known, lister))

    def _narrowing_flags(self) -> list[str]:
        namespace = "--namespace" if self.redact else f"--namespace {self.namespace}"
        flags = {
            namespace: self.namespace,
            "--selector": self.selector,
            "--node": self.node,
            "--node-selector": self.node_selector,
        }
        return [flag for flag, value in flags.items() if value]

    def _remedy(self, missing: Sequence[names.Name], known: list[names.ObjectRef], lister: str) -> str:
        """Suggests another namespace that has the name, or else a similar name in this one."""
        inside = [ref for ref in known if self.namespace in (None, ref.namespace) or ref.namespace is None]
        if elsewhere := {ref.namespace or "" for ref in set(known) - set(inside) if names.any_match(missing, [ref])}:
            return f"Did you mean -n {min(elsewhere)}?"
        otherwise = shell.command("kubectl gpu-top {}", lister) + " lists them."
        if lister != "why" and any(names.is_a_kind(name.qualifier or "") for name in missing):
            otherwise += " If it has no pod yet, kubectl gpu-top why says what holds it back."
        return names.remedy(missing, inside, otherwise)

    @property
    def _may_be_slurm(self) -> bool:
        """Tells whether the job's name is a number, as Slurm's are. Only a probe can find such a job."""
        return any(name.name.isdecimal() for name in self.job)

    def _labelled(self, snapshot: Snapshot) -> list[objects.Pod]:
        """Returns the pods that -n and -l select."""
        return [pod for pod in snapshot.pods if self.wants_labels(pod.metadata.namespace, pod.metadata.labels)]

    def _reported(self, snapshot: Snapshot, node: str) -> list[names.ObjectRef]:
        """Returns the pods that a node's probe named and -n selects. They have no labels that -l could match."""
        if self.selector:
            return []
        return [ref for ref in reported_pods(snapshot, node) if self.namespace in (None, ref.namespace)]

    def narrow_snapshot(self, snapshot: Snapshot) -> Snapshot:
        """Keeps the nodes that --node and --node-selector select."""
        if not self.node_scope:
            return snapshot
        return msgspec.structs.replace(_only(snapshot, self.pick_nodes(snapshot.nodes)), node_scope=self.node_scope)

    def narrow_to_used_nodes(self, snapshot: Snapshot) -> Snapshot:
        """Keeps the nodes that have a selected pod. One that asks for no GPU counts too, as it may use one anyway."""
        if not ((self.narrows_pods or self.job) and snapshot.knows_pods(self.namespace)):
            return snapshot
        used = {pod.spec.node_name for pod in self._selected_pods(snapshot)}
        if not self.job:  # A pod that is gone may have left something behind.
            for node in snapshot.probes:
                reported = self._reported(snapshot, node)
                if reported and (not self.pods or names.any_match(self.pods, reported)):
                    used.add(node)
        return _only(snapshot, [node for node in snapshot.nodes if node.metadata.name in used])

    def pod_uids_by_node(self, snapshot: Snapshot) -> dict[str, list[str]]:
        """Returns the UIDs of the selected pods on each node."""
        uids: dict[str, list[str]] = {}
        for pod in self._selected_pods(snapshot):
            if pod.spec.node_name and pod.metadata.uid:
                uids.setdefault(pod.spec.node_name, []).append(pod.metadata.uid)
        return uids

    def _selected_pods(self, snapshot: Snapshot) -> list[objects.Pod]:
        pods = self._labelled(snapshot)
        if self.job or self.pods:
            pods = self._named(Cluster(snapshot), pods)
        if self.job_is_a_server:
            pods = [*pods, *_partners_in_prefill(snapshot, pods)]
        if not self.whole_jobs:
            return pods
        families = set(map(gangs.job_key, pods))
        return [pod for pod in snapshot.pods if gangs.job_key(pod) in families]

    def _named(self, cluster: Cluster, pods: list[objects.Pod]) -> list[objects.Pod]:
        """Keeps the pods that the arguments name. A Slurm job may be in any pod, so it keeps them all."""
        pods = [pod for pod in pods if self.wants_pod(cluster, pod.metadata.namespace, pod.metadata.uid)]
        if not self.job:
            return pods
        in_job = [pod for pod in pods if self.wants_job(pod.metadata.namespace, *cluster.job(pod))]
        by_name = (pod for pod in pods if names.any_match(self.job, [_pod_ref(pod)]))
        reached = {_reach(cluster, pod) for pod in by_name}
        in_job += [pod for pod in cluster.snapshot.pods if reached and _reach(cluster, pod) in reached]
        return pods if self._may_be_slurm and not in_job else in_job

    def narrow_to_nodes(self, cluster: Cluster, view: model.View) -> model.View:
        """Keeps all of each node on which a selected pod holds or uses a device, and of each unread node."""
        if not self.narrows_pods:
            return view
        used = {gpu.node for gpu in self.narrow_view(cluster, view).gpus}
        used |= {node.name for node in view.nodes if not node_status.is_complete(node)}
        return view.with_nodes(used)

    def narrow_view(self, cluster: Cluster, view: model.View) -> model.View:
        """Keeps the devices that the selected pods hold or use, and the cards of such slices."""
        if not self.narrows_pods:
            return view
        gpus = [self._narrow_gpu(cluster, gpu) for gpu in view.gpus]
        in_use = [gpu for gpu in gpus if gpu.grants or gpu.processes]
        parents = {(gpu.node, gpu.parent_id) for gpu in in_use if gpu.parent_id}
        nodes = {gpu.node for gpu in in_use}

        def is_kept(gpu: model.Gpu) -> bool:
            is_relevant = (gpu.node, gpu.id) in parents or (gpu.is_part_of_node and gpu.node in nodes)
            return bool(gpu.grants or gpu.processes or is_relevant)

        return view.with_gpus(filter(is_kept, gpus))

    def _narrow_gpu(self, cluster: Cluster, gpu: model.Gpu) -> model.Gpu:
        """Returns a copy that has only the selected pods' grants and processes."""

        def is_selected(user: model.Grant | model.Process) -> bool:
            return self.wants_pod(cluster, user.namespace, user.pod_uid, user.pod)

        return msgspec.structs.replace(
            gpu, grants=list(filter(is_selected, gpu.grants)), processes=list(filter(is_selected, gpu.processes))
        )


def _pod_ref(pod: objects.Pod) -> names.ObjectRef:
    return names.ObjectRef(pod.metadata.namespace, "Pod", pod.metadata.name)


def _partners_in_prefill(snapshot: Snapshot, selected: list[objects.Pod]) -> list[objects.Pod]:
    """Returns the servers that may prefill or decode for the selected ones. Only their metrics tell which do."""
    prefilling = {pod.metadata.namespace for pod in snapshot.pods if pod.server and pod.server.is_prefill}
    namespaces = prefilling & {pod.metadata.namespace for pod in selected if pod.server}
    return [pod for pod in snapshot.pods if pod.server and pod.metadata.namespace in namespaces]


def _reach(cluster: Cluster, pod: objects.Pod) -> tuple[str, str, str | None]:
    """Returns a key that is equal for all pods over which this pod's job may reach."""
    kind, name = cluster.job(pod)
    return pod.metadata.namespace, kind, None if kind in _SLURM_WORKER_KINDS else name


def known_work(snapshot: Snapshot) -> list[objects.Metadata]:
    """Returns the namespace and the labels of every pod and VM, and of the work that has no pod yet."""
    backlog = snapshot.backlog or Backlog()
    pods = (*snapshot.pods, *(controller.pod for controller in backlog.controllers))
    namespaces = [*(entry.namespace for entry in backlog.queue_entries), *(event.namespace for event in backlog.events)]
    return [
        *(pod.metadata for pod in pods),
        *(vmi.metadata for vmi in snapshot.vmis),
        *(objects.Metadata(namespace=namespace) for namespace in namespaces),
    ]


def reported_pods(snapshot: Snapshot, node: str) -> list[names.ObjectRef]:
    """Returns the pods that a node's probe has named, whether or not the API lists them."""
    report = snapshot.probes[node].report
    sample = report.sample if report else wire.Sample(0)
    keys = [(process.namespace, process.pod) for reading in sample.readings for process in reading.processes or ()]
    keys += [(holding.namespace, holding.pod) for holding in sample.holdings or ()]
    return [names.ObjectRef(namespace, "Pod", pod or "") for namespace, pod in keys if namespace]


def _only(snapshot: Snapshot, nodes: list[objects.Node]) -> Snapshot:
    """Returns the snapshot with only these nodes, their pods and probes, and the pods that wait."""
    kept, later = {node.metadata.name for node in nodes}, snapshot.second_look
    pods = [pod for pod in snapshot.pods if pod.spec.node_name in kept or not pod.spec.node_name]
    uids = {pod.metadata.uid for pod in pods}
    return msgspec.structs.replace(
        snapshot,
        nodes=nodes,
        pods=pods,
        servers=snapshot.servers and {uid: scrapes for uid, scrapes in snapshot.servers.items() if uid in uids},
        probes={name: probe for name, probe in snapshot.probes.items() if name in kept},
        second_look=later and {name: probe for name, probe in later.items() if name in kept},
    )
