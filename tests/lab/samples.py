"""A small cluster as a platform team might find it: several ways of handing out GPUs, waste, faults and a hung job."""

import functools
from collections.abc import Callable, Sequence

from tests.lab import controllers, dra, kubevirt, listening, programs, training, waiting
from tests.lab.cluster import Lab
from tests.lab.node import Node
from tests.lab.node_config import NodeSpec
from tests.sim import nvml, sysfs

GPU = "nvidia.com/gpu"
TEAMS = {"research": "research", "notebooks": "data-science", "serving": "product", "dev": "product", "vms": "design"}
_HUNG_NODES = ("h100-3", "h100-4")
_PORT_FLAGS = {"vllm": "--port", "tritonserver": "--metrics-port"}


def nodes() -> list[NodeSpec]:
    return [NodeSpec(name) for name in (*_SETUPS, *_HUNG_NODES)]


def populate(lab: Lab) -> None:
    """Gives a lab with these nodes its cards and workloads. A node's pods start in turn, so each run is alike."""
    setups = [functools.partial(setup, lab, lab.node(name)) for name, setup in _SETUPS.items()]
    waiting.in_parallel(lambda setup: setup(), [*setups, functools.partial(_hung, lab)])
    _start(lab, None, "Job", "research/pretrain", "torchrun pretrain.py", resources={GPU: 8}, wait=False)
    controllers.limit(lab, "notebooks", GPU, 1)
    for kind, key, more in (("Deployment", "notebooks/vision", {}), ("Job", "research/sweep", {"suspend": True})):
        namespace, name = key.split("/")
        options = {"resources": {GPU: 1}, "labels": {"team": TEAMS[namespace]}}
        controllers.create(lab, kind, name, namespace=namespace, more=more, **options)


def _training(lab: Lab, node: Node) -> None:
    cards = nvml.cards(4, "H100", seed=node.name)
    cards[1].remapped_rows, cards[1].ecc_uncorrected = (0, 1, True, False), 2
    cards[2].pcie_width, cards[3].power_limit_w = 4, 300
    training.work(cards[0], 62)
    training.work(cards[1], 61)
    training.work(cards[2], 44, talks=False)
    _install(node, cards, celsius={0: 71, 1: 74, 2: 65}, adapters=4)
    node.offer(GPU, [card.uuid for card in cards])
    _start(lab, node, "Job", "research/finetune", "python3 train.py --config 8b.yaml", "granted:71200:96", {GPU: 2})
    _start(lab, node, "Pod", "research/ablation", "python3 ablate.py", f"{cards[2].uuid}:38400:81", {GPU: 2})


def _hung(lab: Lab) -> None:
    """Rank 2 stops while it loads a batch, and the other three wait for it in a collective."""
    cards = {name: nvml.cards(2, "H100", seed=name) for name in _HUNG_NODES}
    for name, own in cards.items():
        _install(lab.node(name), own, celsius={})
        lab.node(name).offer(GPU, [card.uuid for card in own])
    options = {"labels": {"team": TEAMS["research"]}, "program": "python3 distill.py", "memory_mib": 66800}
    culprit = training.start(lab, "research/distill", _HUNG_NODES, 2, idle_rank=2, **options)[2]
    for name, own in cards.items():
        for card in own:
            if card.uuid != culprit.uuid:
                training.spin(card)
                card.temperature_c += 6
        lab.node(name).install_driver(nvml.Driver(cards=own))


def _claimed(lab: Lab, node: Node) -> None:
    cards = nvml.cards(2, "H100", seed=node.name)
    training.work(cards[0], 47, talks=False)
    _install(node, cards, celsius={0: 57})
    if dra.is_available(lab):
        dra.publish(lab, node.name, cards)
        request = {"claim": dra.claim(lab, "serving", "chat-gpu")}
    else:
        node.offer(GPU, [card.uuid for card in cards])
        request = {"resources": {GPU: 1}}
    use = f"{cards[0].uuid}:73400:58"
    _start(lab, node, "StatefulSet", "serving/chat", "vllm serve chat-7b", use, load="26:0:61:1450", **request)


def _idle_server(lab: Lab, node: Node) -> None:
    (card,) = nvml.cards(1, "A100", seed=node.name)
    _install(node, [card], celsius={})
    node.offer(GPU, [card.uuid])
    _start(lab, node, "Deployment", "serving/legal", "vllm serve legal-8b", "granted:36900:0", {GPU: 1}, load="0:0:0:0")


def _saturated_server(lab: Lab, node: Node) -> None:
    """Its KV cache is full, so requests queue although the card has time to spare."""
    (card,) = nvml.cards(1, "H100", seed=node.name)
    training.work(card, 52, talks=False)
    _install(node, [card], celsius={0: 59})
    node.offer(GPU, [card.uuid])
    use = "granted:73400:64"
    _start(lab, node, "Deployment", "serving/agent", "vllm serve agent-32b", use, {GPU: 1}, load="48:212:99:1180")


def _development(lab: Lab, node: Node) -> None:
    *whole, split = cards = nvml.cards(4, "A100", seed=node.name)
    split.slices = [nvml.Slice(f"MIG-{split.uuid[4:-1]}{gi}", gi=gi, profile="3g.20gb") for gi in (1, 2)]
    resource = "nvidia.com/mig-3g.20gb"
    training.work(cards[2], 21, talks=False)
    _install(node, cards, celsius={2: 51, 3: 55})
    node.label({f"{GPU}.count": str(len(cards)), "nvidia.com/mig.strategy": "mixed", f"{resource}.count": "2"})
    node.offer(GPU, [card.uuid for card in whole])
    node.offer(resource, [each.uuid for each in split.slices])
    _start(lab, node, "StatefulSet", "notebooks/jupyter", "python3 -m ipykernel_launcher", "granted:18400:0", {GPU: 1})
    stuck = _start(lab, node, "Pod", "research/eval", "python3", None, {GPU: 1}, image="lab.test/eval:v2", wait=False)
    _start(lab, node, "Pod", "dev/shell", "python3 infer.py", f"{whole[2].uuid}:9100:47")
    _start(lab, node, "CronJob", "serving/reindex", "python3 infer.py", "granted:12600:70", {resource: 1})
    lab.wait_for(lambda: _waiting_reason(lab, stuck) == "ImagePullBackOff", "the image pull to fail")


def _time_sliced(lab: Lab, node: Node) -> None:
    (card,) = nvml.cards(1, "T4", seed=node.name)
    resource = f"{GPU}.shared"
    training.work(card, 18, talks=False)
    _install(node, [card], celsius={0: 54})
    node.label({f"{GPU}.sharing-strategy": "time-slicing", f"{GPU}.replicas": "4"})
    node.offer(resource, [f"{card.uuid}::{replica}" for replica in range(4)])
    _start(lab, node, "Deployment", "serving/embed", "tritonserver --model-store /m", "granted:5900:34", {resource: 2})
    _start(lab, node, "Deployment", "serving/ocr", "python3 infer.py", "granted:2100:12", {resource: 1})


def _amd(lab: Lab, node: Node) -> None:
    node.label({"amd.com/gpu.product-name": "AMD_Instinct_MI300X"})
    node.offer("amd.com/gpu", [sysfs.amd_id(0)])
    request = {"resources": {"amd.com/gpu": 1}, "load": "31:0:68:920"}
    pod = _start(lab, node, "Deployment", "serving/coder", "vllm serve coder-70b", **request)
    files, links = sysfs.amd_cards(1, processes=[(node.pid_of(pod), 0, 0, 171000)], busy={0: 74})
    sensors = f"{sysfs.directory(0)}/hwmon/hwmon0"
    node.set_sysfs(files | {f"{sensors}/power1_input": "585000000\n", f"{sensors}/temp2_input": "68000\n"}, links)


def _passthrough(lab: Lab, node: Node) -> None:
    resource = "nvidia.com/TU104GL_TESLA_T4"
    node.label({f"{GPU}.present": "true", f"{GPU}.workload.config": "vm-passthrough"})
    node.set_sysfs(*sysfs.vfio_cards(2))
    node.offer(resource, [sysfs.iommu_group(card) for card in range(2)])
    kubevirt.start_vm(lab, "cad", namespace="vms", node=node.name, gpus=[resource], labels={"team": TEAMS["vms"]})


_SETUPS: dict[str, Callable[[Lab, Node], None]] = {
    "h100-1": _training,
    "h100-2": _claimed,
    "a100-1": _development,
    "t4-1": _time_sliced,
    "mi300-1": _amd,
    "vm-1": _passthrough,
    "a100-2": _idle_server,
    "h100-5": _saturated_server,
}


def _install(node: Node, cards: Sequence[nvml.Card], celsius: dict[int, int], adapters: int = 0) -> None:
    """Labels the node as NVIDIA's GPU feature discovery would. Simulated load makes no heat, hence `celsius`."""
    for index, temperature in celsius.items():
        cards[index].temperature_c = temperature
    node.install_driver(nvml.Driver(cards=cards))
    on_the_bus = sysfs.nvidia_cards(len(cards), ids=f"10de:{cards[0].pci_device_id:04x}")
    node.set_sysfs(*sysfs.merge(on_the_bus, sysfs.rdma_adapters(adapters)))
    product = cards[0].name.replace(" ", "-")
    node.label({f"{GPU}.present": "true", f"{GPU}.count": str(len(cards)), f"{GPU}.product": product})


def _start(
    lab: Lab,
    node: Node | None,
    kind: str,
    key: str,
    command: str,
    use: str | None = None,
    resources: dict[str, int] | None = None,
    load: str | None = None,
    **options,
) -> dict:
    """`use` is what the simulated driver reports of the pod, and `load` what a stand-in for vLLM reports of itself."""
    namespace, name = key.split("/")
    words = command.split()
    is_server = words[0] in _PORT_FLAGS
    if is_server:
        words += [_PORT_FLAGS[words[0]], str(listening.free_port())]
    options |= {
        "namespace": namespace,
        "node": node.name if node else None,
        "resources": resources,
        "env": ({"SIM_USE": use} if use else {}) | ({"SIM_LOAD": load} if load else {}),
        "labels": {"team": TEAMS[namespace]},
        "process": words,
    }
    if is_server or command.startswith("python3 "):
        options |= programs.pod_options(words, options["env"])
    pod = lab.start_pod(name, **options) if kind == "Pod" else controllers.start(lab, kind, name, **options)
    if is_server:
        listening.wait_until_said(lab, pod, "listening")
    return pod


def _waiting_reason(lab: Lab, pod: dict) -> str | None:
    status = lab.api.get("/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"]))["status"]
    return next((each["state"].get("waiting", {}).get("reason") for each in status.get("containerStatuses", [])), None)
