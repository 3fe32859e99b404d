"""`python -m benchmarks [NAME...]`: runs the benchmarks one after another, each in a process of its own."""

import subprocess
import sys

ALL = ("probe", "latency", "audit", "tui", "scale")

for name in sys.argv[1:] or ALL:
    print(f"== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
