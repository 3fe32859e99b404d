"""One odd object costs only itself, whether it is listed or in a dump. So does a right that older roles lack."""

import copy
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpu_top.core.answers import audit, capacity, demand, selection
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster, objects, snapshot
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.kube import api as kube_api
from kubectl_gpu_top.kube import kubeconfig, paging
from tests.connection import server
from tests.core import build
from tests.fuzz.seeded import seeded
from tests.sim import dra

GROUP = "resource.k8s.io"
TENANTS = {
    "holder": dra.pod("holder", "plugin", limits={build.GPU: "1"}),
    "claimant": dra.holding("claimant", "gpu-0", {"memory": "1Gi"})[0],
    "claim": dra.holding("claimant", "gpu-0", {"memory": "1Gi"})[1],
    "waiter": dra.pod("waiter", claim="wish", limits={build.GPU: "1"}),
    "wish": dra.claim(
        "wish",
        dra.request(count=2, capacity={"requests": {"memory": "1Gi"}}, tolerations=[{"operator": "Exists"}]),
        dra.request(dra.MIG, selectors=dra.selectors("true"), allocationMode="All"),
    ),
}
CLUSTER = TENANTS | {
    "plugin": dra.node("plugin", {build.GPU: "2"}),
    "bystander": dra.node("bystander", {build.GPU: "4"}),
    "node": dra.node(),
    "dns": dra.pod("dns", "bystander", namespace="kube-system"),
    "slice": dra.published([dra.shared_card(0, memory=("8Gi", "1Gi")), dra.card(1), dra.card(2)]),
    "class": dra.device_class(dra.DRIVER),
    "rule": dra.taint_rule({"device": "gpu-2"}),
}
FREE = {"bystander": 4, "plugin": 1, dra.NODE: 1}


def changed(name, path, value):
    items = copy.deepcopy(CLUSTER)
    part = items[name]
    for step in path[:-1]:
        part = part[step]
    part[path[-1]] = value
    return list(items.values())


def paths(value, path=()):
    for step, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, step)
        yield from paths(each, (*path, step))


def encoded(value):
    return json.dumps(value).replace('"DEEP"', "[" * 4000 + "]" * 4000).encode()


def serve(api, items, refused=()):
    def answer(request):
        version, _, plural = request.path.rpartition("/")
        if request.path == "/apis":
            versions = [{"groupVersion": f"{GROUP}/{each}"} for each in ("v1", "v1alpha3")]
            return server.Reply({"groups": [{"name": GROUP, "preferredVersion": versions[0], "versions": versions}]})
        if version == f"/apis/{GROUP}":
            return server.Reply({"resources": [{"name": "devicetaintrules"}] if plural == "v1alpha3" else []})
        if plural in refused:
            return server.refusal(403, f'User "ada" cannot list resource "{plural}"')
        found = [
            each for each in items if plural.startswith(each["kind"].lower()) and version.endswith(each["apiVersion"])
        ]
        if node := request.query.get("fieldSelector"):
            found = [each for each in found if node == f"spec.nodeName={each['spec']['nodeName'] or ''}"]
        return server.Reply(encoded({"metadata": {}, "items": found}))

    api.intercept = answer


@pytest.fixture
def live(gpu_top, api, write_config):
    def run(items, refused=()):
        serve(api, items, refused)
        return gpu_top(
            "capacity", "-o", "json", env={"KUBECONFIG": write_config("config", server.kubeconfig(api.cluster))}
        )

    return run


@pytest.fixture(params=["live", "dump"])
def either(request, live, gpu_top):
    return (
        live
        if request.param == "live"
        else lambda items: gpu_top("capacity", "-o", "json", "--from", "-", input=encoded(items).decode())
    )


def outcome(result, status=0):
    assert result.returncode == status, result.stderr
    document = json.loads(result.stdout)
    assert all(each in result.stderr for each in document["warnings"])
    return {row["node"]: row["free"] for row in document["rows"]}, document["warnings"]


@pytest.mark.parametrize("devices", [{"requests": None}, {"config": [{"opaque": {"parameters": "DEEP"}}]}])
def test_a_claim_that_any_tenant_can_create_changes_nothing(either, devices):
    assert outcome(either(changed("wish", ("spec", "devices"), devices))) == (FREE, [])


@pytest.mark.parametrize(
    ("name", "path", "value", "named", "unknown"),
    [
        ("holder", ("status", "startTime"), "2026-01-15T11:00:00", "status.startTime of Pod acme/holder", None),
        ("holder", ("spec", "containers"), {}, "spec.containers of Pod acme/holder", "plugin"),
        ("claim", ("status", "allocation"), [], "status.allocation of ResourceClaim acme/claimant", dra.NODE),
    ],
)
def test_what_is_unreadable_is_named_and_never_taken_for_free(either, name, path, value, named, unknown):
    free, warnings = outcome(either(changed(name, path, value)))
    assert free == FREE | ({unknown: None} if unknown else {})
    assert [named in each for each in warnings] == [True]


@pytest.mark.parametrize(("refused", "dra_free"), [("deviceclasses", 1), ("devicetaintrules", None)])
def test_a_refused_list_makes_the_result_partial(live, refused, dra_free):
    result = live(list(CLUSTER.values()), refused=(refused,))
    assert outcome(result, 3) == (FREE | {dra.NODE: dra_free}, [f"you may not list {refused} in the cluster"])


def test_a_cluster_without_dra_devices_is_not_asked_for_classes_or_rules(live, api):
    assert outcome(live([CLUSTER["bystander"]])) == ({"bystander": 4}, [])
    assert [each.path for each in api.requests if "/device" in each.path] == []


def test_a_watch_passes_on_an_object_with_nulls(api):
    event = {"type": "ADDED", "object": {"metadata": {"name": "a", "labels": None}, "status": None}}
    api.intercept = lambda request: server.Reply(encoded(event) + b"\n") if "watch" in request.query else None
    client, stop, seen = kube_api.Api(kubeconfig.Target("test", "default", api.cluster), 5, {}), threading.Event(), []
    paging.watch(
        client, "/api/v1/pods", objects.Pod, {}, lambda pod, _: (seen.append(pod.metadata.name), stop.set()), stop
    )
    assert seen == ["a"]


def load(folder, items):
    (folder / "dump.json").write_bytes(encoded(items))
    return snapshots.load(str(folder / "dump.json"))


def free_by_node(facts):
    """After every answer has been worked out."""
    redaction.redact(facts, pseudonyms.Pseudonyms(b"key"))
    whole = cluster.Cluster(facts)
    rows = capacity.rows(whole)
    demand.pending(whole, rows, selection.Selection())
    audit.run(whole)
    return {row.node: row.free for row in rows}


@pytest.mark.parametrize("name", sorted(CLUSTER.keys() - {"bystander", "dns"}))
def test_a_null_in_any_field_spares_the_other_nodes(tmp_path, name):
    for path in paths(CLUSTER[name]):
        assert free_by_node(load(tmp_path, changed(name, path, None)))["bystander"] == 4, path


ODD = [
    -1,
    2**63 - 1,
    1e300,
    "1e99",
    "9" * 400,
    "-5",
    "",
    "0000-00-00T00:00:00Z",
    "0001-01-01T00:00:00Z",
    True,
    [],
    {},
    [[]],
]
# Only the API server and the scheduler say where a pod is, so a pod that doesn't could be on any node.
FIELDS = [(name, path) for name, each in TENANTS.items() for path in paths(each) if path[0] in ("spec", "status")]
WRITABLE = [(name, path) for name, path in FIELDS if path not in (("spec",), ("spec", "nodeName"))]


@seeded
@given(st.sampled_from(WRITABLE), st.sampled_from(ODD))
def test_an_odd_value_in_a_tenants_object_spares_the_other_nodes(tmp_path_factory, field, value):
    assert free_by_node(load(tmp_path_factory.getbasetemp(), changed(*field, value)))["bystander"] == 4


def test_beside_an_unreadable_claim_no_probed_card_is_free_and_no_process_accused(tmp_path):
    facts = load(tmp_path, changed("claim", ("status",), "?"))
    using = [build.reading(dra.uuid(0), build.process("acme/claimant", uid="uid-claimant"))]
    facts.probes = {dra.NODE: snapshot.Probe(build.report([build.card(dra.uuid(n), n) for n in range(2)], using))}
    gpus = [gpu for gpu in join.view(cluster.Cluster(facts)).gpus if gpu.node == dra.NODE]
    assert [(gpu.state, [each.relation for each in gpu.processes]) for gpu in gpus] == [
        ("unknown", ["unknown"]),
        ("unknown", []),
    ]
