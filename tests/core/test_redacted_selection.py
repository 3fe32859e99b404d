import pytest

from kubectl_gpu_top.core.answers import names
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts import selectors
from kubectl_gpu_top.core.facts.cluster import Cluster
from kubectl_gpu_top.core.privacy import pseudonyms, redaction, selections
from kubectl_gpu_top.files import snapshots

PSEUDONYMS = pseudonyms.Pseudonyms(b"key")


@pytest.fixture(scope="module")
def demo():
    real = snapshots.demo()
    return Cluster(real), Cluster(redaction.redact(real, PSEUDONYMS))


def selected(cluster, selection):
    pods = [
        (
            selection.wants_pod(cluster, pod.metadata.namespace, pod.metadata.uid),
            selection.wants_job(pod.metadata.namespace, *cluster.job(pod)),
        )
        for pod in cluster.snapshot.pods
    ]
    return pods, [selection.wants_node(node) for node in cluster.snapshot.nodes]


def assert_selects_the_same(demo, selection):
    real, redacted = demo
    resolved = selections.resolve(selection, PSEUDONYMS, [(real.snapshot, redacted.snapshot)])
    assert selected(redacted, resolved) == selected(real, selection)


def test_every_way_to_name_a_pod_or_its_workload_selects_the_same_after_redaction(demo):
    real, _ = demo
    refs = {ref for pod in real.snapshot.pods for ref in names.pod_refs(real, pod)}
    for namespace, kind, name in [*refs, ("nowhere", "Job", "nothing")]:
        for text in (name, f"{kind}/{name}", f"{namespace}/{name}"):
            assert_selects_the_same(demo, Selection(pods=(names.parse(text),), job=(names.parse(text),)))


def test_every_label_selects_the_same_after_redaction(demo):
    real, _ = demo
    for field, labelled in (("selector", real.snapshot.pods), ("node_selector", real.snapshot.nodes)):
        for key, value in {label for thing in labelled for label in thing.metadata.labels.items()}:
            for text in (f"{key}={value}", f"{key}!={value}", f"!{key}"):
                assert_selects_the_same(demo, Selection(**{field: selectors.Selector(text)}))


def test_a_slurm_job_is_found_by_its_real_number():
    resolved = selections.resolve(Selection(job=(names.parse("4711"),)), PSEUDONYMS, [])
    assert resolved.wants_job("hpc", "SlurmJob", str(PSEUDONYMS.job_number(4711)))
    assert not resolved.wants_job("hpc", "SlurmJob", str(PSEUDONYMS.job_number(4712)))
