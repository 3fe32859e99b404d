"""A small cluster as a platform team might find it: busy cards, held but idle ones, and free ones."""

import dataclasses

from tests.lab import waiting
from tests.lab.cluster import Lab
from tests.lab.node_config import NodeSpec
from tests.sim import nvml

RESOURCE = "nvidia.com/gpu"

CARDS = {
    "h100-1": nvml.cards(4, "H100", seed=1),
    "a100-1": nvml.cards(4, "A100", seed=2),
    "t4-1": nvml.cards(2, "T4", seed=3),
}


@dataclasses.dataclass(frozen=True)
class Workload:
    """`use` is each granted card's `<memory MiB>:<utilisation %>`, or None for a pod that never opens its card."""

    node: str
    namespace: str
    name: str
    gpus: int
    command: str
    use: str | None


WORKLOADS = (
    Workload("h100-1", "research", "llama-finetune-0", 2, "python3 train.py --config llama-8b.yaml", "71200:96"),
    Workload("h100-1", "serving", "chat-vllm-0", 1, "vllm serve mistral-7b", "73400:58"),
    Workload("a100-1", "research", "diffusion-train-0", 1, "python3 train_unet.py", "33800:89"),
    Workload("a100-1", "notebooks", "jupyter-alice", 1, "python3 -m ipykernel_launcher", "18400:0"),
    Workload("a100-1", "notebooks", "jupyter-bob", 1, "jupyter-lab", None),
    Workload("t4-1", "serving", "embeddings-0", 1, "tritonserver --model-repository /models", "5900:34"),
)


def nodes() -> list[NodeSpec]:
    """Labelled as NVIDIA's GPU feature discovery would."""
    return [
        NodeSpec(
            name,
            labels={
                "nvidia.com/gpu.present": "true",
                "nvidia.com/gpu.count": str(len(cards)),
                "nvidia.com/gpu.product": cards[0].name.replace(" ", "-"),
            },
        )
        for name, cards in CARDS.items()
    ]


def populate(lab: Lab) -> None:
    """Gives a lab with these nodes its cards and workloads."""
    for name, cards in CARDS.items():
        lab.node(name).install_driver(nvml.Driver(cards=cards))
    waiting.in_parallel(lambda name: lab.node(name).offer(RESOURCE, [card.uuid for card in CARDS[name]]), CARDS)

    def start_workloads(node: str) -> None:
        # One at a time on each node, so that every run gives each pod the same cards.
        for workload in (workload for workload in WORKLOADS if workload.node == node):
            lab.start_pod(
                workload.name,
                namespace=workload.namespace,
                node=node,
                resources={RESOURCE: workload.gpus},
                env={"SIM_USE": f"granted:{workload.use}"} if workload.use else {},
                process=workload.command.split(),
            )

    waiting.in_parallel(start_workloads, CARDS)
