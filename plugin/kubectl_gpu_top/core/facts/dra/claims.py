"""Dynamic Resource Allocation, indexed: the GPUs that drivers publish, and who has claimed them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kubectl_gpu_top.core.facts import nodes, objects, resources, units, vendors
from kubectl_gpu_top.core.facts.dra import api_objects, device_classes, device_nodes, node_offer, published_devices
from kubectl_gpu_top.core.facts.snapshot import Snapshot

Key = published_devices.Key


class Index:
    def __init__(self, snapshot: Snapshot) -> None:
        self.classes = device_classes.Classes(snapshot)
        self.devices: dict[Key, api_objects.SliceDevice] = {}
        self.on_node: dict[str, list[Key]] = defaultdict(list)
        # By node: the devices that its pods hold and that no ResourceSlice puts on it, with those pods.
        self.unpublished_devices: dict[str, dict[Key, list[objects.Pod]]] = defaultdict(dict)
        self.held_by: dict[str, list[Key]] = defaultdict(list)  # by pod UID
        self.holders: dict[Key, list[str]] = {}  # every allocated device, also one that no pod uses at present
        self.admins: set[str] = set()  # monitors, which may see devices that others hold
        self._offers: dict[str, node_offer.Offer] = {}
        self._shares: dict[Key, list[node_offer.Share]] = defaultdict(list)
        self._admin_claims: set[tuple[str, str]] = set()
        self._pods = snapshot.pods
        self._rules = [each.spec for each in snapshot.taint_rules]
        self._rules_are_unknown = snapshot.gap("devicetaintrules") is not None
        self._counter_sets: dict[Key, api_objects.CounterSet] = {}
        self._nodes = {node.metadata.name: node for node in snapshot.nodes}
        self._doubts: dict[str, dict[str, str]] = defaultdict(dict)
        self._strange_on: dict[str, set[str]] = defaultdict(set)
        self._strange_holders: set[str] = set()
        for each in filter(published_devices.has_unknown_gpu_driver, snapshot.resource_slices):
            for node in self._reached(each.spec):
                self._strange_on[node].add(each.spec.driver)
        self.unknown_drivers: set[str] = set().union(*self._strange_on.values())
        for pool in _current(snapshot.resource_slices):
            for spec in pool:
                self._publish(spec, len(pool))
        self._by_name = {claim.metadata.key: claim for claim in snapshot.claims}
        self._by_owner: dict[tuple[str, str], list[api_objects.ResourceClaim]] = defaultdict(list)
        for claim in snapshot.claims:
            self._add(claim)
            if owner := claim.metadata.controller:  # Anyone can name a pod, so only its own namespace counts.
                self._by_owner[claim.metadata.namespace, owner.uid].append(claim)
        self._find_strays()

    def _reached(self, spec: api_objects.SliceSpec) -> set[str]:
        return {node for part in device_nodes.parts(spec) for node in (self._nodes if part is None else part)}

    def _publish(self, spec: api_objects.SliceSpec, present: int) -> None:
        pool = spec.driver, spec.pool.name
        self._counter_sets |= {(*pool, each.name): each for each in spec.shared_counters}
        unsure: set[str] = set()
        for device in spec.devices or ():
            self.devices[(*pool, device.name)] = device
            reach = device_nodes.nodes(spec, device)
            if reach and len(reach) == 1:
                self.on_node[reach[0]].append((*pool, device.name))
            else:
                unsure.update(self._nodes if reach is None else reach)
        self._doubt(unsure, spec.driver, f"the DRA pool {spec.pool.name} offers the same devices to several nodes")
        if present < (wanted := spec.pool.resource_slice_count):
            why = f"the DRA pool {spec.pool.name} has only {present} of its {wanted} ResourceSlices"
            self._doubt(self._reached(spec), spec.driver, why)

    def _doubt(self, names: set[str], driver: str, why: str) -> None:
        for node in names:
            self.on_node.setdefault(node, [])
            self._doubts[node].setdefault(driver, why)

    def _find_strays(self) -> None:
        for pod in self._pods:
            node = pod.spec.node_name
            for key in self.held_by.get(pod.metadata.uid, ()):
                if not node or not pod.active or key in self.on_node.get(node, ()):
                    continue
                # Where the driver has left the node, a pod that asked by an extended resource is shown under that.
                if vendors.BY_DRA_DRIVER[key[0]] not in {
                    *map(resources.vendor, resources.gpu_request(pod))
                } - self.vendors_on(node):
                    self.unpublished_devices[node].setdefault(key, []).append(pod)
        for node, held in self.unpublished_devices.items():
            for driver, count in Counter(key[0] for key in held).items():
                if self._may_overlap(node, driver, count):
                    self._doubt({node}, driver, "a pod holds a device that its DRA driver no longer publishes")

    def _may_overlap(self, node: str, driver: str, strays: int) -> bool:
        """Whether a stray may be the twin or a slice of a published card. Only a count with room for both says no."""
        own = {key: self.devices[key] for key in self.on_node.get(node, ()) if key[0] == driver}
        if not own or node not in self._nodes:
            return False
        vendor, labelled = vendors.BY_DRA_DRIVER[driver], self._nodes[node]
        cards = nodes.cloud_cards(labelled).get(vendor) or units.labelled_devices(
            labelled, vendors.ALL[vendor].resource
        )
        needed = len(set(published_devices.cards(own).values())) + strays
        return any(map(published_devices.is_slice, own.values())) or needed > (cards or 0)

    def _add(self, claim: api_objects.ResourceClaim) -> None:
        pods = [each.uid for each in claim.status.reserved_for if each.resource == "pods"]
        if any(each.driver in self.unknown_drivers for each in claim.results):
            self._strange_holders.update(pods)
        for result in gpu_results(claim):
            key = (result.driver, result.pool, result.device)
            if result.admin_access:
                self._admin_claims.add(claim.metadata.key)
                self.admins.update(pods)
                continue
            self._shares[key].append(node_offer.Share(result, pods, "/".join(claim.metadata.key)))
            holders = self.holders.setdefault(key, [])
            for uid in (uid for uid in pods if uid not in holders):
                holders.append(uid)
                self.held_by[uid].append(key)

    def for_pod(self, pod: objects.Pod) -> list[api_objects.ResourceClaim]:
        """The claims that it names, and those that were made for it from a template, which it owns."""
        if not pod.spec.resource_claims:
            return []
        namespace = pod.metadata.namespace
        named = (self._by_name.get((namespace, entry.resource_claim_name)) for entry in pod.spec.resource_claims)
        owned = self._by_owner.get((namespace, pod.metadata.uid), [])
        return list({claim.metadata.name: claim for claim in (*filter(None, named), *owned)}.values())

    def offer(self, node: str) -> node_offer.Offer:
        if node not in self._offers:
            self._offers[node] = self._offer(node)
        return self._offers[node]

    def _offer(self, node: str) -> node_offer.Offer:
        devices = {key: self.devices[key] for key in self.on_node.get(node, ())}
        shares = {key: self._shares[key] for key in devices if key in self._shares}
        rules = {key: list(self._rules_on(key)) for key in devices}
        unread = {key[0]: "the DeviceTaintRules were not read" for key in devices if self._rules_are_unknown}
        return node_offer.Offer(devices, shares, self._counter_sets, rules, unread | self.why_unknown_on(node))

    def _rules_on(self, key: Key) -> Iterator[tuple[api_objects.Taint, bool]]:
        """Each taint that a rule may put on a device, and whether it certainly does."""
        for rule in self._rules:
            by = rule.device_selector
            if by and all(each in (None, own) for each, own in zip((by.driver, by.pool, by.device), key, strict=True)):
                verdict = self.classes.selects(by.device_class_name, by.selectors, key[0], self.devices[key])
                if verdict is not False:
                    yield rule.taint, bool(verdict)

    def is_shared(self, key: Key) -> bool:
        """Of an allocated device: several pods have it, or its claim is for a share of it."""
        return len(self.holders[key]) > 1 or any(each.result.share_id for each in self._shares[key])

    def is_admin(self, namespace: str, claim: str) -> bool:
        return (namespace, claim) in self._admin_claims

    def nodes_using(self, namespace: str, claim: str) -> set[str]:
        """Those of the pods that name a claim."""
        return {
            pod.spec.node_name
            for pod in self._pods
            if pod.spec.node_name and pod.metadata.namespace == namespace
            if any(each.resource_claim_name == claim for each in pod.spec.resource_claims)
        }

    def vendors_on(self, node: str) -> set[str]:
        drivers = {key[0] for key in self.on_node.get(node, ())} | self.why_unknown_on(node).keys()
        return {vendors.BY_DRA_DRIVER[each] for each in drivers}

    def why_unknown_on(self, node: str) -> dict[str, str]:
        """By driver, why what it publishes tells neither how many cards the node has nor which are free."""
        return self._doubts.get(node, {})

    def why_uncounted(self, node: str, vendor: str) -> list[str]:
        return [why for driver, why in self.why_unknown_on(node).items() if vendors.BY_DRA_DRIVER[driver] == vendor]

    def cards_on(self, node: str) -> dict[str, int]:
        """Physical cards by vendor. A vendor is left out if one of its devices doesn't say which card it is on."""
        return self._count_cards(node, self.on_node.get(node, []))

    def held_cards_on(self, node: str) -> dict[str, int]:
        """Those of `cards_on` with any allocation."""
        return self._count_cards(node, [key for key in self.on_node.get(node, ()) if key in self.holders])

    def unknown_drivers_on(self, node: str) -> set[str]:
        """Drivers that we don't know, and whose devices look like GPUs."""
        return self._strange_on.get(node, set())

    def holds_unknown_device(self, pod_uid: str) -> bool:
        return pod_uid in self._strange_holders

    def _count_cards(self, node: str, keys: list[Key]) -> dict[str, int]:
        cards = self.offer(node).cards if node in self.on_node else {}
        unknown = {key[0] for key, card in cards.items() if card is None}
        unknown |= {key[0] for key in self.unpublished_devices.get(node, ())} | self.why_unknown_on(node).keys()
        counts = Counter(driver for driver, _ in {(key[0], cards[key]) for key in keys})
        return {vendors.BY_DRA_DRIVER[key[0]]: counts[key[0]] for key in cards if key[0] not in unknown}


def gpu_results(claim: api_objects.ResourceClaim) -> list[api_objects.AllocatedDevice]:
    return [each for each in claim.results if each.driver in vendors.BY_DRA_DRIVER]


def _current(slices: list[api_objects.ResourceSlice]) -> Iterator[list[api_objects.SliceSpec]]:
    """Each pool's newest slices. While a driver republishes a pool, those of two generations exist."""
    pools = defaultdict(list)
    for spec in (each.spec for each in slices if each.spec.driver in vendors.BY_DRA_DRIVER):
        pools[spec.driver, spec.pool.name].append(spec)
    for specs in pools.values():
        newest = max(spec.pool.generation for spec in specs)
        yield [spec for spec in specs if spec.pool.generation == newest]
