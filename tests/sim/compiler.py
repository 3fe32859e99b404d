"""Compiles the sources in libnvml/, once for each set of exported symbols."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

SONAME = "libnvidia-ml.so.1"

_SOURCES = Path(__file__).with_name("libnvml")
_FLAGS = ["-std=gnu11", "-Wall", "-Wextra", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{SONAME}"]


def build(missing: Iterable[str] = ()) -> Path:
    # In a version script an exact name outranks a pattern, which is what hides the missing symbols.
    exports = "{ global: nvml*; local: " + "".join(f"{name}; " for name in sorted(set(missing))) + "*; };\n"
    sources = sorted(_SOURCES.glob("*.[ch]"))
    digest = hashlib.sha256(repr((exports, _FLAGS, platform.machine(), [p.read_bytes() for p in sources])).encode())
    cache = Path(tempfile.gettempdir(), f"gpu-top-sim-{os.getuid()}")
    library = cache / f"{digest.hexdigest()[:20]}.so"
    if library.exists():
        return library

    cache.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        script, output = Path(scratch, "exports.map"), Path(scratch, SONAME)
        script.write_text(exports)
        compiler = ["cc"] if shutil.which("cc") else [sys.executable, "-m", "ziglang", "cc"]
        units = [path for path in sources if path.suffix == ".c"]
        command = [*compiler, *_FLAGS, f"-Wl,--version-script={script}", "-o", output, *units, "-ldl"]
        result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)
        if result.returncode:
            raise RuntimeError(f"cannot compile the simulated driver, which needs cc or ziglang:\n{result.stderr}")
        output.replace(library)
    return library
