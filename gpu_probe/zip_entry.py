"""Starts the probe from a zip file. Compiling is most of its cost: the official images have no bytecode at all."""

import os
import sys
import zipimport
from collections.abc import Sequence


class _Importer(zipimport.zipimporter):
    def get_filename(self, fullname: str) -> str:
        """Returns a module's path. The inherited method compiles it to answer, so each import would compile twice."""
        stem = os.path.join(self.archive, *fullname.split("."))
        return f"{stem}/__init__.py" if self.is_package(fullname) else f"{stem}.py"


def main(arguments: Sequence[str]) -> int:
    sys.path_hooks.insert(0, _Importer)
    sys.path_importer_cache.clear()
    os.environ["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = "python"  # The image may ask for its own compiled one.
    from gpu_probe import run

    return run.main(arguments)
