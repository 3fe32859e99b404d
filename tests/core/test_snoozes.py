"""A snooze marks only what its annotation may cover, until its date, and changes nothing else."""

import json
from datetime import date

import msgspec
import pytest

from kubectl_gpu_top.core.answers import prices, snoozes, waste
from kubectl_gpu_top.core.answers.report import gather
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts import snooze_dates
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.privacy import pseudonyms, redaction
from kubectl_gpu_top.files import snapshots
from tests.connection import server
from tests.core import build

KEY = snooze_dates.ANNOTATION
END = date(2027, 1, 15)
SNOOZED = {KEY: "2027-01-15"}
ONE = {build.GPU: "1"}


def in_force(*pods, **fields):
    return snoozes.until(Cluster(build.facts(pods=pods, **fields)))


@pytest.mark.parametrize(
    ("typed", "moment"),
    [
        ("2027-01-15", "2027-01-15T00:00:00+00:00"),
        (' "2027/1/15"\n', "2027-01-15T00:00:00+00:00"),
        ("2027-01-15T09:30:05.123Z", "2027-01-15T09:30:05+00:00"),
        ("2027-01-15  9:30 UTC", "2027-01-15T09:30:00+00:00"),
        ("2027-01-15 09:30:00 -0800", "2027-01-15T09:30:00-08:00"),
        ("2027-01-15t09:30+05:30", "2027-01-15T09:30:00+05:30"),
        ("9999-12-31T23:59-12:00", "9999-12-31T23:59:00-12:00"),
    ],
)
def test_a_date_is_read_as_people_type_it(typed, moment):
    assert snooze_dates.normalize(typed) == moment == snooze_dates.normalize(moment)
    assert in_force(build.pod("ml/a", ONE, annotations={KEY: typed})).by_pod


@pytest.mark.parametrize(
    "typed", ["", "forever", "01/02/2027", "2027-02-30", "2027-01-15T09:00+99", "\x1b[2J" * 9999], ids=len
)
def test_a_bad_date_snoozes_nothing_and_its_object_is_named(typed):
    facts = build.facts(
        pods=[build.pod("ml/a", ONE, annotations={KEY: typed})], nodes=[build.node(annotations={KEY: typed})]
    )
    assert snoozes.until(Cluster(facts)) == snoozes.Snoozes({}, {})
    assert [notice.reason for notice in facts.notices] == [
        f"{KEY} is not a date on Node node-1, Pod ml/a, so it snoozes nothing"
    ]


@pytest.mark.parametrize(("seconds", "holds"), [(1, True), (0, False)])
def test_a_snooze_ends_by_the_snapshots_time(seconds, holds):
    assert bool(in_force(build.pod("ml/a", ONE, annotations={KEY: build.at(seconds)})).by_pod) is holds


def test_one_pod_does_not_speak_for_another():
    snoozed = in_force(build.pod("ml/a", ONE, annotations=SNOOZED), build.pod("ml/b", ONE), build.pod("web/a", ONE))
    assert snoozed.of("waste", "node-1", "ml", ["a"]) == END
    assert snoozed.of("waste", "node-1", "ml", ["a", "b"]) is None
    assert snoozed.of("waste", "node-1", "web", ["a"]) is None


def report_of(facts):
    return gather.build(Cluster(facts), Selection(), waste.Rules(), prices.Table())


@pytest.mark.parametrize(("marked", "allowed"), [("pods", {"waste", "underused"}), ("nodes", {"fault", "unheld"})])
def test_a_report_marks_only_what_the_annotation_may_cover_and_is_otherwise_the_same(marked, allowed):
    facts = snapshots.demo()
    before = report_of(facts)
    for item in getattr(facts, marked):
        item.metadata = msgspec.structs.replace(
            item.metadata, annotations=item.metadata.annotations | {KEY: "2999-01-01"}
        )
    after = report_of(facts)
    assert {"stalled", "waste", "fault"} <= {item.category for item in after.items}
    assert [bool(item.snoozed_until) for item in after.items] == [item.category in allowed for item in after.items]
    for item in after.items:
        item.snoozed_until = None
    assert (after.items, after.totals) == (before.items, before.totals)


def api_objects(chain, annotated, value="2027-01-15", namespace="ml"):
    """Returns a pod and its controllers, from the pod outwards. Each is an API version and a kind."""
    found = []
    for (version, kind), above in zip([("v1", "Pod"), *chain], [*chain, None], strict=True):
        name = kind.lower()
        metadata = {"namespace": namespace if kind == annotated else "ml", "name": name, "uid": f"uid-{kind}-{name}"}
        metadata["annotations"] = {KEY: value} if kind == annotated else {}
        metadata["ownerReferences"] = build.owned_by(above[1], above[1].lower()) if above else []
        found.append({"apiVersion": version, "kind": kind, "metadata": metadata})
    found[0] |= {
        "spec": {"nodeName": "gpu-1", "containers": [build.container(limits=ONE)]},
        "status": {"phase": "Running"},
    }
    return found


def from_dump(tmp_path, found, with_backlog=False):
    items = [{"apiVersion": "v1", "kind": "Node", **server.node("gpu-1")}, *found]
    (path := tmp_path / "dump.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return snapshots.load(str(path), with_backlog)


DEPLOYED = [("apps/v1", "ReplicaSet"), ("apps/v1", "Deployment")]
CHAINS = [
    [*DEPLOYED, ("serving.kserve.io/v1beta1", "InferenceService")],
    [("batch/v1", "Job"), ("batch/v1", "CronJob")],
    [("apps/v1", "StatefulSet"), ("example.com/v1", "Desk")],
    [("apps/v1", "DaemonSet")],
]


@pytest.mark.parametrize("with_backlog", [False, True])
@pytest.mark.parametrize(("chain", "kind"), [(chain, kind) for chain in CHAINS for _, kind in chain])
def test_any_controller_in_a_dump_snoozes_its_pod_after_saving_and_redacting(tmp_path, chain, kind, with_backlog):
    facts = from_dump(tmp_path, api_objects(chain, kind), with_backlog)
    snapshots.save(redaction.redact(facts, pseudonyms.Pseudonyms(b"k" * 32)), saved := str(tmp_path / "saved.json"))
    for each in (facts, snapshots.load(saved)):
        assert list(snoozes.until(Cluster(each)).by_pod.values()) == [END]
    bad = from_dump(tmp_path, api_objects(chain, kind, "soon"), with_backlog)
    assert f"not a date on {kind} ml/{kind.lower()}," in bad.notices[-1].reason


@pytest.mark.parametrize("kind", ["ReplicaSet", "Deployment"])
def test_a_controller_in_another_namespace_snoozes_nothing(tmp_path, kind):
    assert not snoozes.until(Cluster(from_dump(tmp_path, api_objects(DEPLOYED, kind, namespace="web")))).by_pod
