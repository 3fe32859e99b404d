"""Measures the first answer on a few nodes beside the release's, with the built image and with the stock one.

Each client runs its own probe, and all images are already pulled. An argument sets the number of runs.
"""

import os
import random
import re
import statistics
import sys
import time
from pathlib import Path

from benchmarks import meter, released
from tests.lab import PROBE_IMAGE, Lab, NodeSpec, builder, waiting
from tests.sim import nvml

RUNS = 15
MAX_TIME_SHARE = 1.15
GPU = "nvidia.com/gpu"
NODES = {"h100-1": ("H100", 4, 2), "a100-1": ("A100", 4, 3), "t4-1": ("T4", 2, 1)}  # model, cards, pods


def main(runs: int = RUNS) -> int:
    old, new = released.command(), Path(sys.executable).with_name("kubectl-gpu_top")
    clients = {
        ("built", "released"): (old, builder.RELEASED_IMAGE),
        ("built", "now"): (new, PROBE_IMAGE),
        ("stock", "released"): (old, None),
        ("stock", "now"): (new, None),
    }
    seconds: dict[tuple[str, str], list[float]] = {name: [] for name in clients}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed client has its bytecode.
    with Lab(NodeSpec(name) for name in NODES) as lab:
        lab.apply_manifests()
        archive = lab.build_image(release=released.source())
        waiting.in_parallel(lambda name: lab.node(name).import_image(archive), NODES)
        waiting.in_parallel(lambda name: _equip(lab, name), NODES)
        for program, image in clients.values():
            _seconds(lab, program, image)  # This fills the caches.
        phases = random.Random(0)
        for name in [*clients] * runs:
            # The kubelets first tear down the previous run's pods. They look at their containers once a second, so
            # after a fixed pause every run would start in step with that.
            time.sleep(3 + phases.random())
            seconds[name].append(_seconds(lab, *clients[name]))
    print(f"{len(NODES)} nodes; median (least to most) of {runs} alternating runs")
    for (kind, version), values in seconds.items():
        print(f"{kind} image, {version:9}{statistics.median(values):5.2f} s ({min(values):.2f} to {max(values):.2f})")
    met = [_verdict(kind, seconds[kind, "now"], seconds[kind, "released"]) for kind in ("built", "stock")]
    return int(not all(met))


def _verdict(kind: str, now: list[float], before: list[float]) -> bool:
    share = statistics.median(now) / statistics.median(before)
    claim = f"{kind} image: {share:.2f} of the release's time (at most {MAX_TIME_SHARE})"
    return meter.verdict(claim, share <= MAX_TIME_SHARE)


def _equip(lab: Lab, name: str) -> None:
    model, count, pods = NODES[name]
    cards = nvml.cards(count, model, seed=name)
    lab.node(name).install_driver(nvml.Driver(cards=cards))
    lab.node(name).offer(GPU, [card.uuid for card in cards])
    for number in range(pods):
        lab.start_pod(f"{name}-{number}", node=name, resources={GPU: 1}, env={"SIM_USE": "granted:9000:80"})


def _check(table: str) -> None:
    """Every card is listed once. Each pod works on the card that it was granted, so just those are busy."""
    header, *lines = (re.split(r" {3,}", line.strip()) for line in table.splitlines())
    rows = [dict(zip(header, line, strict=False)) for line in lines]
    cards = sorted((row["NODE"], int(row["DEVICE"]), NODES[row["NODE"]][0] in row["GPU"]) for row in rows)
    uses = sorted((row["NODE"], row["POD"], row["UTIL"], row["MEM USED"], row.get("NOTE", "")) for row in rows)
    wanted = [
        (name, f"{name}-{number}", "80%", "9000Mi", "") if number < pods else (name, "-", "0%", "0Mi", "free")
        for name, (_, count, pods) in NODES.items()
        for number in range(count)
    ]
    if uses != sorted(wanted) or cards != sorted((n, i, True) for n, each in NODES.items() for i in range(each[1])):
        raise RuntimeError(f"a wrong answer:\n{table}")


def _seconds(lab: Lab, program: Path, image: str | None) -> float:
    """Times one run and checks its answer. Without an image, the client uses the stock one."""
    started = time.perf_counter()
    table = lab.run(program, "--ephemeral", env={"GPU_TOP_IMAGE": image}, check=True).stdout
    seconds = time.perf_counter() - started
    _check(table)
    return seconds


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
