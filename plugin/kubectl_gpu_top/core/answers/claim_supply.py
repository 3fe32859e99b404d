"""How much of a DRA request one node could give."""

import functools
from collections import defaultdict
from collections.abc import Iterable

from kubectl_gpu_top.core.attribution import dra_supply, supply_row
from kubectl_gpu_top.core.facts import vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import api_objects, cel, claims

Request = api_objects.ExactRequest


class Supply:
    def __init__(self, cluster: Cluster, rows: Iterable[supply_row.Row]) -> None:
        self._index, self._classes = cluster.claims, cluster.claims.classes
        self._rows: dict[str, list[supply_row.Row]] = defaultdict(list)
        for row in rows:
            self._rows[row.node].append(row)
        self.nodes = [name for name in cluster.nodes if name in self._index.on_node]
        self._matches: dict[tuple[str, ...], tuple[list[claims.Key], list[claims.Key]]] = {}
        self._by_class = functools.cache(self._try_class)
        self._by_selector = functools.cache(self._try_selector)
        self._for_gpus: dict[bytes, bool] = {}
        self._alone = functools.cache(lambda node: list(dra_supply.rows(cluster, cluster.nodes[node], None)))

    def is_for_gpus(self, request: Request) -> bool:
        """Of a request whose class is known."""
        name = request.device_class_name
        verdicts = [self._classes.selects(name, (), driver) for driver in vendors.BY_DRA_DRIVER]
        if False in verdicts:  # it names its drivers
            return any(each is not False for each in verdicts)
        if (key := request.shape) not in self._for_gpus:
            self._for_gpus[key] = any(map(any, (self.matching(node, request) for node in self.nodes)))
        return self._for_gpus[key]

    def matching(self, node: str, request: Request) -> tuple[list[claims.Key], list[claims.Key]]:
        """The devices that a request selects, and those of which that is unknown."""
        name = request.device_class_name
        question = (node, name, *(each.cel.expression for each in request.selectors))
        if question not in self._matches:
            found: dict[bool | None, list[claims.Key]] = defaultdict(list)
            tests = [self._by_class(node, name), *(self._by_selector(node, each) for each in question[2:])]
            for key, *verdicts in zip(self._index.offer(node).devices, *tests, strict=True):
                found[cel.every(verdicts)].append(key)
            self._matches[question] = found[True], found[None]
        return self._matches[question]

    def _try_class(self, node: str, name: str) -> list[bool | None]:
        devices = self._index.offer(node).devices
        return [self._classes.selects(name, (), key[0], device) for key, device in devices.items()]

    def _try_selector(self, node: str, expression: str) -> list[bool | None]:
        devices = self._index.offer(node).devices
        return [cel.selects(expression, self._classes.subject(key[0], device)) for key, device in devices.items()]

    def fit_on(self, node: str, request: Request) -> int | None:
        """Whether the node takes pods at all is left to the caller."""
        name, doubted = request.device_class_name, self._index.why_unknown_on(node)
        if any(self._classes.selects(name, request.selectors, driver) is not False for driver in doubted):
            return None
        offer, (keys, unclear) = self._index.offer(node), self.matching(node, request)
        fit = offer.most_for(keys, request.tolerations, request.capacity.requests)
        if unclear and offer.most_for(keys + unclear, request.tolerations, request.capacity.requests) != fit:
            return None
        if request.allocation_mode == "All":
            fit = None if unclear or fit is None else fit if fit == len(keys) else 0
        return fit and self._within_rows(node, keys, fit)

    def _within_rows(self, node: str, keys: list[claims.Key], fit: int) -> int | None:
        """A probe, or another allocator on the node, may leave fewer free than DRA's objects say."""
        drivers, offer = {key[0] for key in keys}, self._index.offer(node)
        now = [row.free for row in self._rows[node] if row.resource in drivers]
        alone = [row for row in self._alone(node) if row.resource in drivers]
        if None in now:
            return None
        free = sum(filter(None, now))
        if free >= sum(row.free or 0 for row in alone):
            return fit
        return min(fit, free) if set(keys) == {key for key in offer.layout if not offer.has_room(key)} else None
