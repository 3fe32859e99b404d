"""Gathers the licences of the code that PyInstaller packed, which must travel with the executable."""

import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Set
from importlib import metadata
from pathlib import Path

NAME = "THIRD-PARTY-NOTICES"
_LICENCE_FILE = re.compile(r"(licen[cs]e|copying|notice)[^/]*(?<!\.py)(?<!\.pyc)$", re.IGNORECASE)


def text(packed: Set[Path]) -> str:
    """Returns the notices. `packed` holds the resolved paths of the executable's modules and libraries."""
    sections = {f"Python {sys.version.split()[0]}": _read([Path(sysconfig.get_path("stdlib"), "LICENSE.txt")])}
    others = set(packed)
    for package in metadata.distributions():
        files = {Path(str(file.locate())).resolve() for file in package.files or ()}
        if package.name != "kubectl-gpu-top" and files & packed:
            stated = package.metadata.json.get("license_expression") or package.metadata.json.get("license") or ""
            licences = _read(file for file in files if _LICENCE_FILE.match(file.name))
            sections[f"{package.name} {package.version}"] = licences or str(stated)
        others -= files
    for library in others:
        if re.match(r"lib(?!python).*\.(so|dylib)", library.name):
            sections[library.name] = _read(_system_licence_files(library))
    return "\n".join(
        f"==== {title} ====\n\n{body.strip() or 'No licence file was found beside it; see its own project.'}\n"
        for title, body in sorted(sections.items(), key=lambda section: section[0].lower())
    )


def _read(files: Iterable[Path]) -> str:
    return "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in sorted(files) if file.is_file())


def _system_licence_files(library: Path) -> Iterator[Path]:
    # It is looked up by name, since dpkg knows a library under /lib or /usr/lib, whichever its package says.
    for line in _lines("dpkg-query", "--search", f"*/{library.name}")[:1]:
        yield Path("/usr/share/doc", line.partition(":")[0], "copyright")
    yield from map(Path, _lines("rpm", "--query", "--licensefiles", "--file", str(library)))


def _lines(*command: str) -> list[str]:
    if not shutil.which(command[0]):
        return []
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
