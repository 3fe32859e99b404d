"""Work that waits for a volume, or that a volume keeps to some nodes."""

import json

import pytest
import yaml

from kubectl_gpu_top.cli import main
from tests.connection import server
from tests.why import api
from tests.why.api import node, pod, thing

ZONE, OLD_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
CONFLICT = "0/2 nodes are available: 1 node(s) had volume node affinity conflict."
UNBOUND = "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims."
STORAGE = ("persistentvolumeclaims", "persistentvolumes", "storageclasses")


def zoned(zone, gpus=4, **spec):
    return node(f"acme-in-{zone}", gpus, labels={ZONE: f"acme-{zone}", HOST: f"acme-in-{zone}"}, **spec)


def mounting(*claims, name="acme-wait", said=None, **spec):
    mounts = [{"name": "acme", "persistentVolumeClaim": {"claimName": each}} for each in claims or ["acme-data"]]
    return pod(name, spec={"volumes": mounts, **spec}, said=said)


def claim(name="acme-data", phase="Bound", spec=None, **metadata):
    spec = {"volumeName": f"{name}-pv"} if spec is None else spec
    return thing("v1", "PersistentVolumeClaim", name, spec, {"phase": phase}, **metadata)


def volume(*values, key=ZONE, name="acme-data-pv", **metadata):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}} if values else {}
    return thing("v1", "PersistentVolume", name, spec, namespace="", **metadata)


def storage_class(mode, name="acme-disks", **fields):
    return thing("storage.k8s.io/v1", "StorageClass", name, namespace="") | {"volumeBindingMode": mode, **fields}


def holder(zone, gpus=4):
    return pod(f"acme-holds-{zone}", gpus, f"acme-in-{zone}")


A, B, WAITS = zoned("a"), zoned("b"), mounting()
PENDING = claim(phase="Pending", spec={"storageClassName": "acme-disks"})
LATE = "WaitForFirstConsumer"
ONLY_IN_C = [{"matchLabelExpressions": [{"key": ZONE, "values": ["acme-c"]}]}]
IN_C = [A, B, WAITS, claim(), volume("acme-c")]
# Each case has the objects, the reason, the blockers and a part of the message or the remedy.
CASES = {
    "another zone": (IN_C, "volume", [], f"{ZONE}=acme-c; the nodes with nvidia.com/gpu have {ZONE}=acme-a, acme-b"),
    "a zone label": ([A, WAITS, claim(), volume(labels={ZONE: "acme-c"})], "volume", [], f"{ZONE}=acme-c"),
    "an older zone label": ([A, WAITS, claim(), volume(labels={OLD_ZONE: "acme-c"})], "volume", [], f"{ZONE}=acme-a"),
    "a regional disk": (
        [A, B, holder("b"), WAITS, claim(), volume(labels={OLD_ZONE: "acme-c__acme-b"})],
        "no-free-gpu",
        ["acme-holds-b"],
        "acme-b",
    ),
    "a node in no zone": ([node(), WAITS, claim(), volume(labels={ZONE: "acme-c"})], "other", [], "said nothing"),
    "an older label in an affinity": ([A, WAITS, claim(), volume("acme-a", key=OLD_ZONE)], "other", [], "said nothing"),
    "a local volume": ([A, WAITS, claim(), volume("acme-cpu", key=HOST)], "volume", [], f"{HOST}=acme-cpu"),
    "a driver's own label": ([A, WAITS, claim(), volume("c", key="acme.io/z")], "volume", [], "no label acme.io/z"),
    "a full node in its zone": (
        [A, B, holder("b"), mounting(said=CONFLICT), claim(), volume("acme-b")],
        "no-free-gpu",
        ["acme-holds-b"],
        f"Only a node with {ZONE}=acme-b",
    ),
    "full nodes elsewhere": ([A, holder("a"), WAITS, claim(), volume("acme-c")], "volume", [], "acme-c"),
    "a broken node elsewhere": ([A, zoned("b", ready="False"), *IN_C[2:]], "volume", [], "acme-c"),
    "a broken node in its zone": ([A, zoned("c", ready="False"), *IN_C[2:]], "broken-node", [], "acme-in-c"),
    "a selector for another zone": (
        [A, B, mounting(nodeSelector={ZONE: "acme-a"}), claim(), volume("acme-b")],
        "volume",
        [],
        f"node affinity allow {ZONE}=acme-b",
    ),
    "two volumes apart": (
        [A, B, mounting("acme-data", "b"), claim(), claim("b"), volume("acme-a"), volume("acme-b", name="b-pv")],
        "volume",
        [],
        "reaches them all",
    ),
    "an ephemeral volume": (
        [
            A,
            pod(spec={"volumes": [{"name": "tmp", "ephemeral": {}}]}),
            claim("acme-wait-tmp"),
            volume("acme-c", name="acme-wait-tmp-pv"),
        ],
        "volume",
        [],
        "acme-wait-tmp",
    ),
    "a taint in its zone": (
        [A, zoned("c", taints=[{"key": "acme", "effect": "NoSchedule"}]), *IN_C[2:]],
        "taint",
        [],
        "it can run only on one node",
    ),
    "a volume for any node": ([A, holder("a"), WAITS, claim(), volume()], "no-free-gpu", ["acme-holds-a"], "taken"),
    "a missing claim": ([A, holder("a"), WAITS, claim("acme-other")], "volume", [], "acme-data doesn't exist"),
    "a claim that is being deleted": (
        [A, WAITS, claim(deletionTimestamp="2026-01-15T11:00:00Z"), volume()],
        "volume",
        [],
        "is being deleted",
    ),
    "a lost volume": ([A, WAITS, claim(phase="Lost")], "volume", [], "has lost its volume"),
    "an unbound claim": ([A, WAITS, PENDING, storage_class("Immediate")], "volume", [], "has given it no volume"),
    "a missing class": ([A, WAITS, PENDING, storage_class(LATE, "acme-x")], "volume", [], "acme-disks doesn't exist"),
    "an unread class": ([A, mounting(said=UNBOUND), PENDING], "volume", [], "acme-data is not bound"),
    "an unread class that may wait": ([A, holder("a"), WAITS, PENDING], "no-free-gpu", ["acme-holds-a"], "taken"),
    "a claim that waits for its pod": (
        [A, holder("a"), WAITS, PENDING, storage_class(LATE)],
        "no-free-gpu",
        ["acme-holds-a"],
        "taken",
    ),
    "a class for another zone": (
        [A, WAITS, PENDING, storage_class(LATE, allowedTopologies=ONLY_IN_C)],
        "volume",
        [],
        f"only at {ZONE}=acme-c",
    ),
    "unread claims": ([A, mounting(said=CONFLICT)], "volume", [], 'conflict"; its claims were not read'),
    "an unreadable volume": (
        [A, mounting(said=CONFLICT), claim(), volume() | {"spec": {"nodeAffinity": 7}}],
        "volume",
        [],
        "acme-data-pv of its claim acme-data was not read",
    ),
}


@pytest.fixture
def why(capsys):
    def call(*arguments):
        status = main.run(["why", *map(str, arguments), "-o", "json"])
        output, notes = capsys.readouterr()
        return status, json.loads(output)["waiting"], notes

    return call


@pytest.fixture
def dump(tmp_path):
    def write(*items):
        (tmp_path / "dump.json").write_text(json.dumps(api.listed(*items)))
        return tmp_path / "dump.json"

    return write


@pytest.mark.parametrize(("items", "reason", "blockers", "words"), CASES.values(), ids=CASES)
def test_the_verdict_is_right_and_survives_saving_and_redaction(why, dump, tmp_path, items, reason, blockers, words):
    _, (row,), _ = why("--from", dump(*items))
    assert (row["reason"], [blocker["pod"] for blocker in row["blockers"]]) == (reason, blockers)
    assert words in f"{row['message']} {row['remedy']}"
    assert "delete p" not in row["remedy"]
    saved = tmp_path / "saved.json"
    why("--from", dump(*items), "--redact", "--save", saved)
    _, (redacted,), _ = why("--from", saved)
    assert (redacted["reason"], len(redacted["blockers"])) == (reason, len(blockers))
    assert "acme" not in saved.read_text()


def test_pods_that_differ_only_in_their_claims_get_their_own_blockers(why, dump):
    storage = claim("a"), claim("b"), volume("acme-a", name="a-pv"), volume("acme-b", name="b-pv")
    waiting = mounting("a", name="a"), mounting("b", name="b")
    _, rows, _ = why("--from", dump(A, B, holder("a"), holder("b"), *storage, *waiting))
    assert [[blocker["pod"] for blocker in row["blockers"]] for row in rows] == [["acme-holds-a"], ["acme-holds-b"]]


@pytest.mark.parametrize("storage", [[claim("acme-other")], [claim(), volume("acme-c")]], ids=["missing", "elsewhere"])
def test_nothing_is_ended_for_a_gang_that_a_volume_holds_back(why, dump, storage):
    group, *members = api.gang(api.VOLCANO, 2, 1, {"phase": "Inqueue"})
    members[1]["spec"]["volumes"] = WAITS["spec"]["volumes"]
    _, (row,), _ = why("--from", dump(A, holder("a"), group, *members, *storage))
    assert (row["reason"], row["blockers"]) == ("volume", [])


def test_a_dump_without_nodes_still_says_where_the_volume_is(why, tmp_path):
    items = [mounting(said=CONFLICT), claim(), volume("acme-c")]
    (tmp_path / "dump.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    _, (row,), _ = why("--from", tmp_path / "dump.json")
    assert (row["reason"], f"{ZONE}=acme-c" in row["message"]) == ("volume", True)


def test_a_dump_without_the_volumes_says_what_to_add(why, dump):
    assert ",".join(STORAGE) in why("--from", dump(A, WAITS, claim()))[2]
    assert "persistentvolume" not in why("--from", dump(*IN_C))[2]


@pytest.fixture
def cluster(tmp_path):
    def answer(request):
        plural = request.path.rpartition("/")[2]
        if request.path == "/apis":
            return server.Reply({"groups": []})
        if plural in running.refused:
            return server.refusal(403, f'User "ada" cannot list resource "{plural}"')
        found = [each for each in running.items if plural.removeprefix(each["kind"].lower()) in ("s", "es")]
        return server.Reply({"metadata": {}, "items": found})

    with server.running(server.ApiServer()) as running:
        running.intercept, running.refused = answer, ()
        (tmp_path / "config").write_text(yaml.safe_dump(server.kubeconfig(running.cluster)))
        running.flags = ("--kubeconfig", tmp_path / "config", "--api-only")
        yield running


@pytest.mark.parametrize(
    ("items", "reason", "lists"),
    [
        ([A, pod(), pod("runs", 4, "acme-in-a", spec={"volumes": WAITS["spec"]["volumes"]})], "no-free-gpu", []),
        ([A, WAITS], "volume", STORAGE[:1]),
        (IN_C, "volume", STORAGE[:2]),
        ([A, WAITS, PENDING, storage_class("Immediate")], "volume", STORAGE[::2]),
    ],
)
def test_a_live_run_lists_only_the_storage_that_it_needs(cluster, why, items, reason, lists):
    cluster.items = items
    status, (row,), _ = why(*cluster.flags)
    asked = [request.path.rpartition("/")[2] for request in cluster.requests]
    assert (status, row["reason"], [plural for plural in asked if plural in STORAGE]) == (0, reason, list(lists))


@pytest.mark.parametrize("refused", STORAGE[:2])
def test_without_the_right_it_says_so_and_quotes_the_scheduler(cluster, why, refused):
    cluster.items, cluster.refused = [A, mounting(said=CONFLICT), claim(), volume("acme-c")], [refused]
    status, (row,), notes = why(*cluster.flags)
    assert (status, row["reason"], f"you may not list {refused}" in notes) == (3, "volume", True)
    assert "volume node affinity conflict" in row["message"]
    assert "not read" in row["message"]
