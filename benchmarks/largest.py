"""`top -o json` on the largest cluster that Kubernetes supports, against the released client."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import meter, released, scale
from tests.lab import fleet_answers

NODES = 5000
MAX_CPU_SHARE = 1.0
# Runs a client, and adds a byte to a file for each connection that it opens.
_COUNTED = """
import os, runpy, socket, sys
tally, connect = os.open(sys.argv.pop(1), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND), socket.socket.connect
socket.socket.connect = lambda own, address: (os.write(tally, b"."), connect(own, address))[1]
runpy.run_module("kubectl_gpu_top", run_name="__main__")
"""


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.largest", description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--rounds", type=int, default=1)
    sizes = parser.parse_args()
    pythons = {"released": released.command().with_name("python"), "now": Path(sys.executable)}
    runs: dict[str, list[meter.Cost]] = {name: [] for name in pythons}
    with scale.bench(sizes.nodes, scale.PODS_PER_NODE) as bench, tempfile.NamedTemporaryFile() as tally:
        for name in [*pythons] * sizes.rounds:
            before = bench.requests()
            cost = bench.measure(pythons[name], "-I", "-c", _COUNTED, tally.name, "top", "-o", "json")
            requests, connections = (bench.requests() - before)["client"], Path(tally.name).stat().st_size
            fleet_answers.check_top(bench.answer(), sizes.nodes)
            print(f"  {name:9}{cost}, {requests} requests, {connections} connections", flush=True)
            runs[name].append(cost)
            bench.wait_until_clean()
    old_cpu, new_cpu = (statistics.median(cost.cpu_seconds for cost in costs) for costs in runs.values())
    share, peak_mib = new_cpu / old_cpu, max(cost.peak_mib for cost in runs["now"])
    met = [
        meter.verdict(f"{share:.2f} of the release's CPU time (at most {MAX_CPU_SHARE})", share <= MAX_CPU_SHARE),
        meter.verdict(f"{peak_mib:.0f} MiB (under {scale.MAX_MIB})", peak_mib < scale.MAX_MIB),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
