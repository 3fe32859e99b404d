"""Fetch the lab's tools, open a shell on a sample cluster with simulated GPUs, or record that cluster as the demo."""

import argparse
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.lab import (
    PROBE_IMAGE,
    Lab,
    LabError,
    cache,
    images,
    llama,
    nvidia,
    pip_index,
    pythons,
    samples,
    tools,
    unsupported_reason,
)

DEMO = cache.PROJECT / "plugin/kubectl_gpu_top/data/demo.json"


def fetch() -> int:
    """Afterwards, a lab with the probe image starts without a network."""
    fetched = tools.fetch()
    images.workload(fetched)
    images.stock(fetched)
    pip_index.probe_wheels(fetched)
    pythons.fetch()
    llama.fetch()
    try:
        nvidia.library_tree()
    except LabError as error:
        print(f"lab: the test of NVIDIA's real library will be skipped: {error}", file=sys.stderr)
    return 0


def shell(command: list[str]) -> int:
    print("lab: starting the cluster", file=sys.stderr)
    with Lab(samples.nodes()) as lab:
        lab.apply_manifests()
        samples.populate(lab)
        if not command:
            print("lab: ready. Try `kubectl gpu-top`. Leaving this shell removes the cluster.", file=sys.stderr)
            print(f"lab: for the built image, pass --image {PROBE_IMAGE}", file=sys.stderr)
            command = [os.environ.get("SHELL", "sh")]
        # Ctrl-C is meant for the command. An ignored signal, unlike a handled one, would stay ignored there too.
        signal.signal(signal.SIGINT, lambda *_: None)
        status = lab.popen(*command, stdin=None, stdout=None, stderr=None).wait()
    return status if status >= 0 else 128 - status


def _record(lab: Lab, command: str, *flags: str) -> dict:
    recording = lab.logs.parent / f"{command}.json"
    lab.gpu_top(command, *flags, "--save", recording, check=True, timeout=180)
    return json.loads(recording.read_bytes())


def record_demo() -> int:
    print("lab: starting the cluster", file=sys.stderr)
    with Lab(samples.nodes()) as lab:
        lab.apply_manifests()
        samples.populate(lab)
        # Only `jobs` takes ranks and stacks, and `servers` asks the servers meanwhile. Few samples keep the file small.
        window = ("--duration=60s", "--interval=10s")
        with ThreadPoolExecutor(1) as background:
            asking = background.submit(_record, lab, "servers", "--api-only", *window)
            facts = _record(lab, "jobs", "--stacks", *window)
        served = asking.result()
        # Only `why` reads quotas and the controllers that lack pods.
        more = _record(lab, "why")
        owners = {each["metadata"]["uid"]: each for each in facts["owners"] + more["owners"]}
        facts |= {"owners": list(owners.values()), "backlog": more["backlog"], "servers": served["servers"]}
        DEMO.write_text(json.dumps(facts, separators=(",", ":")) + "\n")
    print(f"lab: wrote {DEMO.relative_to(cache.PROJECT)}", file=sys.stderr)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("fetch", help="put the tools and base images into the cache")
    actions.add_parser("record-demo", help="save the sample cluster as the snapshot that --demo shows")
    actions.add_parser("shell", help="run a shell, or COMMAND, on a sample cluster").add_argument(
        "command", metavar="COMMAND", nargs=argparse.REMAINDER
    )
    arguments = parser.parse_args()
    try:
        if reason := unsupported_reason():
            raise LabError(reason)
        if arguments.action == "shell":
            return shell(arguments.command)
        return fetch() if arguments.action == "fetch" else record_demo()
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
