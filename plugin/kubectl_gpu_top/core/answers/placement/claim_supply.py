"""Works out how many devices one node could give to a DRA request."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from kubectl_gpu_top.core.attribution import dra_supply, supply
from kubectl_gpu_top.core.facts import vendors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.facts.dra import cel, claims
from kubectl_gpu_top.core.facts.dra.api_objects import ExactRequest


class Matches(NamedTuple):
    """Holds the devices of one node that a request selects, and those for which its selectors give no answer."""

    certain: list[claims.Key]
    unclear: list[claims.Key]


class ClaimSupply:
    """Tries each DeviceClass and each selector only once on a device, however many requests repeat it."""

    def __init__(self, cluster: Cluster, rows_on: Callable[[str], list[supply.Row]]) -> None:
        """`rows_on` returns the rows that `capacity` has for a node."""
        self._claims, self._classes, self._rows_on = cluster.claims, cluster.claims.classes, rows_on
        self.node_names = [name for name in cluster.nodes if name in self._claims.on_node]
        self._matches: dict[tuple[str, ...], Matches] = {}
        self._selects_a_gpu: dict[bytes, bool] = {}
        self._class_verdicts = functools.cache(self._try_class)
        self._selector_verdicts = functools.cache(self._try_selector)
        self._dra_rows_on = functools.cache(lambda node: list(dra_supply.rows(cluster, cluster.nodes[node], None)))

    def is_for_gpus(self, request: ExactRequest) -> bool:
        """Tells whether the request's DeviceClass is known and can select a GPU."""
        if not self._classes.knows(request.device_class_name):
            return False
        verdicts = [self._classes.selects(request.device_class_name, (), driver) for driver in vendors.BY_DRA_DRIVER]
        if False in verdicts:  # The class names its drivers, so no device needs to be tried.
            return any(verdict is not False for verdict in verdicts)
        shape = request.shape
        if shape not in self._selects_a_gpu:
            self._selects_a_gpu[shape] = any(any(self.matching(node, request)) for node in self.node_names)
        return self._selects_a_gpu[shape]

    def matching(self, node: str, request: ExactRequest) -> Matches:
        """Returns the node's devices that the request's class and selectors pick, whether they are free or not."""
        expressions = [selector.cel.expression for selector in request.selectors]
        question = (node, request.device_class_name, *expressions)
        if question not in self._matches:
            verdict_lists = [self._class_verdicts(node, request.device_class_name)]
            verdict_lists += [self._selector_verdicts(node, expression) for expression in expressions]
            devices_by_verdict: dict[bool | None, list[claims.Key]] = defaultdict(list)
            for device, *verdicts in zip(self._claims.offer(node).devices, *verdict_lists, strict=True):
                devices_by_verdict[cel.every(verdicts)].append(device)
            self._matches[question] = Matches(devices_by_verdict[True], devices_by_verdict[None])
        return self._matches[question]

    def largest_fit(self, node: str, request: ExactRequest) -> int | None:
        """Returns how many devices the request could get there now. It doesn't check that the node takes pods."""
        for driver in self._claims.why_unknown_on(node):
            if self._classes.selects(request.device_class_name, request.selectors, driver) is not False:
                return None
        offer, (certain, unclear) = self._claims.offer(node), self.matching(node, request)
        fit = offer.most_for(certain, request.tolerations, request.capacity.requests)
        if fit is None:
            return None
        if unclear and offer.most_for(certain + unclear, request.tolerations, request.capacity.requests) != fit:
            return None
        if request.allocation_mode == "All" and (unclear or fit < len(certain)):
            return None if unclear else 0
        return fit and self._limit_to_free_cards(node, certain, fit)

    def _limit_to_free_cards(self, node: str, devices: list[claims.Key], fit: int) -> int | None:
        """Lowers a fit where a probe, or another allocator on the node, leaves fewer free than DRA's objects say."""
        drivers = {driver for driver, _, _ in devices}
        free_counts = [row.free for row in self._rows_on(node) if row.resource in drivers]
        if None in free_counts:
            return None
        free = sum(filter(None, free_counts))
        if free >= sum(row.free or 0 for row in self._dra_rows_on(node) if row.resource in drivers):
            return fit
        # Which devices were lost is unknown. That doesn't matter to a request that selects all of them.
        offer = self._claims.offer(node)
        selects_all = set(devices) == {device for device in offer.layout if not offer.has_room(device)}
        return min(fit, free) if selects_all else None

    def _try_class(self, node: str, class_name: str) -> list[bool | None]:
        devices = self._claims.offer(node).devices
        return [self._classes.selects(class_name, (), driver, device) for (driver, _, _), device in devices.items()]

    def _try_selector(self, node: str, expression: str) -> list[bool | None]:
        return [
            cel.selects(expression, self._classes.subject(driver, device))
            for (driver, _, _), device in self._claims.offer(node).devices.items()
        ]
