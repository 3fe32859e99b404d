"""Through the whole join, no ID and no annotation can make a held GPU look free."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import allocators
from tests.core import build
from tests.core.build import GPU, A, B, X, Y
from tests.fuzz.seeded import seeded

DEVICES = [
    build.card(A, partitioned=True),
    build.mig(X, gi=1),
    build.mig(Y, gi=2),
    build.card(B, 1),
    wire.Device("0000:19:00.0", "amd", 0, pci_address="0000:19:00.0", aliases=["card2"]),
    wire.Device("0000:03:00.0", "intel", 0, aliases=["card1"]),
]
# A resource and an ID, and the device that they name.
EXACT = {
    (GPU, B): B,
    (GPU, f"{B}::3"): B,
    (GPU, "nvidia1/vgpu0"): B,
    ("nvidia.com/mig-3g.40gb", X): X,
    ("nvidia.com/mig-3g.40gb", "nvidia0/gi2"): Y,
    ("nvidia.com/mig-3g.40gb", f"MIG-{A}/1/0"): X,
    ("amd.com/gpu", "0000:19:00.0"): "0000:19:00.0",
    ("gpu.intel.com/i915", "card1-0"): "0000:03:00.0",
}
PIECES = [A, B, X, "MIG-", "nvidia", "card", "/gi", "/vgpu", "::", "-_-", "all", "9" * 5000, *"01-/.[\u0663"]
IDS = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=4).map("".join)
NUMBERS = st.sampled_from(["", "0", "1", "0.5", "100", "20390", "999999999", "-1", "nan", "inf", "1e999", "\u0663"])
RECORDS = st.builds("{},NVIDIA,{},{}:".format, st.sampled_from([A, B, X]) | IDS, NUMBERS, NUMBERS)
SLICES = st.fixed_dictionaries({"migUUID": st.sampled_from([X, Y]) | IDS, "containerIndex": st.integers(-1, 1)})
VALUES = st.one_of(
    NUMBERS,
    IDS,
    st.lists(RECORDS | st.sampled_from(";:,"), max_size=4).map("".join),
    st.lists(SLICES, max_size=2).map(json.dumps),
    st.just('[{"x":' + "[" * 100_000),
)
KEYS = st.sampled_from(sorted(key for each in allocators.ALL for key in each.annotations))
ANNOTATIONS = st.dictionaries(KEYS, VALUES, max_size=6)
HAMI = "hami.io/vgpu-devices-allocated"


@seeded
@given(st.sampled_from(sorted({resource for resource, _ in EXACT})), st.lists(IDS, min_size=1, max_size=4, unique=True))
def test_any_id_of_a_gpu_resource_is_shown_with_its_holder(resource, ids):
    holdings = [build.holding("ml/a", *ids, resource=resource)]
    gpus = build.joined(build.report(DEVICES, holdings=holdings), [build.pod("ml/a", {resource: len(ids)})]).gpus
    assert sum(grant.count for gpu in gpus for grant in gpu.grants if grant.holder == "ml/a") == len(ids)
    assert not [gpu for gpu in gpus if gpu.grants and gpu.state == "free"]


@seeded
@given(st.lists(st.sampled_from(sorted(EXACT)), min_size=1, max_size=3, unique=True), ANNOTATIONS, ANNOTATIONS)
@example([(GPU, B)], {HAMI: f"{X},NVIDIA,1,1:;"}, {})
@example([(GPU, B)], {"ALIYUN_COM_GPU_MEM_IDX": "0"}, {})
@example([(GPU, B)], {"hami.io/vgpu-mig-allocations": '[{"x":' + "[" * 100_000}, {})
@example([(GPU, "nvidia1/vgpu0")], {"run.ai/reserve_for_gpu_index": X}, {})
def test_no_annotation_takes_away_a_device_that_the_kubelet_names(held, own_notes, other_notes):
    """The holder's name and label are also those of a KAI reservation."""
    holder, group = "ml/gpu-reservation-a", {"runai-gpu-group": "g"}
    holdings = [build.holding(holder, device_id, resource=resource) for resource, device_id in held]
    limits = {resource: 1 for resource, _ in held} | {"aliyun.com/gpu-mem": 1}
    own = build.pod(holder, limits, annotations=own_notes, labels=group)
    for pods in ([own], [own, build.pod("ml/b", annotations=other_notes, labels=group)]):
        gpus = build.joined(build.report(DEVICES, holdings=holdings), pods).gpus
        assert {gpu.id for gpu in gpus if gpu.grants} >= {EXACT[each] for each in held}


@seeded
@given(VALUES, ANNOTATIONS, st.sampled_from([GPU, "volcano.sh/vgpu-number", "aliyun.com/gpu-mem"]), st.booleans())
def test_a_pod_that_shares_a_card_is_shown_with_a_possible_share_whatever_its_annotations(own, notes, resource, probed):
    pods = [build.pod("ml/a", {resource: 1}, annotations={HAMI: own} | notes)]
    reported = build.report(DEVICES, holdings=[build.holding("ml/a", f"{B}-0", resource=resource)])
    gpus = build.joined(reported if probed else None, pods, [build.node(offers={resource: "2"})]).gpus
    assert "ml/a" in {holder for gpu in gpus for holder in build.holders(gpu)}
    assert all(0 <= (grant.card_fraction or 0) <= 1 for gpu in gpus if gpu.id for grant in gpu.grants)
