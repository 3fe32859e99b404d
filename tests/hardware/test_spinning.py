"""On a real GPU, a kernel that only polls is told from kernels that work. Run with `-s` to see the readings."""

import importlib.util
import json
import time
from pathlib import Path

import pytest

from tests.hardware.test_nvidia_smi import gpu_top, workload

pytestmark = pytest.mark.hardware


@pytest.mark.parametrize("load", ["polling", "product", "copy", "small", "decoding"])
def test_only_the_polling_kernel_spins(load, tmp_path):
    if not all(map(importlib.util.find_spec, ("torch", "cupy"))):
        pytest.skip("needs torch and cupy to load the GPU")
    saved = str(tmp_path / "window.json")
    with workload(str(Path(__file__).with_name("loads.py")), load):
        time.sleep(2)  # power is a mean over the last second
        [job] = json.loads(gpu_top("jobs", "--duration=12s", "--interval=2s", "--save", saved, "-o", "json"))["jobs"]
    [rank] = json.loads(gpu_top("jobs", job["name"], "-o", "json", source=f"--from={saved}"))["ranks"]
    print(f"\n{load}: {job['verdict']}: {job['evidence']}\n{rank}")
    assert (rank["activity"] == "spinning") == (job["verdict"] == "stalled") == (load == "polling")
    assert rank["utilization_percent"] >= 5
