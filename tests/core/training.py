"""Training jobs as a window's readings show them. Each rank does one of the things below."""

import dataclasses
import uuid

from gpu_probe import wire
from kubectl_gpu_top.core.answers import prices, selection
from kubectl_gpu_top.core.answers.jobs import rows
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from tests.core import build


@dataclasses.dataclass(frozen=True)
class Doing:
    busy: float | None = 100
    watts: float | None = 120
    memory: float | None = 0
    tensor: float | None = 0
    clock: int = 1980
    reasons: tuple = ()
    nvlink: float | None = 0
    pcie: float | None = 20e6
    state: str | None = "running"  # None: its progress can't be read
    read: float = 0
    written: float = 2e3
    cpu: float = 100
    children: float = 0
    limit: float = 700
    lost: bool = False
    has_process: bool = True
    stranger: float | bool | None = False  # another pod's load on the card

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


SPIN = Doing()
WORK = Doing(watts=620, memory=55, tensor=60, clock=1900, nvlink=80e9, pcie=5e9)
IDLE = Doing(busy=0, watts=115, state="sleeping", cpu=0)


def indexed(index, name="train"):
    return {
        "labels": {"batch.kubernetes.io/job-name": name},
        "annotations": {"batch.kubernetes.io/job-completion-index": str(index)},
        "ownerReferences": build.owned_by("Job", name),
    }


def torchrun(number, size, local):
    return wire.Rank(number, local, size)


def job(doings, per_pod=4, marks=indexed, told=torchrun, age=7200, model="NVIDIA H100 80GB HBM3", seconds=5):
    """A pod on each node. In place of a `Doing`, a list gives one for each of the three samples after the first."""
    nodes, pods, probes = [], [], {}
    for index, start in enumerate(range(0, len(doings), per_pod)):
        name, key = f"node-{index}", f"ml/train-{index}"
        own = [each if isinstance(each, list) else [each] * 3 for each in doings[start : start + per_pod]]
        ids = [f"GPU-{uuid.UUID(int=start + local)}" for local in range(len(own))]
        nodes.append(build.node(name, {build.GPU: str(len(own))}))
        pods.append(build.pod(key, {build.GPU: len(own)}, node=name, created=-age, **marks(index)))
        ranks = [told(start + local, len(doings), local) for local in range(len(own))]
        reports = []
        for step in (0, 0, 1, 2):
            cards = [_card(ids[local], local, model, each[step]) for local, each in enumerate(own)]
            readings = [_reading(ids[n], key, 100 + n, each[step], ranks[n], age) for n, each in enumerate(own)]
            readings = [reading for reading, card in zip(readings, cards, strict=True) if not card.lost]
            reports.append(build.report(cards, readings, [build.holding(key, *ids)], ids))
        probes[name] = build.window(*reports, seconds=seconds)
        if any(each[2].stranger is not False for each in own):
            pods.append(build.pod("dev/shell", node=name))
    return build.facts(probes, pods, nodes)


def _card(identity, index, model, doing):
    links = wire.NvLinks(0 if "T4" in model else 18)
    card = build.card(identity, index, model, power_limit_watts=doing.limit, nvlinks=links)
    card.pci_address, card.lost = f"0000:{index + 1:02x}:00.0", doing.lost
    card.error = "the GPU has fallen off the bus" if doing.lost else None
    return card


def _reading(identity, key, pid, doing, rank, age):
    progress = doing.state and wire.Progress(doing.state, doing.read, doing.written, doing.cpu, doing.children)
    own = build.process(key, 60000, doing.busy, pid, rank=rank, progress=progress, age_seconds=age)
    processes = [own] if doing.has_process else []
    if doing.stranger is not False:
        own.utilization_percent = None if doing.stranger is None else doing.busy - doing.stranger
        processes.append(build.process("dev/shell", 900, doing.stranger, pid + 500))
    effort = wire.Effort(doing.memory, doing.clock, list(doing.reasons), doing.nvlink, doing.pcie)
    figures = {"power_watts": doing.watts, "tensor_percent": doing.tensor, "effort": effort}
    return build.reading(identity, *processes, busy=doing.busy, **figures)


def one_odd(odd, rest=SPIN, at=5, size=8):
    return [odd if number == at else rest for number in range(size)]


def judged(facts, chosen=None):
    chosen = chosen or selection.Selection()
    whole = cluster.Cluster(chosen.narrow_snapshot(facts), facts)
    found = rows.select(whole, rows.judge(whole, join.view(whole)), chosen)
    return [rows.job(each, prices.Table()) for each in found]
