"""Why a pod that a scheduler may place has no node."""

from collections import Counter

import msgspec

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import pod_use
from kubectl_gpu_top.core.answers.placement import obstacles, placer
from kubectl_gpu_top.core.answers.why import blockers, cause
from kubectl_gpu_top.core.answers.why.cause import Cause
from kubectl_gpu_top.core.facts import gangs, objects, resources

_OF_ROOM = ("no-free-gpu", "fragmented", "cpu-or-memory", "other")
_TRIES = 8  # to find room for one more pod of a gang
_PREEMPTION = " preemption:"


def schedulers_message(pod: objects.Pod) -> str | None:
    """What follows about preemption repeats the count of nodes."""
    said = (each.message or each.reason for each in pod.status.conditions or ())
    return next((text.partition(_PREEMPTION)[0].strip() for text in said if text), None)


def shape(pod: objects.Pod) -> bytes:
    """The same for pods that get the same answer."""
    spec = pod.spec
    own = pod.metadata.uid if spec.resource_claims else None
    rules = spec.node_selector, spec.affinity, spec.tolerations, spec.scheduler_name, pod.status.nominated_node_name
    asked = [each.resources.limits for each in spec.containers], resources.pod_request(pod), pod.needs
    notes = {key: value for key, value in pod.metadata.annotations.items() if key not in gangs.ANNOTATIONS}
    return msgspec.json.encode((own, rules, asked, notes))


class Judge:
    def __init__(self, left: placer.Placer, use: pod_use.Uses) -> None:
        self._room, self.finder = left, blockers.Finder(left, use)
        self._causes: dict[bytes, Cause | None] = {}
        self.in_question = 0  # the nodes whose holders are in something's way
        bound = (pod for pod in left.stock.cluster.snapshot.pods if pod.active and pod.spec.node_name)
        self._started = Counter((pod.metadata.namespace, gangs.pod_group(pod)) for pod in bound)

    def of_pod(self, pod: objects.Pod) -> Cause:
        said = schedulers_message(pod) or ""
        # The scheduler looks at no node until the claims are there.
        if "persistentvolumeclaim" in said.lower():
            claims = shell.command("kubectl get pvc -n {}", pod.metadata.namespace)
            return Cause("other", f"waits for a volume: the scheduler says {cause.quote(said)}", f"See {claims}.")
        if self._room.is_unreadable(pod):
            return self._unexplained(self._room.fit(pod))
        if (key := shape(pod)) not in self._causes:
            self._causes[key] = self._explain(self._room.fit(pod))
        if (found := self._causes[key]) and pod.spec.scheduler_name and not said:  # it may not even run
            return found._replace(message=f"{found.message}; {pod.spec.scheduler_name} has said nothing of it yet")
        return found or self._unexplained(self._room.fit(pod))

    def _explain(self, fit: placer.Fit) -> Cause | None:
        obstacle, found = fit.obstacle, fit.sifted
        if obstacle is None or (found.pod.needs is None and obstacle.reason != "no-such-resource"):
            return None
        message, plan = obstacle.message, None
        if obstacle.reason in _OF_ROOM:
            among = self.finder.candidates(found)
            self.in_question |= among
            # Room that a preemption makes goes to the pod that asked for it.
            promised = 0 if found.pod.status.nominated_node_name else among & self._room.promised
            plan, _ = self.finder.plan(found, among & ~promised)
            if promised and not plan:
                message += f"; a pod that preempts others has first call on {obstacles.names(found, promised)}"
        if plan:
            message += f"; {found.stock.names[plan.place]} would fit {cause.once_they_end(plan.pods)}"
            message += f", if its {' and '.join(rest)} allow" if (rest := _unjudged(found.pod)) else ""
        if nominated := found.pod.status.nominated_node_name:
            message += f"; it is preempting pods on {nominated}"
        return Cause(obstacle.reason, message, obstacle.remedy, plan.pods if plan else ())

    def _unexplained(self, fit: placer.Fit) -> Cause:
        pod, found = fit.sifted.pod, fit.sifted
        describe = shell.command("kubectl describe pod {} -n {}", pod.metadata.name, pod.metadata.namespace)
        remedy = f"See {describe}."
        if pod.needs is None:
            figures = f"{obstacles.of(found).message}; " if found.offering and not found.left else ""
            message = f"{figures}the snapshot has no selectors, tolerations or CPU requests, so the cause is unknown"
            return Cause("other", message, "Run kubectl gpu-top why on the cluster, or on a new snapshot.")
        ours = fit.doubt or f"{obstacles.names(found, found.sure)} would have room"
        if fit.doubt and found.stock.cluster.snapshot.node_scope and not found.left:
            ours += f": {obstacles.of(found).message}"
        if nominated := pod.status.nominated_node_name:
            return Cause("other", f"it is promised {nominated}, once the pods that it preempts have ended", remedy)
        if said := schedulers_message(pod):
            return Cause("other", f"the scheduler says {cause.quote(said)}; {ours}", remedy)
        if name := pod.spec.scheduler_name:
            remedy = f"Check that {name} runs, and the pod's schedulerName."
        return Cause("other", f"{name or 'the scheduler'} has said nothing of it yet; {ours}", remedy)

    def of_gang(self, pods: list[objects.Pod], least: int) -> Cause | None:
        """Of pods that start only `least` at a time. None if room is not what they lack."""
        needed = pods[: max(0, least - self._started[pods[0].metadata.namespace, gangs.pod_group(pods[0])])]
        trial, ending, placed, first = self._room.fork(), dict[str, objects.Pod](), 0, None
        spent, is_solved = 0, True
        for pod in needed if len(needed) > 1 else ():
            if (fit := trial.place(pod)).fits is not False:
                placed += first is None
                continue
            first = first or fit
            among, plan = self.finder.candidates(fit.sifted), None
            self.in_question |= among
            for _ in range(_TRIES):
                plan, in_vain = self.finder.plan(fit.sifted, among & ~spent, ending)
                spent |= in_vain
                if plan or not in_vain:
                    break
            if plan is None:
                is_solved = False
                break
            ending |= {each.metadata.uid: each for each in plan.pods}
            for key, amount in plan.frees.items():
                trial.change(plan.place, key, amount)
            trial.place(pod)
        obstacle = first and first.obstacle
        if not (first and obstacle and obstacle.reason in _OF_ROOM and first.sifted.pod.needs):
            return None
        ask, reason = first.sifted.demand.asks[0], obstacle.reason
        free = self._room.level(ask.key).free.sum(first.sifted.allowed)
        wanted = sum(a.amount for pod in needed for a in self._room.stock.asks.of(pod).asks if a.key == ask.key)
        if reason in ("no-free-gpu", "fragmented"):
            reason = "fragmented" if free >= wanted else "no-free-gpu"
        message = (
            f"{len(needed)} pods must start together, with {wanted} {ask.key.name}; {free} free where they may run"
        )
        message += f", and room for {placed or 'none'} of the pods"
        message += f": the next {obstacle.message}" if reason not in ("no-free-gpu", "fragmented") else ""
        in_the_way = tuple(ending.values()) if is_solved else ()
        message += f"; all would fit {cause.once_they_end(in_the_way)}" if in_the_way else ""
        return Cause(reason, message, "Add nodes, or ask for fewer pods.", in_the_way)


def _unjudged(pod: objects.Pod) -> list[str]:
    return (pod.needs and pod.needs.unjudged) or []
