"""`top -o json` on the largest cluster that Kubernetes supports, against the released client."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import meter, released, scale
from tests.lab import fleet_answers

NODES = 5000
MAX_TIME_SHARE = 1.15
MAX_CPU_SHARE = 1.0
MAX_CONNECTIONS = 100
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
    runs: dict[str, list[tuple[meter.Cost, int, int]]] = {name: [] for name in pythons}
    with scale.bench(sizes.nodes, scale.PODS_PER_NODE) as bench, tempfile.NamedTemporaryFile() as tally:
        for name in [*pythons] * sizes.rounds:
            before = bench.requests()
            cost = bench.measure(pythons[name], "-I", "-c", _COUNTED, tally.name, "top", "-o", "json")
            requests, connections = (bench.requests() - before)["client"], Path(tally.name).stat().st_size
            fleet_answers.check_top(bench.answer(), sizes.nodes)
            print(f"  {name:9}{cost}, {requests} requests, {connections} connections", flush=True)
            runs[name].append((cost, requests, connections))
            bench.wait_until_clean()
    (old, old_requests, _), (new, requests, connections) = (
        sorted(each, key=lambda run: run[0].seconds)[len(each) // 2] for each in runs.values()
    )
    time, cpu = new.seconds / old.seconds, new.cpu_seconds / old.cpu_seconds
    met = [
        meter.verdict(f"{time:.2f} of the released time (at most {MAX_TIME_SHARE})", time <= MAX_TIME_SHARE),
        meter.verdict(f"{cpu:.2f} of its CPU time (at most {MAX_CPU_SHARE})", cpu <= MAX_CPU_SHARE),
        meter.verdict(f"{new.peak_mib:.0f} MiB (under {scale.MAX_MIB})", new.peak_mib < scale.MAX_MIB),
        meter.verdict(f"{connections} connections (at most {MAX_CONNECTIONS})", connections <= MAX_CONNECTIONS),
        meter.verdict(f"{requests} requests (at most the released {old_requests})", requests <= old_requests),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
