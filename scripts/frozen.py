"""Freezes the client, with the probe and a Python, into one executable for this platform."""

import ast
import importlib.util
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from kubectl_gpu_top.probing import probe_zip
from scripts import frozen_entry

NAME = "kubectl-gpu_top"
_ROOT = Path(__file__).resolve().parents[1]
_PROBE, _CLIENT = _ROOT / "gpu_probe", _ROOT / "plugin/kubectl_gpu_top"
# Libraries import these only for features that we don't use. Every shared library is unpacked at every start.
_UNUSED = (
    *("_pytest", "grpc_tools", "hypothesis", "mypy", "pkg_resources", "pytest", "setuptools"),
    *("aiohttp", "cryptography", "IPython", "numpy", "PIL", "tzdata"),
    *("curses", "lib2to3", "pydoc_data", "readline", "sqlite3", "tkinter", "xmlrpc"),
)
_LIST_KUBERNETES = "import sys; from kubernetes import client, config; client.Configuration(); print(*sys.modules)"


def build(scratch: Path, default_image: str | None) -> Path:
    """Returns the executable, which lies in `scratch`."""
    image_file = scratch / frozen_entry.DEFAULT_IMAGE_FILE
    image_file.write_text(default_image or "")
    zip_file = scratch / probe_zip.NAME
    zip_file.write_bytes(probe_zip.packed().content)
    made = [(image_file, Path()), (zip_file, probe_zip.READY_MADE.resolve().parent.relative_to(_CLIENT.parent))]
    used, unused = _split_kubernetes()
    # The probe imports its sources by name, and Textual its widgets.
    hidden = [*_modules(_PROBE), *_modules(_CLIENT), *used]
    arguments = [
        *("--onefile", "--noupx", "--log-level=WARN", f"--name={NAME}", "--collect-submodules=textual.widgets"),
        "--collect-data=iso4217",  # PyInstaller finds chardet's data by itself.
        *(["--strip"] if sys.platform == "linux" else []),
        *(f"--{kind}path={scratch / kind}" for kind in ("dist", "work", "spec")),
        *(f"--paths={package.parent}" for package in (_PROBE, _CLIENT)),
        *(f"--hidden-import={module}" for module in hidden),
        *(f"--exclude-module={module}" for module in (*_UNUSED, *unused)),
        *(f"--add-data={file}:{directory}" for file, directory in [*made, *_data()]),
    ]
    subprocess.run([sys.executable, "-m", "PyInstaller", *arguments, frozen_entry.__file__], cwd=scratch, check=True)
    return scratch / "dist" / NAME


def packed(scratch: Path) -> set[Path]:
    """Returns the files that went into the executable, from PyInstaller's tables of (name, source, kind)."""
    work = scratch / "work" / NAME
    tables = (ast.literal_eval((work / name).read_text(encoding="utf-8")) for name in ("PYZ-00.toc", "PKG-00.toc"))
    entries = (entry for table in tables for part in table if isinstance(part, list) for entry in part)
    return {Path(entry[1]).resolve() for entry in entries if isinstance(entry, tuple) and entry[1]}


def _modules(package: Path) -> list[str]:
    paths = (file.relative_to(package.parent).with_suffix("") for file in sorted(package.rglob("*.py")))
    return [".".join(path.parts).removesuffix(".__init__") for path in paths]


def _data() -> Iterator[tuple[Path, Path]]:
    """Yields each of our files that is no module, with its directory in the executable."""
    for package in (_PROBE, _CLIENT):
        for file in sorted(package.rglob("*")):
            if file.is_file() and file.suffix not in (".py", ".pyc"):
                yield file, file.parent.relative_to(package.parent)


def _split_kubernetes() -> tuple[list[str], list[str]]:
    """Returns the modules that loading credentials needs, and the rest: a generated one for every API type."""
    spec = importlib.util.find_spec("kubernetes")
    assert spec is not None
    assert spec.origin is not None
    loaded = set(subprocess.check_output([sys.executable, "-c", _LIST_KUBERNETES], text=True).split())
    modules = _modules(Path(spec.origin).parent)
    return [name for name in modules if name in loaded], [name for name in modules if name not in loaded]
