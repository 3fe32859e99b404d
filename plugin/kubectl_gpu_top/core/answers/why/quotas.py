"""Work whose pods the API server refuses: by a ResourceQuota, or for any other reason."""

import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.placement import obstacles
from kubectl_gpu_top.core.answers.why import blockers, cause
from kubectl_gpu_top.core.answers.why.cause import Cause
from kubectl_gpu_top.core.facts import backlog, objects, quantities, resources
from kubectl_gpu_top.core.facts.cluster import Cluster


def _resource(key: str) -> str:
    return re.sub(r"^(requests\.|limits\.|count/)", "", key)


def _number(key: str, quantity: objects.Quantity) -> int | None:
    return quantities.count(quantity, 1000 if _resource(key) == "cpu" else 1)


def _of_refusal(refusal: backlog.Refusal) -> dict[str, int]:
    return {key: _number(key, amount) or 0 for key, amount in refusal.requested.items()}


def _of_template(controller: backlog.Controller) -> dict[str, int]:
    """Under each key that a quota may have for it."""
    pod = controller.pod
    asked = {**resources.pod_request(pod), **(pod.needs.requests if pod.needs else {}), "pods": 1}
    keyed = {prefix + name: amount for name, amount in asked.items() for prefix in ("requests.", "", "count/")}
    return keyed | {f"limits.{name}": amount for name, amount in controller.limits.items()}


class _Excess(NamedTuple):
    quota: backlog.Quota
    key: str
    amount: int
    used: int
    hard: int

    @property
    def title(self) -> str:
        return f"{self.key} of the quota {self.quota.name}"


def _excesses(quota: backlog.Quota, asked: dict[str, int]) -> Iterator[_Excess]:
    for key, amount in asked.items():
        hard, used = _number(key, quota.hard.get(key, "")), _number(key, quota.used.get(key, ""))
        if hard is not None and used is not None and used + amount > hard:
            yield _Excess(quota, key, amount, used, hard)


def _by_a_scope(quotas: list[backlog.Quota], controller: backlog.Controller) -> Cause | None:
    """Only an event would tell that a quota for some pods applies to these."""
    for each in (one for quota in quotas for one in _excesses(quota, _of_template(controller))):
        message = f"lacks pods, and no event says why; if they are in its scope, they exceed {each.title}"
        return Cause("other", message, _see_quota(each.quota.name, each.quota.namespace))
    return None


def _see_quota(name: str, namespace: str) -> str:
    describe = shell.command("kubectl describe resourcequota {} -n {}", name, namespace)
    return f"See {describe}."


class Judge:
    def __init__(self, cluster: Cluster, finder: blockers.Finder) -> None:
        self._finder = finder
        self._quotas: dict[str, list[backlog.Quota]] = defaultdict(list)
        for each in cluster.snapshot.backlog.quotas if cluster.snapshot.backlog else ():
            self._quotas[each.namespace].append(each)
        self._pods: dict[str, list[objects.Pod]] = defaultdict(list)
        for pod in cluster.snapshot.pods:
            if pod.active and pod.metadata.namespace in self._quotas:
                self._pods[pod.metadata.namespace].append(pod)
        self._in_the_way = functools.cache(self._find_holders)
        self._holdings = functools.cache(self._find_holdings)
        self.in_question: set[str] = set()  # the nodes of the pods that use up a quota

    def of(
        self, namespace: str, controller: backlog.Controller | None, refusal: backlog.Refusal | None
    ) -> Cause | None:
        """Events expire, so a quota that has no room for the controller's template counts without one."""
        named, own = refusal and refusal.quota, self._quotas.get(namespace, [])
        refuser = next((each for each in own if each.name == named), None)
        asked = [(refuser, _of_refusal(refusal))] if refuser and refusal else []
        if controller and (named or not refusal):
            asked += [(each, _of_template(controller)) for each in own if each is refuser or not each.scoped]
        if excesses := [one for quota, amounts in asked for one in _excesses(quota, amounts)]:
            first = min(excesses, key=lambda each: "/" not in _resource(each.key))  # GPUs, whose holders are known
            found = self._cause(first, max(1, controller.missing) if controller else 1)
            rest = dict.fromkeys(each.title for each in excesses if each.title != first.title)
            return found._replace(message=f"{found.message}; it also exceeds {', '.join(rest)}") if rest else found
        if refusal is None:
            return _by_a_scope(own, controller) if controller else None
        if (refuser and refusal.requested) or (named and own and not refuser):
            now = "has room now" if refuser else "is gone"
            message = f"the quota {named} refused it, and {now}; its controller has not tried again"
            return (
                Cause("other", message, "Wait: a controller pauses longer after each refusal.") if controller else None
            )
        said = cause.quote(refusal.message.rpartition("is forbidden: ")[2] if named else refusal.message)
        if named:
            return Cause("quota", f"it was last refused by the quota {named}: {said}", _see_quota(named, namespace))
        events = shell.command("kubectl get events -n {}", namespace)
        return Cause("other", f"its pods can't be created: {said}", f"See {events}.")

    def _cause(self, excess: _Excess, missing: int) -> Cause:
        quota, key, amount, used, hard = excess
        name = _resource(key)
        wants, has, enough = (
            obstacles.amount(name, each, math.ceil) for each in (amount, used, used + missing * amount)
        )
        message = f"its next pod {'has a limit of' if key.startswith('limits.') else 'wants'} {wants} {name}"
        message += f"; the quota {quota.name} allows {obstacles.amount(name, hard)}, and {has} "
        message += "is in use" if has == "1" else "are in use"
        # Which pods a scoped quota counts isn't known, and those with only CPUs may be on nodes that weren't read.
        can_tell = "/" in name and not quota.scoped
        pods = self._in_the_way(quota.namespace, name, used + amount - hard) if can_tell and amount <= hard else ()
        message += f"; it would be let in {cause.once_they_end(pods)}" if pods else ""
        enough += f" for all {missing} pods" if missing > 1 else ""
        edit = shell.command("kubectl edit resourcequota {} -n {}", quota.name, quota.namespace)
        return Cause("quota", message, f"Raise {key} to {enough}: {edit}.", pods)

    def _find_holdings(self, namespace: str, name: str) -> list[blockers.Holding]:
        held = ((pod, resources.pod_request(pod).get(name, 0)) for pod in self._pods[namespace] if pod.spec.node_name)
        found = [self._finder.holding([pod], amount) for pod, amount in held if amount]
        self.in_question.update(each.pods[0].spec.node_name or "" for each in found)
        return sorted(found, key=lambda each: -each.amount)

    def _find_holders(self, namespace: str, name: str, short: int) -> tuple[objects.Pod, ...]:
        chosen = blockers.fewest(self._holdings(namespace, name), short) or ()
        return tuple(itertools.chain.from_iterable(each.pods for each in chosen))
