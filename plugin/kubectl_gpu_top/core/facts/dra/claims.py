"""Indexes Dynamic Resource Allocation: the GPUs that drivers publish on each node, and who has claimed them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kubectl_gpu_top.core.facts import nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.dra import api_objects, device_classes, device_nodes, node_offer, published_devices
from kubectl_gpu_top.core.facts.snapshot import Snapshot

Key = published_devices.Key


class Index:
    def __init__(self, snapshot: Snapshot) -> None:
        self.classes = device_classes.Classes(snapshot)
        self._pods, self._nodes = snapshot.pods, {node.metadata.name: node for node in snapshot.nodes}
        self._taint_rules = [rule.spec for rule in snapshot.taint_rules]
        self._taint_rules_are_unread = snapshot.gap("devicetaintrules") is not None
        self._offers: dict[str, node_offer.Offer] = {}

        # These record what the drivers publish.
        self.devices: dict[Key, api_objects.SliceDevice] = {}
        self.on_node: dict[str, list[Key]] = defaultdict(list)
        self.unknown_drivers: set[str] = set()  # We don't know these drivers, and their devices look like GPUs.
        self._unknown_drivers_on: dict[str, set[str]] = defaultdict(set)
        self._counter_sets: dict[Key, api_objects.CounterSet] = {}
        self._why_unknown: dict[str, dict[str, str]] = defaultdict(dict)
        self._add_slices(snapshot.resource_slices)

        # These record what is claimed. Pods are named by their UIDs.
        self.held_by: dict[str, list[Key]] = defaultdict(list)
        self.holders: dict[Key, list[str]] = {}  # It has every allocated device, also one that no pod uses at present.
        self.admins: set[str] = set()  # These pods are monitors, which may see devices that others hold.
        self._admin_claims: set[tuple[str, str]] = set()
        self._shares: dict[Key, list[node_offer.Share]] = defaultdict(list)
        self._holders_of_unknown_devices: set[str] = set()
        self._claims_by_name: dict[tuple[str, str], api_objects.ResourceClaim] = {}
        self._claims_by_owner: dict[tuple[str, str], list[api_objects.ResourceClaim]] = defaultdict(list)
        for claim in snapshot.claims:
            self._add_claim(claim)

        # For each node, it has the devices that its pods hold and that no ResourceSlice puts there, with those pods.
        self.unpublished_devices: dict[str, dict[Key, list[objects.Pod]]] = defaultdict(dict)
        self._find_unpublished_devices()

    def for_pod(self, pod: objects.Pod) -> list[api_objects.ResourceClaim]:
        """Returns the claims that a pod names, and those that were made for it from a template."""
        if not pod.spec.resource_claims:
            return []
        namespace = pod.metadata.namespace
        named = (self._claims_by_name.get((namespace, entry.resource_claim_name)) for entry in pod.spec.resource_claims)
        owned = self._claims_by_owner.get((namespace, pod.metadata.uid), [])
        return list({claim.metadata.name: claim for claim in (*filter(None, named), *owned)}.values())

    def offer(self, node: str) -> node_offer.Offer:
        """Returns a node's devices, with their allocations and taints."""
        if node not in self._offers:
            self._offers[node] = self._build_offer(node)
        return self._offers[node]

    def is_shared(self, key: Key) -> bool:
        """Tells whether several pods hold an allocated device, or its claim is for a share of it."""
        return len(self.holders[key]) > 1 or any(share.result.share_id for share in self._shares[key])

    def is_admin(self, namespace: str, claim: str) -> bool:
        """Tells whether a claim only gives a monitor access to devices."""
        return (namespace, claim) in self._admin_claims

    def nodes_using(self, namespace: str, claim: str) -> set[str]:
        """Returns the nodes of the pods that name a claim."""
        return {
            pod.spec.node_name
            for pod in self._pods
            if pod.spec.node_name and pod.metadata.namespace == namespace
            if any(entry.resource_claim_name == claim for entry in pod.spec.resource_claims)
        }

    def vendors_on(self, node: str) -> set[str]:
        """Returns the vendors whose DRA driver offers devices to a node."""
        drivers = {driver for driver, _, _ in self.on_node.get(node, ())} | self.why_unknown_on(node).keys()
        return {vendors.BY_DRA_DRIVER[driver] for driver in drivers}

    def why_unknown_on(self, node: str) -> dict[str, str]:
        """Returns, for each driver, why its slices tell neither how many cards the node has nor which are free."""
        return self._why_unknown.get(node, {})

    def why_uncounted(self, node: str, vendor: str) -> list[str]:
        """Returns the reasons of `why_unknown_on` for one vendor's drivers."""
        return [why for driver, why in self.why_unknown_on(node).items() if vendors.BY_DRA_DRIVER[driver] == vendor]

    def cards_on(self, node: str) -> dict[str, int]:
        """Counts a node's physical cards by vendor. A vendor is left out if its slices don't tell the count."""
        if node not in self.on_node:
            return {}
        cards_by_driver: dict[str, set[str | None]] = defaultdict(set)
        for (driver, _, _), card in self.offer(node).cards.items():
            cards_by_driver[driver].add(card)
        uncounted = {driver for driver, _, _ in self.unpublished_devices.get(node, ())}.union(self.why_unknown_on(node))
        return {
            vendors.BY_DRA_DRIVER[driver]: len(cards)
            for driver, cards in cards_by_driver.items()
            if driver not in uncounted and None not in cards
        }

    def unknown_drivers_on(self, node: str) -> set[str]:
        return self._unknown_drivers_on.get(node, set())

    def holds_unknown_device(self, pod_uid: str) -> bool:
        """Tells whether a pod holds a device of one of the `unknown_drivers`."""
        return pod_uid in self._holders_of_unknown_devices

    def _add_slices(self, slices: list[api_objects.ResourceSlice]) -> None:
        for published in filter(published_devices.has_unknown_gpu_driver, slices):
            for node in self._nodes_served_by(published.spec):
                self._unknown_drivers_on[node].add(published.spec.driver)
                self.unknown_drivers.add(published.spec.driver)
        for pool in _current_pools(slices):
            for spec in pool:
                self._add_slice(spec, slices_in_pool=len(pool))

    def _add_slice(self, spec: api_objects.SliceSpec, slices_in_pool: int) -> None:
        driver, pool = spec.driver, spec.pool.name
        self._counter_sets |= {(driver, pool, counters.name): counters for counters in spec.shared_counters}
        sharing_nodes: set[str] = set()
        for device in spec.devices or ():
            key, served = (driver, pool, device.name), device_nodes.nodes(spec, device)
            self.devices[key] = device
            if served and len(served) == 1:
                self.on_node[served[0]].append(key)
            else:
                sharing_nodes.update(self._nodes if served is None else served)
        self._mark_unknown(sharing_nodes, driver, f"the DRA pool {pool} offers the same devices to several nodes")
        wanted = spec.pool.resource_slice_count
        if slices_in_pool < wanted:
            why = f"the DRA pool {pool} has only {slices_in_pool} of its {wanted} ResourceSlices"
            self._mark_unknown(self._nodes_served_by(spec), driver, why)

    def _nodes_served_by(self, spec: api_objects.SliceSpec) -> set[str]:
        return {node for part in device_nodes.parts(spec) for node in (self._nodes if part is None else part)}

    def _mark_unknown(self, node_names: set[str], driver: str, why: str) -> None:
        for node in node_names:
            self.on_node.setdefault(node, [])
            self._why_unknown[node].setdefault(driver, why)

    def _add_claim(self, claim: api_objects.ResourceClaim) -> None:
        self._claims_by_name[claim.metadata.key] = claim
        if owner := claim.metadata.controller:  # Anyone can name a pod as the owner, so the namespace must match too.
            self._claims_by_owner[claim.metadata.namespace, owner.uid].append(claim)
        pod_uids = [consumer.uid for consumer in claim.status.reserved_for if consumer.resource == "pods"]
        if any(result.driver in self.unknown_drivers for result in claim.results):
            self._holders_of_unknown_devices.update(pod_uids)
        for result in gpu_results(claim):
            if result.admin_access:
                self._admin_claims.add(claim.metadata.key)
                self.admins.update(pod_uids)
            else:
                self._add_share(node_offer.Share(result, pod_uids, "/".join(claim.metadata.key)))

    def _add_share(self, share: node_offer.Share) -> None:
        key = (share.result.driver, share.result.pool, share.result.device)
        self._shares[key].append(share)
        holders = self.holders.setdefault(key, [])
        for uid in share.pods:
            if uid not in holders:
                holders.append(uid)
                self.held_by[uid].append(key)

    def _find_unpublished_devices(self) -> None:
        if not self.held_by:
            return
        for pod in self._pods:
            for key in self.held_by.get(pod.metadata.uid, ()):
                if (node := pod.spec.node_name) and pod.active and self._is_unpublished(key, pod, node):
                    self.unpublished_devices[node].setdefault(key, []).append(pod)
        for node, devices in self.unpublished_devices.items():
            for driver, count in Counter(driver for driver, _, _ in devices).items():
                if self._may_overlap_published_cards(node, driver, count):
                    self._mark_unknown({node}, driver, "a pod holds a device that its DRA driver no longer publishes")

    def _is_unpublished(self, key: Key, pod: objects.Pod, node: str) -> bool:
        if key in self.on_node.get(node, ()):
            return False
        # Where the driver has left the node, a pod that asked by an extended resource is shown under that instead.
        vendor = vendors.BY_DRA_DRIVER[key[0]]
        return vendor in self.vendors_on(node) or vendor not in map(resources.vendor, resources.gpu_request(pod))

    def _may_overlap_published_cards(self, node: str, driver: str, unpublished: int) -> bool:
        """Tells whether an unpublished device may be a slice of a published card, or that card under another name.

        It can't be if the node's labels count enough cards for both.
        """
        published = {key: self.devices[key] for key in self.on_node.get(node, ()) if key[0] == driver}
        if not published or node not in self._nodes:
            return False
        if any(map(published_devices.is_slice, published.values())):
            return True
        vendor, host = vendors.BY_DRA_DRIVER[driver], self._nodes[node]
        resource = vendors.ALL[vendor].resource
        labelled_cards = nodes.cloud_cards(host).get(vendor) or units.labelled_devices(host, resource)
        return len(set(published_devices.cards(published).values())) + unpublished > (labelled_cards or 0)

    def _build_offer(self, node: str) -> node_offer.Offer:
        devices = {key: self.devices[key] for key in self.on_node.get(node, ())}
        shares = {key: self._shares[key] for key in devices if key in self._shares}
        rule_taints = {key: list(self._rule_taints(key)) for key in devices}
        why_unknown = self.why_unknown_on(node)
        if self._taint_rules_are_unread:
            why_unknown = {driver: "the DeviceTaintRules were not read" for driver, _, _ in devices} | why_unknown
        return node_offer.Offer(devices, shares, self._counter_sets, rule_taints, why_unknown)

    def _rule_taints(self, key: Key) -> Iterator[node_offer.RuleTaint]:
        """Yields each taint that a DeviceTaintRule may put on a device."""
        for rule in self._taint_rules:
            selector = rule.device_selector
            if selector is None:
                continue
            wanted = (selector.driver, selector.pool, selector.device)
            if all(name in (None, actual) for name, actual in zip(wanted, key, strict=True)):
                verdict = self.classes.selects(
                    selector.device_class_name, selector.selectors, key[0], self.devices[key]
                )
                if verdict is not False:
                    yield node_offer.RuleTaint(rule.taint, is_certain=bool(verdict))


def gpu_results(claim: api_objects.ResourceClaim) -> list[api_objects.AllocatedDevice]:
    """Returns the GPUs among the devices that were allocated to a claim."""
    return [result for result in claim.results if result.driver in vendors.BY_DRA_DRIVER]


def _current_pools(slices: list[api_objects.ResourceSlice]) -> Iterator[list[api_objects.SliceSpec]]:
    """Yields the newest slices of each pool of GPUs. While a driver republishes a pool, two generations exist."""
    pools = defaultdict(list)
    for published in slices:
        if published.spec.driver in vendors.BY_DRA_DRIVER:
            pools[published.spec.driver, published.spec.pool.name].append(published.spec)
    for specs in pools.values():
        newest = max(spec.pool.generation for spec in specs)
        yield [spec for spec in specs if spec.pool.generation == newest]
