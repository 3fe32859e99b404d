"""What HAMi and Volcano have in common. Each card has slots, memory and cores, which a node's annotation registers.

The scheduler chooses the card and writes it in the pod's annotation; the kubelet's IDs are only counted.
https://github.com/Project-HAMi/HAMi/issues/1741
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import node_sample
from kubectl_gpu_top.core.attribution.allocators import base, exact, seating
from kubectl_gpu_top.core.facts import objects, quantities, resources

_UUID_LENGTH = 40  # the counter is cut off by length, as a UUID's last group can be all digits too
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


@dataclass(frozen=True)
class Scheme:
    resource: str
    vendor: str
    register: str  # the node's annotation
    allocated: str  # the pod's
    containers: Callable[[objects.Pod, int], list[objects.Container]]  # those that a number of `;` parts stand for
    memory: str  # with "-percentage", the resources by which a container asks for memory on each of its cards
    cores: str
    cordon: str = ""  # the node's annotation with cards that take no pod


class Registered(msgspec.Struct, omit_defaults=True):
    """Memory and cores are in the units of the pods' records, which differ from site to site."""

    id: str
    count: int = 0  # how many pods may share it
    devmem: _Amount = 0
    devcore: _Amount = 0
    type: str = ""
    health: bool | None = None  # false is written by leaving it out

    @property
    def is_healthy(self) -> bool:
        """A record with no type is a shortened one, which says nothing of health."""
        return not self.type if self.health is None else self.health


@dataclass(frozen=True)
class Record:
    """One card of a container: what the annotation says of it, and what the container asked for."""

    pod: objects.Pod
    container: str
    position: tuple[int, int] | None  # in the annotation: of the container, and of the device among its own
    card: str
    memory: float
    cores: float
    asked_memory: int
    asked_memory_percent: int
    asked_cores_percent: int

    @property
    def asks_for_memory(self) -> bool:
        return bool(self.asked_memory or self.asked_memory_percent)

    def memory_asked_of(self, card: Registered) -> float:
        return self.asked_memory or card.devmem * self.asked_memory_percent // 100

    def size_on(self, scheme: Scheme, cards: dict[str, Registered], name: str) -> seating.Size:
        """The larger of the request and the annotation."""
        card = cards[name]
        all_cores = card.devcore or 100
        # AMD's cores are compute units. NVIDIA's are percent, of which a site may hand out more than 100.
        asked_cores = (
            all_cores * self.asked_cores_percent // 100 if scheme.vendor == "amd" else self.asked_cores_percent
        )
        memory = max(self.memory, self.memory_asked_of(card)) / card.devmem if card.devmem else 0
        return seating.Size(min(1.0, memory), min(1.0, max(self.cores, asked_cores) / all_cores))


def match_counter(node: node_sample.NodeSample, resource: str, device_id: str) -> base.Match | None:
    """Aliyun's counters look the same."""
    device = node.by_id.get(device_id[:_UUID_LENGTH])
    is_counter = re.fullmatch(r"-(_-)?\d+", device_id[_UUID_LENGTH:])
    return base.Match(device, shared=True, counter=True) if device and is_counter else None


def registered(text: str) -> list[Registered]:
    """JSON, or `UUID,slots,memory,...:` for each card, with the cores (not in Volcano's), the type and the health."""
    try:
        return msgspec.json.decode(text, type=list[Registered])
    except (msgspec.MsgspecError, RecursionError):
        found = []
        for name, count, memory, *rest in (each.split(",") for each in text.split(":") if each.count(",") > 1):
            cores = base.number(rest[0]) if rest else None
            found.append(Registered(name, int(base.number(count) or 0), base.number(memory) or 0, cores or 0))
            found[-1].health = "false" not in rest
        return found if all(each.count for each in found) else []


def redact_register(names: base.Names, value: str) -> str:
    cards = (
        Registered(names.reference(c.id), c.count, c.devmem, c.devcore, "", c.is_healthy) for c in registered(value)
    )
    return msgspec.json.encode(list(cards)).decode()


def redact_records(names: base.Names, value: str) -> str:
    def redact(record: re.Match[str]) -> str:
        name, memory, cores = _fields(record[0])
        return f"{names.reference(name)},,{base.as_number(names, memory)},{base.as_number(names, cores)}"

    return re.sub(r"[^:;]+", redact, value)


def _fields(record: str) -> tuple[str, str, str]:
    name, _, memory, cores = (*record.split(",", 4), "", "", "")[:4]
    return name, memory, cores


def _records(scheme: Scheme, pod: objects.Pod, cards: int) -> Iterator[Record]:
    """From `UUID,type,memory,cores:` for each device, with `;` after each container's devices.

    A tenant can write this annotation, so the request decides how many records there are.
    """
    parts = pod.metadata.annotations.get(scheme.allocated, "").removesuffix(";").split(";")
    places = {container.name: place for place, container in enumerate(scheme.containers(pod, len(parts))[: len(parts)])}
    for is_init, containers in ((True, pod.spec.init_containers), (False, pod.spec.containers)):
        for container in containers:
            request, place = resources.container_request(container), places.get(container.name)
            written = [] if place is None else list(filter(None, parts[place].split(":")))
            count = min(request.get(scheme.resource, 0), cards)
            if is_init and not container.restart_policy:  # it gives its cards back, and old releases grant it none
                count = 0 if pod.status.phase == "Running" else min(count, len(written))
            for number, text in enumerate((written + [""] * count)[:count]):
                name, memory, cores = _fields(text)
                yield Record(
                    pod=pod,
                    container=container.name,
                    position=None if place is None else (place, number),
                    card=name.partition("[")[0],  # HAMi 2.9 appends a MIG slot, which names no slice
                    memory=base.number(memory) or 0,
                    cores=base.number(cores) or 0,
                    asked_memory=request.get(scheme.memory, 0),
                    asked_memory_percent=request.get(f"{scheme.memory}-percentage", 0),
                    asked_cores_percent=request.get(scheme.cores, 0),
                )


def _with_default_memory(records: list[Record], cards: list[Registered]) -> list[Record]:
    """To ask for no memory is to ask for all of it, whatever the annotation says."""
    if not any(card.count for card in cards):  # with no register, how much the scheduler hands out is unknown
        return records
    return [
        record if record.asks_for_memory else dataclasses.replace(record, asked_memory_percent=100)
        for record in records
    ]


def _seats(
    scheme: Scheme, pods: list[objects.Pod], cards: dict[str, Registered], users: dict[str, set[str]]
) -> list[tuple[Record, seating.Seat]]:
    records = [record for pod in pods for record in _records(scheme, pod, len(cards))]
    records = _with_default_memory(records, list(cards.values()))
    seats = [
        seating.Seat(record.pod, record.container, record.card, functools.partial(record.size_on, scheme, cards))
        for record in records
    ]
    seating.assign(seats, {name: users.get(name, set()) for name in cards})
    return list(zip(records, seats, strict=True))


def place(
    scheme: Scheme, node: node_sample.NodeSample, slices: Callable[[objects.Pod], dict[tuple[int, int], str]]
) -> Iterator[base.Placement]:
    pods = [pod for pod in node.live_pods if scheme.resource in resources.pod_request(pod)]
    register = registered(node.node.metadata.annotations.get(scheme.register, "")) if pods else []
    if not (pods and _is_managed(scheme, node, bool(register))):
        return
    probed = node.cards_of(scheme.vendor)
    cards = {card.id: card for card in register or _from_probe(scheme, node.node, probed)}
    if not cards:
        return
    devices = {name: probed[0] if len(cards) == len(probed) == 1 else node.device_called(name) for name in cards}
    users = {name: seating.users_of(node, device) for name, device in devices.items()}
    pods = [pod for pod in pods if not _is_kubelets(scheme, node, pod)]
    named_slices = {pod.metadata.uid: slices(pod) for pod in pods}
    taken: set[str] = set()
    for record, seat in _seats(scheme, pods, cards, users):
        name = named_slices[record.pod.metadata.uid].get(record.position) if record.position else None
        mig = node.device_called(name or record.card)
        if mig and mig.parent_id and mig.id not in taken and _holds(mig, record.memory_asked_of(cards[seat.card])):
            taken.add(mig.id)
            placement = base.Placement.for_pod(record.pod, record.container, scheme.resource, mig, mig.id)
            placement.replaces = record.pod.metadata.key
            yield placement
        else:
            yield seat.placement(scheme.resource, devices[seat.card], seat.card)


def _is_kubelets(scheme: Scheme, node: node_sample.NodeSample, pod: objects.Pod) -> bool:
    """Whether the kubelet names its devices. HAMi's AMD plugin lists real addresses, and then overrules them."""
    is_overruled = scheme.vendor == "amd" and scheme.allocated in pod.metadata.annotations
    return not is_overruled and bool(exact.device_ids(node, pod, scheme.resource))


def _holds(mig: wire.Device, mebibytes: float) -> bool:
    """A slice has a little less memory than its profile's name says, which the scheduler goes by."""
    return not mig.memory_total_bytes or mig.memory_total_bytes / (1 << 20) >= 0.85 * mebibytes


def _is_managed(scheme: Scheme, node: node_sample.NodeSample, has_register: bool) -> bool:
    """By the node's own evidence."""
    listed = [*(node.report.allocatable or ()), *(g for holding in node.sample.holdings or () for g in holding.devices)]
    ids = (name for each in listed if each.resource == scheme.resource for name in each.ids)
    has_own_resource = scheme.resource.startswith("volcano.sh/") and scheme.resource in node.node.status.capacity
    return has_register or has_own_resource or any(match_counter(node, scheme.resource, name) for name in ids)


def _from_probe(scheme: Scheme, node: objects.Node, probed: list[wire.Device]) -> list[Registered]:
    """In place of a register. Volcano's own count of memory still tells its unit."""
    memory = quantities.count(node.status.capacity.get(scheme.memory, 0))
    return [
        Registered(card.id, devmem=memory / len(probed) if memory else (card.memory_total_bytes or 0) / (1 << 20))
        for card in probed
    ]


def ledger(scheme: Scheme, node: objects.Node, pods: list[objects.Pod]) -> base.Ledger:
    register = {card.id: card for card in registered(node.metadata.annotations.get(scheme.register, ""))}
    seats = [seat for _, seat in _seats(scheme, pods, register, {})] if register else []
    cordoned = re.split(r"[,\s]+", node.metadata.annotations.get(scheme.cordon, ""))
    cards = []
    for name, entry in register.items():
        on_card = [seat for seat in seats if seat.card == name]
        sizes = [seat.size_on(name) for seat in on_card]
        memory, cores = round(sum(size.memory for size in sizes), 9), round(sum(size.cores for size in sizes), 9)
        card = base.Card(name, [base.Share(seat.pod, seat.container, seat.fraction) for seat in on_card])
        card.withheld = "unhealthy" if not entry.is_healthy else "cordoned" if name in cordoned else None
        card.room = 0 if max(memory, cores) >= 1 or card.withheld else max(0, entry.count - len(on_card))
        if entry.devmem:
            card.memory, card.memory_left = entry.devmem, round(entry.devmem * (1 - memory))
        cards.append(card)
    unplaced = [(seat.pod, 1) for seat in seats if seat.is_guess]
    return base.Ledger(scheme.resource, scheme.vendor, "replica", cards or None, unplaced)
