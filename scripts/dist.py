"""Builds the wheel, and this platform's executable with its Krew archive and manifest."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gpu_probe
from scripts import frozen, krew, notices

_ROOT = Path(__file__).resolve().parents[1]


def wheel(directory: Path) -> Path:
    """Builds the wheel from a copy: setuptools would pack deleted modules that the checkout's build/ keeps."""
    with tempfile.TemporaryDirectory() as source:
        for name in ("gpu_probe", "plugin"):
            shutil.copytree(
                _ROOT / name, Path(source, name), ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
            )
        for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(_ROOT / name, source)
        command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
        subprocess.run(command, cwd=source, stdout=subprocess.DEVNULL, check=True)
        (built,) = Path(source).glob("dist/*.whl")
        return Path(shutil.copy(built, directory))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.dist", description=__doc__)
    parser.add_argument("--default-image", metavar="IMAGE", help="the probe image that the executable uses by default")
    parser.add_argument("--url-base", metavar="URL", help="where the archive will be served")
    parser.add_argument("--output", type=Path, default=_ROOT / "dist", metavar="DIRECTORY", help="default: dist/")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    print(wheel(arguments.output))
    with tempfile.TemporaryDirectory() as scratch:
        executable = Path(shutil.copy(frozen.build(Path(scratch), arguments.default_image), arguments.output))
        licences = arguments.output / notices.NAME
        licences.write_text(notices.text(frozen.packed(Path(scratch))), encoding="utf-8")
    archive = krew.pack([executable, licences], gpu_probe.__version__, arguments.output)
    print(executable, archive, krew.write_manifest([archive], arguments.url_base), sep="\n")


if __name__ == "__main__":
    main()
