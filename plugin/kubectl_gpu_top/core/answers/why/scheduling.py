"""Explains why the scheduler has given no node to a pod, or to a gang of pods, that nothing else holds back."""

from dataclasses import dataclass, field

import msgspec

from kubectl_gpu_top.core.answers import cause
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement import obstacles
from kubectl_gpu_top.core.answers.placement.candidate_nodes import Candidates
from kubectl_gpu_top.core.answers.placement.node_counts import NodeSet
from kubectl_gpu_top.core.answers.placement.placer import Fit, Placer
from kubectl_gpu_top.core.answers.why import blockers, broken_nodes, families, own_pods, partial_view, volume_claims
from kubectl_gpu_top.core.facts import gangs, objects, resources

_LACK_OF_GPUS = ("no-free-gpu", "fragmented")
_LACK_OF_ROOM = (*_LACK_OF_GPUS, "cpu-or-memory", "other")  # Ending other pods can help with these reasons.
_SEARCHES_PER_GANG_POD = 8


def scheduler_message(pod: objects.Pod) -> str | None:
    """Returns why the scheduler rejected the pod, without the part on preemption, which only counts the nodes again."""
    for condition in pod.status.conditions or ():
        if message := condition.message or condition.reason:
            return message.partition(" preemption:")[0].strip()
    return None


@dataclass
class _GangTrial:
    """Holds the state of an attempt to place the pods of a gang one after another."""

    placer: Placer
    family: families.Family
    could_all_fit: bool = True  # They could once the blockers have ended.
    pods_with_room: int = 0  # These fitted before any pod had to end.
    first_misfit: Fit | None = None
    blockers: dict[str, objects.Pod] = field(default_factory=dict)  # The key is a UID.
    hopeless_nodes: NodeSet = 0


class SchedulingRule:
    def __init__(self, placer: Placer, finder: blockers.BlockerFinder, broken: broken_nodes.BrokenNodeRule) -> None:
        self._placer, self._finder, self._broken = placer, finder, broken
        self._causes_by_shape: dict[tuple[bytes, object], Cause | None] = {}
        self._trials_by_job: dict[object, _GangTrial] = {}
        self._partial_view = partial_view.PartialViewRule(placer, finder.families)
        self.nodes_with_blockers: NodeSet = 0  # Pods on these nodes are in the way of some waiting pod.

    def explain_pod(self, pod: objects.Pod) -> Cause:
        message = scheduler_message(pod) or ""
        if volume_cause := volume_claims.explain(self._placer, pod, message):
            return volume_cause
        if pod.needs is None:
            return self._explain_pod_from_old_snapshot(pod)
        known_cause = None if self._placer.is_unreadable(pod) else self._find_obstacle_once(pod)
        if known_cause is None:
            return self._quote_the_scheduler(pod)
        if pod.spec.scheduler_name and not message:  # That scheduler may not even be running.
            return known_cause.plus(f"{pod.spec.scheduler_name} has said nothing of it yet")
        return known_cause

    def explain_gang(self, pods: list[objects.Pod], min_members: int) -> Cause | None:
        """Explains pods of which `min_members` must start together. Returns None unless they lack room."""
        group, family = gangs.pod_group(pods[0]), self._finder.families.of(pods[0])
        needed = pods[: max(0, min_members - family.placed_by_pod_group[group])]
        if len(needed) < 2:
            return None
        for own_cause in (self.explain_pod(pod) for pod in needed if pod.volume_claims):
            if own_cause.reason == "volume":  # Room for the others would start nothing.
                return own_cause
        trial = self._try_gang(needed)
        if trial.first_misfit is None:
            return None
        candidates = trial.first_misfit.candidates
        if broken := self._broken.explain_misfit(candidates, len(needed) - trial.pods_with_room):
            return broken.plus(f"{len(needed)} pods must start together")
        obstacle = obstacles.explain(self._placer, candidates)
        if obstacle.reason not in _LACK_OF_ROOM:
            return None
        resource = candidates.wanted.requests[0].resource
        free = self._placer.availability(resource).free.sum(candidates.allowed)
        requests = (request for pod in needed for request in self._placer.reader.read(pod).requests)
        wanted = sum(request.amount for request in requests if request.resource == resource)
        message = f"{len(needed)} pods must start together, with {wanted} {resource.name}"
        message += f"; the nodes that they may use have {free} free"
        message += f", and room for {trial.pods_with_room or 'none'} of the pods"
        reason = obstacle.reason
        if reason in _LACK_OF_GPUS:
            reason = "fragmented" if free >= wanted else "no-free-gpu"
        else:
            message += f": the next {obstacle.message}"
        return self._add_gang_blockers(Cause(reason, message, "Add nodes, or ask for fewer pods."), candidates, trial)

    def _try_gang(self, pods: list[objects.Pod]) -> _GangTrial:
        trial = _GangTrial(self._placer.fork(), self._finder.families.of(pods[0]))
        trial.could_all_fit = all(self._place_gang_member(trial, pod) for pod in pods)
        return trial

    def _add_gang_blockers(self, result: Cause, candidates: Candidates, trial: _GangTrial) -> Cause:
        """Offers blockers only if their end makes room for the whole gang, since a part of it does no work."""
        if not trial.could_all_fit:
            alone = result.plus("no pods were found whose end would make room for all of it")
            return self._explain_own_pods(result, candidates, trial.family) or alone
        in_the_way = tuple(trial.blockers.values())
        if not in_the_way:
            return result
        return _with_blockers(result, f"all would fit {cause.once_they_end(in_the_way)}", in_the_way, trial.family)

    def _place_gang_member(self, trial: _GangTrial, pod: objects.Pod) -> bool:
        """Places one more pod, and ends other pods for it if necessary. Returns False if no room can be made."""
        fit = trial.placer.place(pod)
        if fit.fits is not False:
            if trial.first_misfit is None:
                trial.pods_with_room += 1
            return True
        trial.first_misfit = trial.first_misfit or fit
        plan = self._plan_for_gang_member(trial, fit.candidates)
        if plan is None:
            return False
        trial.blockers |= {blocker.metadata.uid: blocker for blocker in plan.pods}
        for resource, amount in plan.frees.items():
            trial.placer.change_free(plan.node_index, resource, amount)
        trial.placer.place(pod)
        return True

    def _plan_for_gang_member(self, trial: _GangTrial, candidates: Candidates) -> blockers.Plan | None:
        """Searches again after a failure, since the nodes that look best may be those that the gang has filled."""
        nodes = self._finder.not_filled_by(trial.family, candidates, self._note_nodes_with_blockers(candidates))
        for _ in range(_SEARCHES_PER_GANG_POD):
            nodes &= ~trial.hopeless_nodes
            plan, tried_in_vain = self._finder.plan(candidates, nodes, trial.family.may_end, trial.blockers)
            trial.hopeless_nodes |= tried_in_vain
            if plan or not tried_in_vain:
                return plan
        return None

    def _note_nodes_with_blockers(self, candidates: Candidates) -> NodeSet:
        """Returns the nodes where the pod would fit if nothing else ran, and remembers them."""
        nodes = candidates.large_enough(candidates.wanted.requests, candidates.allowed)
        self.nodes_with_blockers |= nodes
        return nodes

    def _find_obstacle_once(self, pod: objects.Pod) -> Cause | None:
        """Returns why the pod fits nowhere, if that is certain. Replicas share one answer."""
        family, owner = self._finder.families.of(pod), pod.metadata.controller
        job = families.lockstep_job(pod)
        kin = (family, job, owner and owner.uid) if family.placed or job else None
        shape = _shape(pod), (kin, self._placer.volumes.placed_claims(pod))
        if shape not in self._causes_by_shape:
            self._causes_by_shape[shape] = self._find_obstacle(self._placer.fit(pod))
        return self._causes_by_shape[shape]

    def _find_obstacle(self, fit: Fit) -> Cause | None:
        if fit.fits is False:
            return self._explain_misfit(fit.candidates)
        would_be_refused = fit.nodes and not fit.nodes & ~self._placer.refusing_nodes
        return self._broken.explain_misfit(fit.candidates) if would_be_refused else None

    def _explain_misfit(self, candidates: Candidates) -> Cause:
        result = self._broken.explain_misfit(candidates)
        result = result or self._broken.explain_taint(obstacles.explain(self._placer, candidates), candidates)
        if result.reason in _LACK_OF_ROOM:
            result = self._add_blockers(result, candidates)
        nominated = candidates.pod.status.nominated_node_name
        if nominated and self._has_terminating_pods(nominated):
            return result.plus(f"it is preempting pods on {nominated}")
        return result.plus(f"the scheduler has nominated {nominated} for it") if nominated else result

    def _has_terminating_pods(self, node: str) -> bool:
        """Tells preemption from the other case of a nomination, in which the pod only waits to be bound."""
        return any(pod.active and pod.metadata.deletion_timestamp for pod in self._placer.cluster.pods_on.get(node, ()))

    def _add_blockers(self, result: Cause, candidates: Candidates) -> Cause:
        pod, nodes = candidates.pod, self._note_nodes_with_blockers(candidates)
        if not nodes:
            return result
        family, job = self._finder.families.of(pod), families.lockstep_job(pod)
        if job and len(ranks := family.waiting_by_job.get(job, [])) > 1 and not pod.status.nominated_node_name:
            if job not in self._trials_by_job:
                self._trials_by_job[job] = self._try_gang(ranks)
            result = result.plus(f"its {len(ranks)} waiting pods must run together")
            return self._add_gang_blockers(result, candidates, self._trials_by_job[job])
        # The room on a nominated node goes to the pod that it was nominated for.
        promised = 0 if pod.status.nominated_node_name else nodes & self._placer.promised_nodes
        nodes = self._finder.not_filled_by(family, candidates, nodes)
        plan, _ = self._finder.plan(candidates, nodes & ~promised, family.may_end)
        if plan:
            remark = f"it would fit on {self._placer.free.node_names[plan.node_index]} {cause.once_they_end(plan.pods)}"
            if pod.needs and pod.needs.unjudged:
                remark += f", if its {' and '.join(pod.needs.unjudged)} allow"
            if not all(map(family.is_own, plan.pods)) and (update := self._explain_update(result, candidates, family)):
                result = update._replace(reason=result.reason)
            return _with_blockers(result, remark, plan.pods, family)
        if promised := promised & nodes:
            is_preempted = self._has_terminating_pods(self._placer.first_node_name(promised))
            taker = "a pod that preempts others" if is_preempted else "a pod that is nominated for it"
            return result.plus(f"the room on {self._placer.list_nodes(promised)} goes to {taker}")
        return self._explain_own_pods(result, candidates, family) or result

    def _explain_own_pods(self, result: Cause, candidates: Candidates, family: families.Family) -> Cause | None:
        """Returns the cause if the pod would fit but for the pods of its own workload."""
        nodes = self._note_nodes_with_blockers(candidates) & self._finder.nodes_of(family)
        if not nodes:
            return None
        if update := self._explain_update(result, candidates, family):
            return update
        plan, _ = self._finder.plan(candidates, nodes, lambda pod: True)
        if plan is None:
            return None
        cluster = self._placer.cluster
        if any(own_pods.replaces(cluster, candidates.pod, pod) for pod in plan.pods):
            return result.plus(f"its update needs the room of old pods and other work: {cause.list_pods(plan.pods)}")
        if new_pods := [pod for pod in plan.pods if own_pods.replaces(cluster, pod, candidates.pod)]:
            return own_pods.explain_replaced(cluster, result, candidates.pod, new_pods)
        return own_pods.explain_shortage(cluster, result, candidates.pod, self._finder.families)

    def _explain_update(self, result: Cause, candidates: Candidates, family: families.Family) -> Cause | None:
        """Returns the cause if the end of pods of an earlier revision would be enough."""
        cluster, pod, owner = self._placer.cluster, candidates.pod, candidates.pod.metadata.controller
        if not (owner and owner.kind == "ReplicaSet" and family.staying):
            return None
        nodes = self._note_nodes_with_blockers(candidates) & self._finder.nodes_of(family, owner.name)
        plan, _ = self._finder.plan(
            candidates, nodes, lambda other: family.is_own(other) and own_pods.replaces(cluster, pod, other)
        )
        return own_pods.explain_update(cluster, result, pod, family, plan.pods) if plan else None

    def _explain_pod_from_old_snapshot(self, pod: objects.Pod) -> Cause:
        """Gives only figures, unless no node offers the resource: the pod's selectors and tolerations are unknown."""
        fit = self._placer.fit(pod)
        candidates = fit.candidates
        if fit.fits is False and not candidates.offering:
            return self._explain_misfit(candidates)
        message = "the snapshot has no selectors, tolerations or CPU requests, so the cause is unknown"
        if candidates.offering and not candidates.with_room:
            message = f"{obstacles.explain(self._placer, candidates).message}; {message}"
        return Cause("other", message, "Run kubectl gpu-top why on the cluster, or on a new snapshot.")

    def _quote_the_scheduler(self, pod: objects.Pod) -> Cause:
        """Explains a pod that fits, or may fit, by our rule. It gives the scheduler's view, and then ours."""
        remedy = cause.see("kubectl describe pod {} -n {}", pod.metadata.name, pod.metadata.namespace)
        nominated = pod.status.nominated_node_name
        if nominated and self._has_terminating_pods(nominated):
            return Cause("other", f"it will run on {nominated} once the pods that it preempts have ended", remedy)
        if nominated and not scheduler_message(pod):
            return Cause("other", f"it waits to be bound to {nominated}, as for a volume or for its gang", remedy)
        fit = self._placer.fit(pod)
        if from_message := self._partial_view.explain(pod, fit):
            return from_message
        our_view = fit.why_unknown or f"{self._placer.list_nodes(fit.nodes)} would have room"
        our_view += self._broken.doubt_room(fit.nodes)
        if self._placer.cluster.snapshot.node_scope and not fit.candidates.with_room:
            our_view += f": {obstacles.explain(self._placer, fit.candidates).message}"
        if message := scheduler_message(pod):
            return Cause("other", f"the scheduler says {cause.quote(message)}; {our_view}", remedy)
        if scheduler := pod.spec.scheduler_name:
            remedy = f"Check that {scheduler} runs, and the pod's schedulerName."
        return Cause("other", f"{scheduler or 'the scheduler'} has said nothing of it yet; {our_view}", remedy)


def _with_blockers(result: Cause, remark: str, pods: tuple[objects.Pod, ...], family: families.Family) -> Cause:
    """Adds the pods in the way, less the family's own, which a plan includes only if they are terminating."""
    others = tuple(pod for pod in pods if not family.is_own(pod))
    return result.plus(remark)._replace(blockers=others) if others else own_pods.explain_terminating(result, pods)


def _shape(pod: objects.Pod) -> bytes:
    """Returns a key that is equal for pods that get the same answer. A pod with claims shares it with no other."""
    spec = pod.spec
    uid = pod.metadata.uid if spec.resource_claims else None
    rules = spec.node_selector, spec.affinity, spec.tolerations, spec.scheduler_name, pod.status.nominated_node_name
    requests = [container.resources.limits for container in spec.containers], resources.pod_request(pod), pod.needs
    annotations = {key: value for key, value in pod.metadata.annotations.items() if key not in gangs.ANNOTATIONS}
    return msgspec.json.encode((uid, rules, requests, annotations))
