"""Explains why a pod fits on no node: which step ruled out the last one, with figures, and what would help."""

import difflib
import itertools

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement import lasting_obstacles, node_counts, node_filter, wording
from kubectl_gpu_top.core.answers.placement.candidate_nodes import Candidates
from kubectl_gpu_top.core.answers.placement.node_counts import NodeSet
from kubectl_gpu_top.core.answers.placement.placer import Placer
from kubectl_gpu_top.core.answers.placement.pod_requests import Request
from kubectl_gpu_top.core.answers.placement.repaired_nodes import STATE_TAINT_PREFIXES
from kubectl_gpu_top.core.facts import needs, resources, selectors, vendors

_MAX_LISTED = 3
_MAX_LISTED_RESOURCES = 6
_MAX_COMPARED = 50  # A label may have a value for each node, so only this many are searched for the nearest.
_MIN_LIKENESS = 0.8


def explain(placer: Placer, candidates: Candidates) -> Cause:
    """Returns why none of the candidates has room. It never suggests ending other pods: `why` adds that."""
    explainer, pod, wanted = _Explainer(placer, candidates), candidates.pod, candidates.wanted
    fits_an_empty_node = bool(candidates.large_enough(wanted.requests, candidates.allowed))
    lasts = not fits_an_empty_node and lasting_obstacles.never_fits(placer, pod, wanted)
    if not candidates.offering:
        obstacle = explainer.resource_not_offered()
    elif not candidates.selected:
        obstacle = placer.volumes.explain_no_node(candidates) or explainer.no_node_selected()
    elif not candidates.allowed:
        obstacle = explainer.all_nodes_tainted()
    elif not fits_an_empty_node and (too_much := lasting_obstacles.too_much_beside_gpus(placer, pod, wanted)):
        obstacle = too_much if candidates.with_free_gpus else too_much.plus("nor are its GPUs free now")
    elif candidates.with_free_gpus:
        obstacle = explainer.with_room_out_of_reach(explainer.no_room_beside_gpus())
    else:
        obstacle = explainer.with_room_out_of_reach(explainer.no_free_gpus())
    obstacle = placer.volumes.add_place(obstacle, candidates)
    if any(devices.has_alternatives and not devices.another_may_fit for devices in wanted.chosen_devices):
        obstacle = obstacle.plus("no other alternative of its claim fits")
    return obstacle._replace(lasts=lasts)


class _Explainer:
    """Has one method for each step at which a pod can lose its last node."""

    def __init__(self, placer: Placer, candidates: Candidates) -> None:
        self._placer, self._filter, self._candidates = placer, placer.node_filter, candidates
        self._spec, self._requests = candidates.pod.spec, candidates.wanted.requests
        # For a drain, the messages speak of "other nodes".
        self._other = "" if candidates.considered == self._filter.all_nodes else "other "

    def resource_not_offered(self) -> Cause:
        considered = self._candidates.considered
        missing = next((request for request in self._requests if not self._offering(request) & considered), None)
        if missing is None:
            names = (resource.name for resource, _, _ in self._requests if resource.is_gpu or "/" in resource.name)
            return Cause("no-such-resource", f"no one node offers {' and '.join(names)}", "Ask for what one node has.")
        return self._explain_missing_resource(missing)

    def _explain_missing_resource(self, missing: Request) -> Cause:
        wants = f"wants {wording.request(missing)}"
        if missing.resource.kind == "claim":
            message = f"{wants}, and no {self._other}node publishes a device that the claim selects"
            return Cause("no-such-resource", message, "Check the claim's class and selectors, and the DRA driver.")
        message = f"{wants}, which no {self._other}{'' if missing.resource.is_gpu else 'GPU '}node offers"
        offered = sorted(
            name for name in self._placer.free.nodes_offering.keys() - {missing.resource.name} if "/" in name
        )
        if meant := self._correct_spelling(missing.resource.name, offered):
            return Cause("no-such-resource", f"{message}; the nearest is {meant}", f"Ask for {meant}.")
        remedy = "Add a node that offers this resource, or check its device plugin"
        if missing.resource.is_gpu and (gpus := list(filter(self._placer.cluster.is_gpu, offered))):
            message += f"; there are {', '.join(gpus[:_MAX_LISTED_RESOURCES])}"
            remedy += ", or ask for one of those"
        return Cause("no-such-resource", message, f"{remedy}.")

    def _correct_spelling(self, name: str, offered: list[str]) -> str | None:
        """Returns the resource that the pod's author probably meant, if the name looks like a typing mistake."""
        standard_names = [vendor.resource for vendor in vendors.ALL.values()]
        kind = resources.classify(name)
        is_pseudonym = self._placer.cluster.snapshot.redaction and not kind
        if is_pseudonym or name in standard_names or name in self._placer.free.nodes_offering:
            return None
        nearest = difflib.get_close_matches(name.lower(), offered or standard_names, 1, _MIN_LIKENESS)
        return nearest[0] if nearest and kind in (None, resources.classify(nearest[0])) else None

    def no_node_selected(self) -> Cause:
        remedy = "Correct its nodeSelector or its node affinity, or label a node."
        selected = self._filter.selected(self._spec)
        matching = selected & self._candidates.considered
        if not selected:
            return Cause("selector", self._describe_mismatch(), remedy)
        if not matching:
            return Cause("selector", f"its selector ties it to {self._placer.list_nodes(selected)}", remedy)
        # The selector may be right, and name a node whose device plugin is gone.
        lacking = next(request.resource.name for request in self._requests if matching & ~self._offering(request))
        message = f"{self._describe_mismatch()}; it matches {self._placer.list_nodes(matching)}, without {lacking}"
        node = self._placer.first_node_name(matching)
        describe = shell.command("kubectl describe node {}", node)
        remedy = f"Check what {node} offers, and its device plugin ({describe}), or correct the selector."
        return Cause("selector", message, remedy)

    def _describe_mismatch(self) -> str:
        """Names the term that no node with the pod's GPUs matches, or all terms if no single one is to blame."""
        offering, resource = self._candidates.offering, self._requests[0].resource.name
        if offering.bit_count() > 1:
            none_matches = f"none of the {offering.bit_count()} {self._other}nodes with {resource} matches"
        else:
            none_matches = f"the one {self._other}node with {resource} doesn't match"
        alternatives = node_filter.selector_alternatives(self._spec)
        if len(alternatives) != 1:
            listed = " or ".join(wording.selector(*terms) for terms in alternatives[:_MAX_LISTED])
            return f"{none_matches} {listed or 'its empty node affinity'}"
        for term in alternatives[0]:
            if not self._filter.matching(term) & offering:
                return f"{none_matches} {wording.selector(term)}{self._list_label_values(term)}"
        return f"{none_matches} all of {wording.selector(*alternatives[0])}"

    def _list_label_values(self, term: selectors.Term) -> str:
        """Returns a remark with the values that the term's label has on nodes with the pod's GPUs, nearest first."""
        values = [
            value
            for value, node_indexes in itertools.islice(self._filter.nodes_by_value(term.key).items(), _MAX_COMPARED)
            if node_counts.node_set(node_indexes[:_MAX_COMPARED]) & self._candidates.offering
        ]
        if not values:
            return ""
        if len(values) <= _MAX_LISTED:
            return f"; the label's values are {', '.join(values)}"
        if term.values:
            wanted_letters = set(term.values[0])
            values.sort(key=lambda value: -len(wanted_letters.intersection(value)))
        return f"; the label's values are {', '.join(values[:_MAX_LISTED])} and others"

    def all_nodes_tainted(self) -> Cause:
        selected = self._candidates.selected
        with_room = self._candidates.may_have_free(self._requests, selected)
        large_enough = self._candidates.may_be_large_enough(self._requests, selected)
        why_closed, remedy = self._describe_taints(with_room or large_enough or selected)
        which = ", which is on" if selected == self._candidates.offering else "; its selector matches"
        if self._candidates.offering & ~self._placer.volumes.nodes(self._candidates.pod):
            which = "; it can run only on"
        nodes = f"{_count_nodes(selected)}, all closed to it" if selected.bit_count() > 1 else "one node"
        obstacle = Cause("taint", f"wants {wording.request(self._requests[0])}{which} {nodes}: {why_closed}", remedy)
        if with_room:
            return obstacle
        return obstacle.plus("nor is there room for it now" if large_enough else "nor would it fit an empty one")

    def _describe_taints(self, nodes: NodeSet) -> tuple[str, str]:
        """Returns what keeps the pod off the first of these nodes, and the remedy."""
        node = self._placer.first_node_name(nodes)
        taints = self._filter.untolerated_taints(self._spec, node_counts.first_index(nodes))
        keys = {taint.key for taint in taints}
        describe = shell.command("kubectl describe node {}", node)
        states, steps = [], []
        if keys & {needs.NOT_READY, needs.UNREACHABLE}:
            states.append("is not Ready")
            steps.append(f"bring {node} back ({describe})")
        if node_filter.CORDON in keys:
            states.append("is cordoned")
            steps.append(f"run {shell.command('kubectl uncordon {}', node)} when its maintenance is over")
        others = [
            taint for taint in taints if taint.key not in (node_filter.CORDON, needs.NOT_READY, needs.UNREACHABLE)
        ]
        if others:
            listed = wording.taints(others)
            states.append(f"has the {text.noun_for(len(others), 'taint')} {listed}, which it doesn't tolerate")
            reports_state = all(taint.key.startswith(STATE_TAINT_PREFIXES) for taint in others)
            steps.append(f"see {describe}" if reports_state else f"add a toleration for {listed}, or remove the taint")
        remedy = ", and ".join(steps)
        return f"{node} {' and '.join(states)}", f"{remedy[0].upper()}{remedy[1:]}."

    def no_free_gpus(self) -> Cause:
        allowed = self._candidates.allowed
        request, _ = self._first_unmet_request(allowed)
        availability = self._candidates.availability[request.resource]
        obstacle = self._describe_gpu_shortage(request)
        largest = availability.total.largest(allowed)
        if not 0 < largest < request.amount:
            return obstacle
        is_short_in_total = availability.free.sum(allowed) < request.amount
        only_a_taint_is_in_the_way = self._candidates.may_have_free(self._requests, self._candidates.selected)
        reason = "taint" if is_short_in_total and only_a_taint_is_in_the_way else obstacle.reason
        remedy = f"Ask for at most {largest} in each pod, or add a larger node."
        return Cause(reason, obstacle.message, remedy).plus(f"the largest node has only {largest} in all")

    def _describe_gpu_shortage(self, request: Request) -> Cause:
        allowed, availability = self._candidates.allowed, self._candidates.availability[request.resource]
        total, free = availability.total.sum(allowed), availability.free.sum(allowed)
        most = availability.free.largest(allowed)
        where = "" if allowed == self._candidates.offering else " on the nodes that it may use"
        wants = f"wants {wording.request(request)}"
        if request.resource.kind == "card-memory":
            message = f"{wants} on one card; no card{where} has more than {most} left"
            return Cause("no-free-gpu", message, f"Ask for at most {most}." if most else "Add a node.")
        if request.resource.is_all_or_nothing:
            nodes = "no node that it may use" if where else "no node"
            return Cause("no-free-gpu", f"{wants}; {nodes} has all of them free", "Add a node.")
        if request.amount > 1:
            wants += " on one node"
        if not total:
            message = f"{wants}; none is healthy on {self._placer.list_nodes(allowed)}"
            return Cause("no-free-gpu", message, "Check the cards and their device plugin: kubectl gpu-top audit.")
        if free >= request.amount:
            message = f"{wants}; {free} are free{where}, but no node has more than {most}"
            return Cause("fragmented", message, f"Ask for at most {most} in each pod.")
        message = f"{wants}; {_count_free(free, total)}{where}"
        if request.percent_of_card:
            message += ", and no shared card has that much left"
        return Cause("no-free-gpu", message, "Add a node.")

    def no_room_beside_gpus(self) -> Cause:
        """Explains that the nodes with free GPUs lack CPU, memory, a pod slot or another resource."""
        request, nodes = self._first_unmet_request(self._candidates.with_free_gpus)
        name, availability = request.resource.name, self._candidates.availability[request.resource]
        best_index = node_counts.first_index(availability.free.with_largest(nodes))
        best = self._placer.free.node_names[best_index]
        free, total = availability.free.at(best_index), availability.total.at(best_index)
        is_only_node = nodes.bit_count() == 1
        where = (
            f"{best}, which has the GPUs free," if is_only_node else f"of the {_count_nodes(nodes)} with the GPUs free,"
        )
        if name == "pods":
            subject = where if is_only_node else f"{where} each is full: {best}"
            return Cause("cpu-or-memory", f"{subject} runs its limit of {total} pods", "Raise the kubelet's maxPods.")
        has = "has" if is_only_node else f"{best} has the most:"
        left = f"{wording.quantity(name, free)} of {wording.quantity(name, total)} left"
        is_cpu_or_memory = name.startswith(("cpu", "memory", "hugepages-")) and "/" not in name
        return Cause(
            "cpu-or-memory" if is_cpu_or_memory else "other",
            f"wants {wording.request(request)}; {where} {has} {left}",
            f"Request at most {wording.quantity(name, free)} {name}." if free else f"Add a node, or request no {name}.",
        )

    def with_room_out_of_reach(self, obstacle: Cause) -> Cause:
        """Adds that there is room on nodes that a taint or the pod's selector keeps it from, if there is."""
        ruled_out = self._candidates.offering & ~self._candidates.allowed
        ruled_out &= self._placer.volumes.nodes(self._candidates.pod)
        with_room = self._candidates.may_have_free(self._requests, ruled_out)
        if tainted := with_room & self._candidates.selected:
            why_closed, remedy = self._describe_taints(tainted)
            return obstacle._replace(remedy=remedy).plus(f"{why_closed}, but has room")
        return obstacle.plus(f"its selector rules out {_count_nodes(with_room)} with room") if with_room else obstacle

    def _first_unmet_request(self, nodes: NodeSet) -> tuple[Request, NodeSet]:
        """Returns the request that rules out the last of these nodes, and the nodes that were left before it."""
        for request in self._requests:
            remaining = self._candidates.may_have_free([request], nodes)
            if not remaining:
                break
            nodes = remaining
        return request, nodes

    def _offering(self, request: Request) -> NodeSet:
        return self._candidates.availability[request.resource].offered


def _count_free(free: int, total: int) -> str:
    """Returns a clause such as `only 1 of 8 is free`, or `all 8 are taken`."""
    if not free:
        return "the only one is taken" if total == 1 else f"all {total} are taken"
    return f"only {free} of {total} {'are' if free > 1 else 'is'} free"


def _count_nodes(nodes: NodeSet) -> str:
    return text.plural(nodes.bit_count(), "node")
