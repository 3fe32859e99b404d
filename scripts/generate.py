"""`python -m scripts.generate` rewrites every file that derives from the source. A test fails if one is stale."""

import re
import subprocess
import sys
from pathlib import Path

from scripts import chart, reference, schemas

ROOT = Path(__file__).parents[1]
_EXAMPLE_IMAGE = "registry.example.com/gpu-probe:1"
_POLICY_HEAD = f"# Replace {_EXAMPLE_IMAGE} with your image, or run: kubectl gpu-top manifests --policy --image IMAGE\n"


def files() -> dict[str, str]:
    documents = _output("manifests", "--policy", "--image", _EXAMPLE_IMAGE).split("---\n")
    policy = "---\n".join(each for each in documents if "kind: ValidatingAdmissionPolicy" in each)
    table = _output("--demo")
    readme = re.sub(
        r"(?<=\$ kubectl gpu-top --demo\n).*?(?=```)",
        lambda _: table,
        (ROOT / "README.md").read_text(),
        count=1,
        flags=re.S,
    )
    return {
        "README.md": readme,
        "docs/commands.md": reference.page(),
        "manifests/gpu-top.yaml": _output("manifests"),
        "manifests/policy/probe-only.yaml": _POLICY_HEAD + policy,
        **schemas.files(),
        **chart.files(),
    }


def _output(*arguments: str) -> str:
    """With no environment, so that nobody's GPU_TOP_* settings end up in the repository."""
    command = [sys.executable, "-m", "kubectl_gpu_top", *arguments]
    return subprocess.run(command, env={}, cwd=ROOT, capture_output=True, encoding="utf-8", check=True).stdout


if __name__ == "__main__":
    for name, content in files().items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(content, encoding="utf-8")
