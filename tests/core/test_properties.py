"""What holds for any node: order never matters, and memory is neither lost nor counted twice."""

import copy

from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpu_top.core.answers import summaries
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from tests.core import build
from tests.core.build import GPU, A, B, X, Y
from tests.fuzz.seeded import seeded_with

DEVICES = [build.card(A, partitioned=True), build.mig(X, gi=1), build.mig(Y, gi=2), build.card(B, 1)]
NAMES = ["ml/a", "ml/b", "web/c", "web/d"]
CONTAINERS = ["main", "side"]
seeded = seeded_with(examples_in_ci=100)


@st.composite
def snapshots(draw):
    replicas = [f"{device}::{number}" for device in (X, Y, B) for number in range(3)]
    ids = draw(st.sampled_from([[X, Y, B], replicas, [*replicas, "strange"]]))
    given_to = {}
    for device_id in ids:
        if holder := draw(st.none() | st.tuples(st.sampled_from(NAMES), st.sampled_from(CONTAINERS))):
            given_to.setdefault(holder, []).append(device_id)
    holdings = [build.holding(name, *held, container=container) for (name, container), held in given_to.items()]
    pods = [
        build.pod(
            name, spec={"containers": [build.container(c, {GPU: len(given_to.get((name, c), []))}) for c in CONTAINERS]}
        )
        for name in NAMES
    ]
    users = st.tuples(
        st.sampled_from([*NAMES, "gone/e", None]), st.integers(1, 9000), st.integers(0, 30), st.sampled_from(CONTAINERS)
    )
    readings = [build.reading(A, busy=None, memory_used_bytes=None)]
    for device in (X, Y, B):
        drawn = draw(st.lists(users, max_size=4))
        processes = [
            build.process(who, mib, busy, pid, container=c) for pid, (who, mib, busy, c) in enumerate(drawn, 1)
        ]
        readings.append(build.reading(device, *processes, busy=min(100, sum(each[2] for each in drawn))))
    return build.facts(build.report(DEVICES, readings, holdings, offered=ids), pods)


@seeded
@given(snapshots(), st.randoms(use_true_random=False))
def test_the_order_of_inputs_never_changes_the_result(facts, random):
    shuffled = copy.deepcopy(facts)
    report = shuffled.probes["node-1"].report
    lists = [shuffled.pods, report.devices, report.sample.readings, report.sample.holdings]
    for each in (*lists, *(reading.processes for reading in report.sample.readings)):
        random.shuffle(each)
    for given_ids in (each for holding in report.sample.holdings for each in holding.devices):
        given_ids.ids = dict(random.sample(list(given_ids.ids.items()), len(given_ids.ids)))
    [one], [other] = (join.view(cluster.Cluster(each)).by_node.values() for each in (shuffled, facts))
    assert (one.status, one.gpus) == (other.status, other.gpus)
    assert (one.card_count, one.supply) == (other.card_count, other.supply)


@seeded
@given(snapshots())
def test_no_memory_is_counted_twice_or_lost(facts):
    whole = cluster.Cluster(facts)
    view = join.view(whole)
    processes = [each for reading in facts.probes["node-1"].report.sample.readings for each in reading.processes]
    in_all = sum(each.memory_used_bytes for each in processes)
    assert sum(each.memory_used_bytes for each in summaries.processes(view)) == in_all
    assert summaries.nodes(whole, view)[0].memory_used_bytes == in_all
    credited = sum(grant.memory_used_bytes or 0 for gpu in view.gpus for grant in gpu.grants)
    assert credited + sum(each.memory_used_bytes for each in summaries.processes(view) if not each.granted) == in_all
    for row in summaries.pods(whole, view):
        assert row.memory_used_bytes in (None, sum(each.memory_used_bytes for each in processes if each.pod == row.pod))


@seeded
@given(snapshots())
def test_every_id_is_shown_and_no_card_is_granted_more_than_once(facts):
    gpus = join.view(cluster.Cluster(facts)).gpus
    holdings = facts.probes["node-1"].report.sample.holdings
    assert sum(grant.count for gpu in gpus for grant in gpu.grants) == sum(each.devices[0].count for each in holdings)
    for uuid in (A, B):
        assert (
            sum(grant.card_fraction for gpu in gpus if uuid in (gpu.uuid, gpu.parent_uuid) for grant in gpu.grants)
            <= 1 + 1e-9
        )
