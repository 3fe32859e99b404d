"""`python -m benchmarks [NAME...]`: runs the benchmarks one after another, each in a process of its own."""

import subprocess
import sys

ALL = (
    "probe",
    "latency",
    "trips",
    "replay",
    "audit",
    "report",
    "why",
    "tenants",
    "jobs",
    "stacks",
    "servers",
    "tui",
    "scale",
    "largest",
    "live",
)

missed = []
for name in sys.argv[1:] or ALL:
    print(f"== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        missed.append(name)
sys.exit(f"Failed or missed a target: {', '.join(missed)}" if missed else 0)
