"""Any runtime's path gives its pod and container, whatever the workload appends to it."""

from hypothesis import given
from hypothesis import strategies as st

from gpu_probe.procs import cgroups
from tests.fuzz.seeded import seeded

UIDS = st.uuids().map(str) | st.uuids().map(lambda uid: uid.hex)
CONTAINERS = st.binary(min_size=32, max_size=32).map(bytes.hex)
LAYOUTS = st.sampled_from(
    [
        "/kubepods/burstable/pod{uid}/{container}",
        "/kubepods/pod{uid}/crio-{container}",
        "/../../pod{uid}/{container}",
        "/kubepods.slice/kubepods-pod{unit}.slice/cri-containerd-{container}.scope",
        "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{unit}.slice/docker-{container}.scope",
        "/system.slice/containerd.service/kubepods-burstable-pod{unit}.slice:cri-containerd:{container}",
        "/docker/" + "f" * 64 + "/kubelet/kubepods/pod{uid}/{container}",
    ]
)
HIERARCHIES = st.sampled_from([["0:"], ["12:memory", "3:cpu,cpuacct", "1:name=systemd"]])


def path(layout, uid, container):
    return layout.format(uid=uid, unit=uid.replace("-", "_"), container=container)


PATHS = st.builds(path, LAYOUTS, UIDS, CONTAINERS)
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\n"), max_size=8) | st.just("\r0::")


@seeded
@given(LAYOUTS, UIDS, CONTAINERS, HIERARCHIES, st.lists(NAMES | PATHS, max_size=3))
def test_a_workload_cannot_pass_for_another_by_naming_its_own_cgroups(layout, uid, container, hierarchies, below):
    own = "/".join([path(layout, uid, container), *below])
    text = "13:rdma:/\n" + "".join(f"{hierarchy}:{own}\n" for hierarchy in hierarchies)
    assert cgroups.parse(text) == (uid, container)


@seeded
@given(CONTAINERS, st.sampled_from(["/docker/{}", "/system.slice/docker-{}.scope", "/machine.slice/libpod-{}.scope"]))
def test_a_container_outside_kubernetes_has_no_pod(container, layout):
    assert cgroups.parse(f"0::{layout.format(container)}\n") == (None, None)


@seeded
@given(st.lists(st.text(max_size=5) | PATHS | PATHS.map(lambda text: text[:-20]), max_size=4).map("".join))
def test_whatever_is_found_stands_in_the_text_and_a_container_has_a_pod(text):
    uid, container = cgroups.parse(text)
    assert uid is None or f"pod{uid}" in text.replace("_", "-")
    assert container is None or (uid and len(container) == 64 and container in text)
