"""DRA's features, read from a dump. Every answer must be the same from the saved snapshot, and once it is redacted."""

import itertools
import json

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpu_top.core.answers import audit, capacity, demand, selection
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster, snapshot
from kubectl_gpu_top.core.facts.dra import api_objects, cel, shared_counters
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from kubectl_gpu_top.files import snapshots
from tests.core import build
from tests.fuzz.seeded import seeded
from tests.sim import dra
from tests.sim.dra import DRIVER, MIG, card, holding, published, request, waiting

SYSTEM = [dra.pod("acme-dns", dra.NODE, namespace="acme-system"), dra.pod("acme-web", dra.NODE)]
COUNTERS, PLACEMENTS = dra.partitionable(0)
TWO = published([card(0), card(1)])


class Answers:
    def __init__(self, facts):
        self.cluster = cluster.Cluster(facts)
        self.rows = capacity.rows(self.cluster)
        view = join.view(self.cluster)
        self.gpus, self.cards = view.gpus, sorted((node.card_count for node in view.by_node.values()), key=str)
        self.node_warnings = [each for node in view.nodes for each in node.warnings]
        self.findings = [each for each in audit.run(self.cluster).findings if each.code != "node-not-probed"]
        pending, self.warnings = demand.pending(self.cluster, self.rows, selection.Selection())
        self.counts = sorted(((row.unit, row.capacity, row.reserved, row.free) for row in self.rows), key=str)
        self.fits = sorted(((each.pods, each.requested, each.largest_fit) for each in pending), key=str)
        self.states = sorted(gpu.state for gpu in self.gpus)
        self.fractions = sorted(round(each.card_fraction or 0, 3) for gpu in self.gpus for each in gpu.grants)

    def nameless(self):
        found = sorted((each.code, each.severity) for each in self.findings)
        warnings = len(self.warnings), len(self.node_warnings), len(self.cluster.snapshot.notices)
        return self.counts, self.cards, self.fits, self.states, self.fractions, found, warnings


@pytest.fixture
def ask(tmp_path):
    def run(*items, report=None):
        items = [dra.node(), *SYSTEM, *items]
        (tmp_path / "dump.json").write_text(json.dumps(items))
        (tmp_path / "dump.yaml").write_text(yaml.safe_dump(items))
        facts, from_yaml = (snapshots.load(str(tmp_path / name)) for name in ("dump.json", "dump.yaml"))
        assert (facts.unreadable, facts.gaps) == ([], [])
        assert Answers(from_yaml).nameless() == Answers(facts).nameless()
        if report:
            facts.source, facts.probes = "probes", {dra.NODE: snapshot.Probe(report)}
        redacted = msgspec.json.encode(redaction.redact(facts, pseudonyms.Pseudonyms(b"key")))
        assert b"acme" not in redacted
        for saved in (msgspec.json.encode(facts), redacted):
            assert Answers(msgspec.json.decode(saved, type=snapshot.Snapshot)).nameless() == Answers(facts).nameless()
        return Answers(facts)

    return run


def probed(*numbers, **fields):
    return build.report([build.card(dra.uuid(n), n, pci_address=dra.address(n)) for n in numbers], **fields)


def nested(device):
    return {"name": device["name"], "basic": {key: each for key, each in device.items() if key != "name"}}


def profile(name):
    return request(MIG, selectors=dra.selectors(f"{dra.attribute('profile')} == '{name}'"))


def test_an_untouched_partitionable_card_counts_once_yet_seven_slices_fit(ask):
    found = ask(published(PLACEMENTS, [COUNTERS]), *waiting("a", request(MIG, count=3)))
    assert (found.counts, found.states, found.fits) == ([("gpu", 1, 0, 1)], ["free"], [(1, 3, 7)])
    assert found.cluster.claims.cards_on(dra.NODE) == {"nvidia": 1}


@pytest.mark.parametrize("shape", [lambda each: each, nested])
@pytest.mark.parametrize(
    ("asked", "fit"), [(request(), 0), (request(MIG), 3), (profile("2g.10gb"), 1), (profile("7g.40gb"), 0)]
)
def test_a_held_slice_leaves_only_what_its_counters_allow(ask, shape, asked, fit):
    slices = [published(list(map(shape, PLACEMENTS))), published(None, [COUNTERS], name="counters")]
    found = ask(*slices, *holding("a", "gpu-0-3g-0"), *waiting("b", asked))
    assert (found.counts, found.fits) == ([("slice", 1, 1, 0), ("slice", 3, 0, 3)], [(1, 1, fit)])


def test_without_their_counter_set_devices_are_not_called_free(ask):
    found = ask(published(PLACEMENTS), *waiting("a", request(MIG)))
    assert (found.counts, found.states, found.fits) == ([("gpu", 1, 0, None)], ["unknown"], [(1, 1, None)])


@seeded
@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.integers(0, 3)), max_size=8), st.integers(0, 4))
def test_no_larger_set_of_devices_fits_than_the_one_found(devices, size):
    needs = {place: {(name,): amount for name, amount in each.items()} for place, each in enumerate(devices)}
    room = {(name,): size for name in "abcd"}

    def fit(chosen):
        return min(shared_counters.after(room, map(needs.get, chosen)).values()) >= 0

    chosen, certain = shared_counters.most_at_once(needs, room)
    assert certain
    assert fit(chosen)
    assert not any(map(fit, itertools.combinations(needs, len(chosen) + 1)))


@pytest.mark.parametrize("report", [None, probed(0)])
@pytest.mark.parametrize(
    ("capacities", "taken", "fractions", "asked", "fit"),
    [
        ({"memory": ("40Gi", "40Gi")}, [{"memory": "10Gi"}, {"memory": "20Gi"}], [0.25, 0.5], {"memory": "10Gi"}, 1),
        ({"memory": ("40Gi", "40Gi")}, [{"memory": "10Gi"}], [0.25], {"memory": "31Gi"}, 0),
        ({"memory": ("40Gi", "40Gi")}, [{"memory": "10Gi"}], [0.25], {}, 0),
        ({"memory": ("40Gi", "0"), "acme": ("4", "1")}, [{"memory": "0", "acme": "1"}], [0.25], {}, 1),
        ({"memory": ("40Gi", "0"), "acme": ("2", "1")}, [{"acme": "1"}] * 2, [0.5, 0.5], {}, 0),
        ({"memory": ("40Gi", "0")}, [{"memory": "0"}] * 2, [0.5, 0.5], {}, 1),
    ],
)
def test_a_share_is_its_part_of_the_card_and_the_rest_can_be_had(ask, report, capacities, taken, fractions, asked, fit):
    holders = [each for place, part in enumerate(taken) for each in holding(f"h{place}", "gpu-0", part)]
    wants = waiting("a", request(capacity={"requests": asked}))
    found = ask(published([dra.shared_card(0, **capacities)]), *holders, *wants, report=report)
    assert (found.counts, found.fractions, found.fits) == ([("gpu", 1, 1, 0)], fractions, [(1, 1, fit)])


@pytest.mark.parametrize("policy", [{"validValues": ["4", "8"]}, {"validRange": {"min": "2", "step": "4"}}])
def test_a_share_is_rounded_up_as_its_policy_says(ask, policy):
    device = card(0, allowMultipleAllocations=True, capacity={"memory": {"value": "10", "requestPolicy": policy}})
    wants = [each for size in "25" for each in waiting(size, request(capacity={"requests": {"memory": size}}))]
    assert ask(published([device]), *holding("h", "gpu-0", {"memory": "5"}), *wants).fits == [(1, 1, 0), (1, 1, 1)]


@pytest.mark.parametrize("resource", [build.GPU, "acme.com/card", "deviceclass.resource.kubernetes.io/acme-class"])
def test_a_class_serves_an_extended_resource(ask, resource):
    named = {} if "deviceclass" in resource else {"extendedResourceName": resource}
    holder = dra.pod("h", dra.NODE, limits={resource: "1"})
    holder["status"]["extendedResourceClaimStatus"] = {"resourceClaimName": "h"}
    pods = holder, dra.pod("a", limits={resource: "2"}), dra.pod("nic", limits={"acme.com/nic": "1"})
    found = ask(TWO, dra.device_class("acme-class", **named), holding("h", "gpu-0")[1], *pods)
    assert (found.counts, found.fits, found.fractions) == ([("gpu", 2, 1, 1)], [(1, 2, 1)], [1])


@pytest.mark.parametrize("by_claim", [True, False])
@pytest.mark.parametrize(("cpu", "held", "fit"), [("8", 1, 1), ("9", 1, None), ("9", 2, 0)])
def test_devices_are_not_blamed_for_a_lack_of_cpu(ask, by_claim, cpu, held, fit):
    waiter = dra.pod("a", claim="a" if by_claim else None, limits={"cpu": cpu} | ({} if by_claim else {build.GPU: "1"}))
    asked = (
        [dra.claim("a", request())] if by_claim else [dra.device_class("acme-class", extendedResourceName=build.GPU)]
    )
    found = ask(TWO, waiter, *asked, *(each for n in range(held) for each in holding(f"h{n}", f"gpu-{n}")))
    assert found.fits == [(1, 1, fit)]
    assert ["lack CPU" in each for each in found.warnings] == [True] * (fit is None)


def test_without_the_classes_it_is_unknown_whether_dra_serves_a_plain_request(ask):
    assert ask(TWO, dra.pod("a", limits={build.GPU: "1"})).fits == [(1, 1, None)]


@pytest.mark.parametrize("report", [None, probed(0, 1)])
@pytest.mark.parametrize(
    ("selector", "effect", "free"),
    [
        ({"device": "gpu-1"}, "NoSchedule", 1),
        ({"driver": DRIVER, "pool": dra.NODE}, "NoExecute", 0),
        ({"pool": "acme-other"}, "NoSchedule", 2),
        ({}, "NoSchedule", 0),
        (None, "NoSchedule", 2),
        ({}, "None", 2),
        ({"selectors": dra.selectors("device.attributes['acme.com'].row == 'acme-1'")}, "NoSchedule", 1),
        ({"selectors": dra.selectors("acme()")}, "NoSchedule", None),
    ],
)
def test_a_rule_taints_the_devices_that_it_selects(ask, report, selector, effect, free):
    found = ask(TWO, dra.taint_rule(selector, effect), report=report)
    assert (found.counts, found.states.count("free"), found.findings) == ([("gpu", 2, 0, free)], free or 0, [])


def test_a_claim_that_tolerates_a_taint_can_have_the_device(ask):
    tolerant = request(tolerations=[{"key": "acme.com/service", "value": "acme"}])
    assert ask(TWO, dra.taint_rule({}), *waiting("a", request()), *waiting("b", tolerant)).fits == [
        (1, 1, 0),
        (1, 1, 2),
    ]


@pytest.mark.parametrize("report", [None, probed(0, 1)])
@pytest.mark.parametrize(
    ("key", "value", "effect", "code", "free"),
    [
        (f"{DRIVER}/xid", "79", "NoSchedule", "xid", 1),
        (f"{DRIVER}/xid", "31", "NoSchedule", "xid", 1),
        (f"{DRIVER}/gpu-lost", "", "NoExecute", "gpu-lost", 1),
        ("acme.com/unhealthy", "", "NoSchedule", "count-mismatch", 1),
        (f"{DRIVER}/unmonitored", "", "None", None, 2),
    ],
)
def test_a_card_that_its_driver_calls_unhealthy_is_faulty_everywhere(ask, report, key, value, effect, code, free):
    taints = [{"key": key, "value": value, "effect": effect}]
    found = ask(published([card(0), card(1, taints=taints), dra.twin(1)]), report=report)
    assert found.counts == [("gpu", 2, 0, free)]
    assert [(each.code, each.uuid) for each in found.findings if each.severity != "info"] == [(code, dra.uuid(1))][
        : 2 - free
    ]
    assert [gpu.uuid for gpu in found.gpus if gpu.serious_faults] == [dra.uuid(1)][: 2 - free]
    assert (found.rows[0].faulty or 0) == 2 - free


@pytest.mark.parametrize("held", ["gpu-0", "gpu-vfio-0"])
def test_a_card_and_its_passthrough_twin_are_one(ask, held):
    devices = published([card(0), card(1), dra.twin(0), dra.twin(1)])
    found = ask(devices, *holding("h", held), *waiting("a", request("vfio.gpu.nvidia.com")))
    assert (found.states, found.fits) == (["allocated", "free"], [(1, 1, 1)])
    assert found.cluster.claims.cards_on(dra.NODE) == {"nvidia": 2}


def test_a_card_that_the_driver_has_withdrawn_is_not_free(ask):
    assert ask(published([card(0)]), report=probed(0, 1)).states == ["free", "unavailable"]


def test_a_pod_with_alternatives_waits_once_for_the_first_that_fits(ask):
    assert ask(TWO, *waiting("a", request(MIG, count=3), request(count=2))).fits == [(1, 2, 2)]


@pytest.mark.parametrize(("held", "fit"), [([], 2), (holding("h", "gpu-0"), 0)])
def test_a_claim_for_all_fits_only_where_all_are_free(ask, held, fit):
    assert ask(TWO, *held, *waiting("a", request(allocationMode="All"))).fits == [(1, 2, fit)]


def test_a_claim_from_a_template_belongs_to_its_owner_and_a_shared_one_counts_once(ask):
    owner, made = dra.pod("a"), dra.claim("a-gpu-x", request())
    owner["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": "acme"}]
    made["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": "a", "uid": "uid-a", "controller": True}]
    assert ask(TWO, owner, made, *waiting("b", request()), dra.pod("c", claim="b")).fits == [(3, 2, 2)]


@pytest.mark.parametrize(
    ("expression", "fits", "warns"),
    [
        (f"device.driver == '{DRIVER}' && device.attributes['acme.com'].row == 'acme-1'", [(1, 1, 1)], False),
        (f"{dra.attribute('productName')}.contains('A100')", [(1, 1, 2)], False),
        ("device.driver == 'nic.acme.com' && acme()", [], False),
        (f"device.driver == '{DRIVER}' && [1].exists(acme, acme > 0)", [(1, 1, None)], True),
        (None, [], True),
    ],
)
def test_a_sites_class_means_the_devices_that_it_selects(ask, expression, fits, warns):
    classes = [dra.device_class("acme-class", expression=expression)] if expression else []
    found = ask(TWO, *classes, *waiting("a", request("acme-class")))
    assert found.fits == fits
    assert ["acme/a" in each and "acme-class" in each for each in found.warnings] == [True] * warns


def test_only_so_many_selectors_of_one_namespace_are_tried(ask):
    many = [each for n in range(102) for each in waiting(f"a{n:03}", request(selectors=dra.selectors(f"{n} >= 0")))]
    assert ask(TWO, *many).fits == [(1, 1, 2)] * 100 + [(2, 2, None)]


@pytest.mark.parametrize(
    ("sliced", "counts"), [(False, [("gpu", 1, 0, 1)]), (True, [("slice", 1, 1, 0), ("slice", 3, 0, 3)])]
)
def test_a_probe_agrees_with_the_counters(ask, sliced, counts):
    report = probed(0)
    if sliced:
        report = build.report(
            [build.card(dra.uuid(0), partitioned=True), build.mig(build.X, dra.uuid(0), profile="3g.20gb")]
        )
    found = ask(published(PLACEMENTS, [COUNTERS]), *holding("h", "gpu-0-3g-0")[: 2 * sliced], report=report)
    assert (found.counts, found.fractions) == (counts, [0.429] * sliced)


def test_one_tenants_odd_claim_leaves_the_others_figure_alone(ask):
    odd = waiting("odd", request(count=2**63 - 1, selectors=dra.selectors("(" * 5000)))
    paired = waiting("paired", request(count=2), constraints=[{"matchAttribute": "acme.com/row"}])
    found = ask(TWO, *odd, *paired, *waiting("a", request()))
    assert (found.fits, len(found.warnings)) == ([(1, 1, 2), (1, 2, None), (1, 2**63 - 1, None)], 2)


@pytest.mark.parametrize(
    ("driver", "attributes", "strange"),
    [
        ("vgpu.acme.com", {}, True),
        ("acme.com", {"uuid": dra.uuid(0)}, True),
        ("nic.acme.com", {"type": "vf"}, False),
        ("compute-domain.nvidia.com", {"type": "channel"}, False),
    ],
)
def test_an_unknown_driver_is_kept_if_it_seems_to_offer_gpus(ask, driver, attributes, strange):
    other = published([dra.device("d", attributes)], driver=driver)
    index = ask(TWO, other, *holding("h", "d", driver=driver)).cluster.claims
    assert (index.unknown_drivers_on(dra.NODE), index.holds_unknown_device("uid-h")) == (
        {driver} if strange else set(),
        strange,
    )


MEMORY = f"device.capacity['{DRIVER}'].memory"


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        (f'!({dra.attribute("type")} != "gpu") // && false\n && true', True),
        (f"{dra.attribute('productName')}.lowerAscii().matches('^.*a100.*$')", True),
        (f"{dra.attribute('productName')}.matches('(a*)*b')", None),
        (f"{dra.attribute('productName')} in ['a && b', 'T4']", False),
        (f"{MEMORY}.compareTo(quantity('40Gi')) >= 0 && {MEMORY}.isLessThan(quantity('41Gi'))", True),
        (f"{dra.attribute('cuda')}.isGreaterThan(semver('8.9.0')) && {dra.attribute('index')} < 3", True),
        (f"has({dra.attribute('profile')}) || 'x' in device.attributes['other.example']", False),
        (f"{dra.attribute('profile')} == '1g.5gb'", None),
        (f"{dra.attribute('profile')} == '1g.5gb' || true", True),
        ("true ? true : false", None),
        ("device.__class__ == 1", None),
        ("", None),
    ],
)
def test_a_selector_is_true_false_or_unknown(expression, verdict):
    device = card(0, capacity={"memory": {"value": "40Gi"}})
    device["attributes"] |= {"cuda": {"version": "10.0.0"}, "index": {"int": 2}}
    assert cel.selects(expression, cel.subject(DRIVER, msgspec.convert(device, api_objects.SliceDevice))) is verdict


OTHER = "acme-other"
BY_NAME = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [dra.NODE]}]}]}


def labelled(name=dra.NODE, **labels):
    node = dra.node(name)
    node["metadata"]["labels"] = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.count": "2"} | labels
    return node


def by_label(operator, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": "acme", "operator": operator, "values": [*values]}]}]}


def bound(binding, per_device=False, shape=lambda each: each):
    found = published([shape(card(n, **(binding if per_device else {}))) for n in (0, 1)])
    found["spec"] |= {"nodeName": None} | ({"perDeviceNodeSelection": True} if per_device else binding)
    return found


@pytest.mark.parametrize("report", [None, probed(0, 1)])
@pytest.mark.parametrize(
    ("node", "devices", "free"),
    [(labelled(), [card(0)], 1), (dra.node(), [card(0)], None), (labelled(), [card(0), dra.twin(1)], None)],
)
def test_the_holder_of_a_device_that_is_no_longer_published_is_shown(ask, report, node, devices, free):
    found = ask(node, published(devices), *holding("h", "gpu-1"), report=report)
    assert [(gpu.kind, each.holder) for gpu in found.gpus for each in gpu.grants] == [("unresolved", "acme/h")]
    assert sum(row.reserved for row in found.rows) == 1
    assert {row.free for row in found.rows if row.capacity} == {free}
    assert found.cards == [2 if free or report else None]


def test_a_holder_is_shown_though_its_driver_has_left_the_node(ask):
    found = ask(labelled(), dra.node(OTHER), published([card(0)], node=OTHER), *holding("h", "gpu-1"))
    assert [(gpu.node, each.holder) for gpu in found.gpus for each in gpu.grants] == [(dra.NODE, "acme/h")]


@pytest.mark.parametrize("report", [None, probed(0, 1)])
@pytest.mark.parametrize("devices", [[card(0)], None])
def test_an_incomplete_pool_leaves_the_count_and_what_is_free_unknown(ask, report, devices):
    part, outdated = published(devices), published([card(1)], name="old")
    part["spec"]["pool"] |= {"resourceSliceCount": 2, "generation": 2}
    found = ask(labelled(), part, outdated, *waiting("a", request()), report=report)
    assert ([row.free for row in found.rows], set(found.states), found.fits) == ([None], {"unknown"}, [(1, 1, None)])
    assert found.cards == [2 if report else None]
    assert ["only 1 of its 2 ResourceSlices" in each for each in found.node_warnings] == [True]


def test_a_pool_that_does_not_count_its_slices_is_taken_as_complete(ask):
    part = published([card(0)])
    del part["spec"]["pool"]["resourceSliceCount"]
    assert ask(part).counts == [("gpu", 1, 0, 1)]


@pytest.mark.parametrize("report", [None, probed(0, 1)])
@pytest.mark.parametrize(
    ("devices", "others"),
    [
        (bound({"nodeSelector": BY_NAME}), [dra.node(OTHER)]),
        (bound({"nodeSelector": by_label("Gt", "6")}), [dra.node(OTHER)]),
        (bound({"nodeSelector": by_label("Exists")}, per_device=True, shape=nested), [dra.node(OTHER)]),
        (bound({"nodeName": dra.NODE}, per_device=True), [dra.node(OTHER)]),
        (bound({"allNodes": True}), []),
    ],
)
def test_devices_that_only_one_node_can_have_are_that_nodes(ask, report, devices, others):
    found = ask(labelled(acme="7"), *others, devices, *holding("h", "gpu-0"), report=report)
    assert (found.counts, found.states) == ([("gpu", 2, 1, 1)], ["allocated", "free"])
    assert {each.code for each in found.findings} <= {"idle-grant"}
    assert (found.node_warnings, found.cluster.snapshot.notices) == ([], [])


@pytest.mark.parametrize("report", [None, probed(0, 1)])
@pytest.mark.parametrize("per_device", [False, True])
@pytest.mark.parametrize("binding", [{"allNodes": True}, {"nodeSelector": by_label("DoesNotExist")}])
def test_devices_that_several_nodes_can_have_are_counted_on_none(ask, report, per_device, binding):
    pods = *holding("h", "gpu-0"), *waiting("a", request())
    found = ask(labelled(), labelled(OTHER), bound(binding, per_device), *pods, report=report)
    assert (found.counts, found.fits) == ([("gpu", 0, 0, None), ("gpu", 0, 1, None)], [(1, 1, None)])
    assert (found.states.count("allocated"), "free" in found.states) == (1, False)
    assert {each.code for each in found.findings} <= {"idle-grant"}
    assert ["to several nodes" in each for each in found.node_warnings] == [True, True]


@pytest.mark.parametrize("selector", [by_label("In", "none"), by_label("Gt"), {"nodeSelectorTerms": [{}]}])
def test_devices_that_no_node_can_have_are_warned_of(ask, selector):
    found = ask(labelled(acme="7"), bound({"nodeSelector": selector}))
    assert "free" not in found.states
    assert ["of no one node" in each.reason for each in found.cluster.snapshot.notices] == [True]


@pytest.mark.parametrize("report", [None, probed(0, 1)])
def test_a_card_that_is_kept_for_a_claim_with_no_pod_says_so(ask, report):
    kept = ask(TWO, holding("h", "gpu-0")[1], report=report).gpus[0]
    assert (kept.state, kept.notes) == ("unavailable", ["kept for the ResourceClaim acme/h, which no running pod uses"])
