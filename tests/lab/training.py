"""Distributed jobs: an Indexed Job with a pod on each of some nodes, and in each pod a process for each card."""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tests.lab import controllers, pods, programs
from tests.lab.cluster import Lab
from tests.lab.node import Node
from tests.sim import nvml

# As torchrun does. The launcher itself has no SIM_USE, so it is on no card.
_LAUNCHER = """
export LOCAL_RANK=0
for card in $(echo "$SIM_GRANTED" | tr , ' '); do
    export RANK=$((JOB_COMPLETION_INDEX * LOCAL_WORLD_SIZE + LOCAL_RANK))
    [ "$RANK" = "$IDLE_RANK" ] && percent=0 || percent=100
    (export SIM_USE="$card:$MEMORY_MIB:$percent"; exec "$@") &
    LOCAL_RANK=$((LOCAL_RANK + 1))
done
wait
"""
_IDLE = ("sh", "-c", "exec -a python3 /bin/hold train.py")
_SW_THERMAL = 0x20


@dataclass(frozen=True)
class Rank:
    number: int
    node: Node
    pod: str
    pid: int  # the node's
    uuid: str  # its card's

    def stop(self) -> None:
        self.node.run("kill", f"-{signal.SIGSTOP}", self.pid, check=True)


def start(
    lab: Lab,
    key: str,
    nodes: Sequence[str],
    cards_each: int,
    *,
    idle_rank: int | None = None,
    env: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    program: str | None = None,
    memory_mib: int = 64000,
) -> list[Rank]:
    """Returns the ranks in order, once all run. Each but `idle_rank` keeps its card 100% busy.

    They run `program`, a command line among `programs`, or else do nothing.
    """
    namespace, name = key.split("/")
    size = len(nodes) * cards_each
    settings = {"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": cards_each, "IDLE_RANK": idle_rank, "MEMORY_MIB": memory_mib}
    variables = {variable: str(value) for variable, value in settings.items()} | dict(env or {})
    command = ["sh", "-c", _LAUNCHER, "sh", *(program.split() if program else _IDLE)]
    options = programs.pod_options(command, variables) if program else {"command": command, "env": variables}
    pod = pods.pod_manifest(
        name, namespace=namespace, resources={"nvidia.com/gpu": cards_each}, labels=labels, **options
    )
    made = controllers.start_indexed(lab, pod, nodes)
    ranks = [rank for each in made for rank in _ranks_in(lab, each, cards_each)]
    return sorted(ranks, key=lambda rank: rank.number)


def _ranks_in(lab: Lab, pod: dict, count: int) -> list[Rank]:
    node, name = lab.node(pod["spec"]["nodeName"]), pod["metadata"]["name"]
    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    environments = f"""for file in $(grep -ls {container} /proc/[0-9]*/cgroup); do
        echo PID=$(echo $file | cut -d/ -f3) $(grep -szE '^(RANK|SIM_USE)=' ${{file%cgroup}}environ | tr '\\0' ' ')
    done"""

    def all_started() -> list[Rank] | None:
        lines = node.run("sh", "-c", environments).stdout.splitlines()
        found = [dict(word.split("=") for word in line.split()) for line in lines if "SIM_USE=" in line]
        ranks = [Rank(int(each["RANK"]), node, name, int(each["PID"]), each["SIM_USE"].split(":")[0]) for each in found]
        return ranks if len(ranks) == count else None

    return lab.wait_for(all_started, f"the ranks of pod {name}")


def work(card: nvml.Card, memory_percent: int = 55, talks: bool = True) -> None:
    """What a busy card shows besides its utilisation. One that `talks` exchanges gradients with its peers."""
    card.memory_utilization, card.clocks, card.pcie_kib_per_s = memory_percent, card.max_clocks, 900_000
    if talks:
        card.growth = {"nvlink_kib": 20e6}


def spin(card: nvml.Card) -> None:
    """It polls in a collective: at full clock and little above idle power, moving no data."""
    card.exact, card.power_w, card.clocks = True, card.power_w + 45, card.max_clocks
    card.sm_share, card.tensor_share = 0.18, 0


def overheat(card: nvml.Card) -> None:
    card.temperature_c, card.clock_reasons, card.clocks = 88, _SW_THERMAL, (990, card.clocks[1])
