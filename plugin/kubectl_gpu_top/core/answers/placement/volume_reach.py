"""Finds the nodes that can reach a waiting pod's volumes, and says where those volumes are."""

import functools
import itertools

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.cause import Cause
from kubectl_gpu_top.core.answers.placement import node_filter, wording
from kubectl_gpu_top.core.answers.placement.candidate_nodes import Candidates
from kubectl_gpu_top.core.answers.placement.node_counts import NodeSet
from kubectl_gpu_top.core.facts import objects, selectors, volumes

_MAX_LISTED = 3


class VolumeReach:
    def __init__(self, claims: list[volumes.Claim], index: node_filter.NodeFilter) -> None:
        self._claims = {(claim.namespace, claim.name): claim for claim in claims}
        self._filter = index

    def claims(self, pod: objects.Pod) -> list[volumes.Claim]:
        """Returns those of the pod's claims that were read."""
        keys = ((pod.metadata.namespace, name) for name in pod.volume_claims or ())
        return [self._claims[key] for key in keys if key in self._claims]

    def placed_claims(self, pod: objects.Pod) -> tuple[tuple[str, str], ...]:
        """Names the pod's claims that tie it to a place. Pods that agree in these get the same answers here."""
        if not pod.volume_claims:
            return ()
        return tuple((claim.namespace, claim.name) for claim in self.claims(pod) if claim.reach)

    def nodes(self, pod: objects.Pod) -> NodeSet:
        """Returns the nodes that can reach all of the pod's volumes. A volume that was not read rules out none."""
        if not pod.volume_claims:
            return self._filter.all_nodes
        return functools.reduce(int.__and__, map(self._reaching, self.claims(pod)), self._filter.all_nodes)

    def explain_no_node(self, candidates: Candidates) -> Cause | None:
        """Explains a pod that has no node left. Returns None if its selector leaves it none, whatever its volumes."""
        pod, resource = candidates.pod, candidates.wanted.requests[0].resource.name
        selected = candidates.offering & self._filter.selected(pod.spec)
        if not selected:
            return None
        limiting = self._limiting(pod, selected)
        claim = limiting[0]
        if self._reaching(claim) & selected:
            message = f"{self._locate_all(limiting)}; no node with {resource} reaches them all"
            return Cause("volume", message, "Copy the data to new claims in one place, and mount those.", lasts=True)
        which = f"the nodes with {resource}" + ("" if selected == candidates.offering else " that its selector matches")
        message = f"{_locate(claim)}; {which} have {self._describe_nodes(claim, selected)}"
        if self._reaching(claim) & candidates.offering:
            return Cause("volume", message, f"Let its nodeSelector or node affinity allow {_place(claim)}.", lasts=True)
        add_a_node = f"Add a node with {resource} and {_place(claim)}"
        if claim.state != "bound":
            return Cause("volume", message, f"{add_a_node}, or mount a new claim of another StorageClass.", lasts=True)
        describe = shell.command("kubectl describe pv {}", claim.volume or "")
        remedy = f"{add_a_node}, or copy the data to a new claim that those nodes reach, and mount that ({describe})."
        return Cause("volume", message, remedy, lasts=True)

    def add_place(self, obstacle: Cause, candidates: Candidates) -> Cause:
        """Adds to another obstacle where the pod's volumes keep it, if they rule out any node that has its GPUs."""
        limiting = self._limiting(candidates.pod, candidates.offering)
        if not limiting or obstacle.reason == "volume":
            return obstacle
        obstacle = obstacle.plus(self._locate_all(limiting))
        return obstacle._replace(remedy=f"{obstacle.remedy} Only a node with {_place(limiting[0])} can run it.")

    def add_every_place(self, obstacle: Cause, pod: objects.Pod) -> Cause:
        """Adds where the pod's volumes are, for a user who may not see the nodes to compare them with."""
        placed = [claim for claim in self.claims(pod) if claim.reach]
        return obstacle.plus(self._locate_all(placed)) if placed else obstacle

    def _limiting(self, pod: objects.Pod, among: NodeSet) -> list[volumes.Claim]:
        """Returns the claims that rule out some of these nodes, those that leave the fewest first."""
        limiting = [claim for claim in self.claims(pod) if among & ~self._reaching(claim)]
        return sorted(limiting, key=lambda claim: (among & self._reaching(claim)).bit_count())

    def _reaching(self, claim: volumes.Claim) -> NodeSet:
        selected = (self._filter.selected(_as_pod_spec(selector)) for selector in claim.reach or ())
        return functools.reduce(int.__and__, selected, self._filter.all_nodes)

    @staticmethod
    def _locate_all(claims: list[volumes.Claim]) -> str:
        return ", and ".join(map(_locate, claims[:_MAX_LISTED]))

    def _describe_nodes(self, claim: volumes.Claim, nodes: NodeSet) -> str:
        """Lists the values that these nodes have for the labels that place the volume."""
        keys = list(dict.fromkeys(term.key for terms in _alternatives(claim) for term in terms))
        for key in keys:
            terms = (selectors.Term(key, "in", (value,)) for value in self._filter.nodes_by_value(key))
            values = (term.values[0] for term in terms if self._filter.matching(term) & nodes)
            if found := list(itertools.islice(values, _MAX_LISTED + 1)):
                others = " and others" if len(found) > _MAX_LISTED else ""
                return f"{key}={', '.join(sorted(found[:_MAX_LISTED]))}{others}"
        return f"no label {keys[0]}" if keys else "other labels"


def _as_pod_spec(selector: objects.NodeSelector) -> objects.PodSpec:
    """Returns a spec with this node affinity, since a volume's is matched by the same rule as a pod's."""
    return objects.PodSpec(affinity=objects.Affinity(objects.NodeAffinity(selector)))


def _alternatives(claim: volumes.Claim) -> list[list[selectors.Term]]:
    """Returns the terms of the volume's first rule, which is its most exact, without those about absent labels."""
    alternatives = node_filter.selector_alternatives(_as_pod_spec(claim.reach[0])) if claim.reach else []
    return [terms for terms in alternatives if any(term.operator != "absent" for term in terms)]


def _place(claim: volumes.Claim) -> str:
    return " or ".join(wording.selector(*terms) for terms in _alternatives(claim)[:_MAX_LISTED]) or "its labels"


def _locate(claim: volumes.Claim) -> str:
    if claim.state == "unbound":
        return f"StorageClass {claim.storage_class} makes the volume of its claim {claim.name} only at {_place(claim)}"
    return f"its claim {claim.name} has the volume {claim.volume}, which is at {_place(claim)}"
