"""Explains work whose pods the API server refuses to create, because of a ResourceQuota or for any other reason."""

import functools
import math
import re
from collections import defaultdict
from typing import NamedTuple

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers import cause
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement import free_resources, wording
from kubectl_gpu_top.core.answers.why import blockers, families
from kubectl_gpu_top.core.facts import backlog, objects, quantities, resources
from kubectl_gpu_top.core.facts.cluster import Cluster


class _Excess(NamedTuple):
    """Describes one entry of a quota that has no room for one more pod."""

    quota: backlog.Quota
    key: str  # It is spelled as in the quota, such as requests.nvidia.com/gpu.
    requested: int
    used: int
    allowed: int

    @property
    def resource(self) -> str:
        return _resource_name(self.key)

    @property
    def title(self) -> str:
        return f"{self.key} of the quota {self.quota.name}"


class QuotaRule:
    def __init__(self, cluster: Cluster, finder: blockers.BlockerFinder) -> None:
        self._finder = finder
        self._raise = "Raise" if cluster.snapshot.knows_nodes else "Have an administrator raise"
        self._quotas: dict[str, list[backlog.Quota]] = defaultdict(list)
        held_back = cluster.snapshot.backlog or backlog.Backlog()
        self._has_all_quotas = held_back.has_all_quotas
        for quota in held_back.quotas:
            self._quotas[quota.namespace].append(quota)
        self._bound_pods: dict[str, list[objects.Pod]] = defaultdict(list)
        for pod in cluster.snapshot.pods:
            if pod.active and pod.spec.node_name and pod.metadata.namespace in self._quotas:
                self._bound_pods[pod.metadata.namespace].append(pod)
        self._blockers = functools.cache(self._find_blockers)
        self._holdings = functools.cache(self._find_holdings)
        self.nodes_with_blockers: set[str] = set()  # Pods on these nodes use up a quota that holds work back.

    def explain(
        self,
        namespace: str,
        family: families.Family,
        controller: backlog.Controller | None,
        refusal: backlog.Refusal | None,
    ) -> Cause | None:
        """Returns why a controller lacks pods, or why a refusal was given, if that can be told."""
        quotas = self._quotas.get(namespace, [])
        if excesses := _current_excesses(quotas, controller, refusal):
            return self._explain_excesses(excesses, family, max(1, controller.missing) if controller else 1)
        if refusal:
            return _explain_refusal(namespace, quotas, controller, refusal, self._has_all_quotas)
        return _explain_scoped_quota(quotas, controller) if controller else None

    def _explain_excesses(self, excesses: list[_Excess], family: families.Family, missing_pods: int) -> Cause:
        # An extended resource leads, because the pods that hold it are known.
        first = next((excess for excess in excesses if "/" in excess.resource), excesses[0])
        main_cause = self._explain_excess(first, family, missing_pods)
        others = dict.fromkeys(excess.title for excess in excesses if excess.title != first.title)
        return main_cause.plus(f"it also exceeds {', '.join(others)}") if others else main_cause

    def _explain_excess(self, excess: _Excess, family: families.Family, missing_pods: int) -> Cause:
        quota, key, requested, used, allowed = excess
        resource = excess.resource
        rounded_up = functools.partial(wording.quantity, resource, rounded=math.ceil)
        wants = "has a limit of" if key.startswith("limits.") else "wants"
        in_use = f"{rounded_up(used)} {'is' if rounded_up(used) == '1' else 'are'} in use"
        message = f"its next pod {wants} {rounded_up(requested)} {resource}"
        message += f"; the quota {quota.name} allows {wording.quantity(resource, allowed)}, and {in_use}"
        # Which pods a scoped quota counts is unknown, and pods with only CPUs may be on nodes that were not read.
        can_name_blockers = "/" in resource and not quota.scoped and requested <= allowed
        pods = self._blockers(quota.namespace, resource, used + requested - allowed) if can_name_blockers else ()
        if any(map(family.is_own, pods)):
            pods = self._blockers(quota.namespace, resource, used + requested - allowed, family)
            message += "" if pods else "; its own pods take too much of that"
        if pods:
            message += f"; it would be admitted {cause.once_they_end(pods)}"
        enough = rounded_up(used + missing_pods * requested)
        if missing_pods > 1:
            enough += f" for all {missing_pods} pods"
        edit = shell.command("kubectl edit resourcequota {} -n {}", quota.name, quota.namespace)
        return Cause("quota", message, f"{self._raise} {key} to {enough}: {edit}.", pods, lasts=requested > allowed)

    def _find_blockers(
        self, namespace: str, resource: str, shortfall: int, spared: families.Family | None = None
    ) -> tuple[objects.Pod, ...]:
        others = [
            held for held in self._holdings(namespace, resource) if not (spared and held.is_among(spared.placed_uids))
        ]
        holdings = blockers.cheapest_holdings(others, shortfall) or ()
        return tuple(pod for holding in holdings for pod in holding.pods)

    def _find_holdings(self, namespace: str, resource: str) -> list[blockers.Holding]:
        """Returns what the namespace's pods hold of a resource, the largest amount first."""
        holdings = []
        for pod in self._bound_pods[namespace]:
            if amount := resources.pod_request(pod).get(resource):
                holdings.append(self._finder.holding([pod], amount))
                self.nodes_with_blockers.add(pod.spec.node_name or "")
        return sorted(holdings, key=lambda holding: -holding.amount)


def _current_excesses(
    quotas: list[backlog.Quota], controller: backlog.Controller | None, refusal: backlog.Refusal | None
) -> list[_Excess]:
    """Returns the quota entries that have no room now. Events expire, so a controller's template is checked too."""
    if refusal and not refusal.quota:
        return []
    excesses = []
    refuser = _refusing_quota(quotas, refusal) if refusal else None
    if refuser and refusal:
        requested = {key: _parse_amount(key, quantity) or 0 for key, quantity in refusal.requested.items()}
        excesses += _excesses(refuser, requested)
    if controller:
        for quota in quotas:
            if quota is refuser or not quota.scoped:
                excesses += _excesses(quota, _template_amounts(controller))
    return excesses


def _explain_refusal(
    namespace: str,
    quotas: list[backlog.Quota],
    controller: backlog.Controller | None,
    refusal: backlog.Refusal,
    has_all_quotas: bool,
) -> Cause | None:
    """Explains a refusal that the present figures of the quotas don't account for."""
    if not refusal.quota:
        message = f"its pods can't be created: {cause.quote(refusal.message)}"
        return Cause("other", message, cause.see("kubectl get events -n {}", namespace))
    refuser = _refusing_quota(quotas, refusal)
    is_outdated = refusal.requested if refuser else (quotas or has_all_quotas)
    if not is_outdated:
        reason = cause.quote(refusal.message.rpartition("is forbidden: ")[2])
        message = f"it was last refused by the quota {refusal.quota}: {reason}"
        return Cause("quota", message, _see_quota(refusal.quota, namespace))
    if controller is None:
        return None
    now = "has room now" if refuser else "is gone"
    message = f"the quota named {refusal.quota} refused it, and {now}; its controller has not tried again"
    return Cause("other", message, "Wait: a controller pauses longer after each refusal.")


def _explain_scoped_quota(quotas: list[backlog.Quota], controller: backlog.Controller) -> Cause | None:
    """Points to a full quota that applies to some pods only. Only an event would tell if these are among them."""
    for quota in quotas:
        if excesses := _excesses(quota, _template_amounts(controller)):
            message = f"lacks pods, and no event says why; if they are in its scope, they exceed {excesses[0].title}"
            return Cause("other", message, _see_quota(quota.name, quota.namespace))
    return None


def _refusing_quota(quotas: list[backlog.Quota], refusal: backlog.Refusal) -> backlog.Quota | None:
    return next((quota for quota in quotas if quota.name == refusal.quota), None)


def _excesses(quota: backlog.Quota, amounts: dict[str, int]) -> list[_Excess]:
    """Returns the entries of the quota that these amounts would exceed."""
    excesses = []
    for key, requested in amounts.items():
        allowed, used = _parse_amount(key, quota.hard.get(key, "")), _parse_amount(key, quota.used.get(key, ""))
        if allowed is not None and used is not None and used + requested > allowed:
            excesses.append(_Excess(quota, key, requested, used, allowed))
    return excesses


def _template_amounts(controller: backlog.Controller) -> dict[str, int]:
    """Returns what one pod of the controller counts as, under every key that a quota may use."""
    requests = resources.pod_request(controller.pod) | free_resources.built_in_requests(controller.pod)
    amounts = {prefix + name: amount for name, amount in requests.items() for prefix in ("requests.", "", "count/")}
    return amounts | {f"limits.{name}": amount for name, amount in controller.limits.items()}


def _resource_name(quota_key: str) -> str:
    return re.sub(r"^(requests\.|limits\.|count/)", "", quota_key)


def _parse_amount(quota_key: str, quantity: objects.Quantity) -> int | None:
    """Returns a quantity as a whole number. CPU is counted in thousandths of a core."""
    return quantities.count(quantity, 1000 if _resource_name(quota_key) == "cpu" else 1)


def _see_quota(name: str, namespace: str) -> str:
    return cause.see("kubectl describe resourcequota {} -n {}", name, namespace)
