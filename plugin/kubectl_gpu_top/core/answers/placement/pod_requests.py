"""What a pod wants of one node, in amounts that can be held against what the node has left."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kubectl_gpu_top.core.answers import claim_supply
from kubectl_gpu_top.core.attribution import allocators
from kubectl_gpu_top.core.attribution.allocators import kai, koordinator
from kubectl_gpu_top.core.facts import objects, oversize, resources
from kubectl_gpu_top.core.facts.cluster import Cluster

# The memory of one card, as HAMi and Volcano are asked for it, and the resource that counts the cards.
CARD_MEMORY = {
    "nvidia.com/gpumem": "nvidia.com/gpu",
    "amd.com/gpumem": "amd.com/gpu",
    "volcano.sh/vgpu-memory": "volcano.sh/vgpu-number",
}


class Key(NamedTuple):
    """`gpu` is a GPU resource; `claim`, DRA's devices; `cards`, those that KAI or Koordinator are asked for."""

    kind: Literal["gpu", "claim", "cards", "card-memory", "plain"]
    name: str
    shape: bytes = b""  # of a claim's request


class Request(NamedTuple):
    key: Key
    amount: int
    part: int = 0  # the percentage of each card, if less than all of it may do

    @property
    def is_gpu(self) -> bool:
        return self.key.kind != "plain"


@dataclass
class Demand:
    asks: list[Request] = field(default_factory=list)  # GPUs first
    doubt: str | None = None  # why a node that has all of these may still not take the pod
    is_blind: bool = False  # it has a claim of which it isn't known whether it is for GPUs
    excess: str | None = None  # the limit that it is past; its claims are then not looked at

    @property
    def gpus(self) -> list[Request]:
        return [each for each in self.asks if each.is_gpu]


class Reader:
    def __init__(self, cluster: Cluster, dra: claim_supply.Supply) -> None:
        self._cluster, self._dra = cluster, dra
        self.requests: dict[bytes, claim_supply.Request] = {}  # by shape
        self.oversize = oversize.Index(cluster)

    def of(self, pod: objects.Pod) -> Demand:
        found, request = Demand(excess=self.oversize.of_pod(pod)), resources.pod_request(pod)
        for name, amount in sorted(request.items()):
            served = self._cluster.claims.classes.serving(name)
            if self._cluster.is_gpu(name) or (served is not None and self._is_for_gpus(claim_supply.Request(served))):
                found.asks.append(Request(Key("gpu", name), amount))
            elif served is not None:
                found.doubt = f"DRA serves its {name}"
            elif not resources.is_auxiliary(name):
                found.asks.append(Request(Key("plain", name), amount))
            elif not name.startswith(koordinator.RESOURCE):
                found.doubt = f"its scheduler chooses a card by {name}"
        for name in filter(request.__contains__, CARD_MEMORY):
            each_card = max((resources.container_request(each).get(name, 0) for each in pod.spec.containers), default=0)
            found.asks.append(Request(Key("card-memory", name), each_card))
        for asked in filter(None, (each.asks(pod) for each in allocators.ALL if each.asks)):
            fraction = kai.fraction(pod) if asked[0] == kai.SHARE else koordinator.fraction(pod)
            part = max(1, int(100 * (fraction or 0)))
            found.asks.append(Request(Key("cards", asked[0]), asked[1], part if part < 100 else 0))
        if any(each.name for each in pod.spec.resource_claims):
            self._add_claims(pod, found)
        plain = {**(pod.needs.requests if pod.needs else {}), "pods": 1}
        found.asks += [Request(Key("plain", name), amount) for name, amount in sorted(plain.items())]
        found.asks.sort(key=lambda each: not each.is_gpu)
        return found

    def _is_for_gpus(self, request: claim_supply.Request) -> bool:
        return self._cluster.claims.classes.knows(request.device_class_name) and self._dra.is_for_gpus(request)

    def _add_claims(self, pod: objects.Pod, found: Demand) -> None:
        if found.excess:
            found.is_blind = True
            return
        own = self._cluster.claims.for_pod(pod)
        if len(own) < len(pod.spec.resource_claims):
            found.doubt, found.is_blind = "not all of its ResourceClaims were read", not own
        counts: Counter[Key] = Counter()
        for claim in own:
            asked = claim.spec.devices
            others = [each for each in claim.status.reserved_for if each.uid != pod.metadata.uid]
            if claim.status.allocation and (others or not pod.spec.node_name or not asked.requests):
                found.doubt, found.is_blind = f"its ResourceClaim {claim.metadata.name} is allocated already", True
                continue
            for options in (each.alternatives for each in asked.requests):
                if not all(self._cluster.claims.classes.knows(each.device_class_name) for each in options):
                    found.doubt, found.is_blind = f"DeviceClass {options[0].device_class_name} is not known", True
                elif len(options) > 1 or options[0].admin_access or not self._is_for_gpus(options[0]):
                    found.doubt = "its ResourceClaim has alternatives, or asks for more than GPUs"
                    found.is_blind |= any(map(self._is_for_gpus, options))
                else:
                    shape = options[0].shape
                    self.requests[shape] = options[0]
                    counts[Key("claim", options[0].device_class_name, shape)] += options[0].count
            if len(counts) > 1 or (asked.constraints and counts.total() > 1):
                found.doubt = "the devices that it claims depend on each other"
        found.asks += [Request(*each) for each in counts.items()]
