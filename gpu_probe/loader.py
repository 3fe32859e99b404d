"""The stock image's command: runs the probe from a zip if its code has this hash. It must parse in Python 3.6."""

import binascii
import io
import os
import sys
import time


def refuse(source: str, why: str) -> None:
    """Prints a report that says only why the probe can't run, and exits."""
    sources = f'[{{"name":"{source}","status":"failed","detail":"{why}"}}]'
    report = f'{{"probe_version":"","sample":{{"taken_at":{time.time()}}},"sources":{sources}}}'
    print(f"GPU-TOP/2 data 0 {len(report)} {report}\nGPU-TOP/2 end 1 {binascii.crc32(report.encode()):08x}")
    sys.exit()


def code_in(archive: bytes) -> "dict[str, bytes]":
    """Returns a zip's files by name, without the licences, which installers place differently and nothing runs."""
    import zipfile

    with zipfile.ZipFile(io.BytesIO(archive)) as reader:
        return {name: reader.read(name) for name in reader.namelist() if not name.startswith("licenses/")}


def digest(code: "dict[str, bytes]") -> str:
    """Hashes the files' names and content. A zip's own bytes depend on the Python and the zlib that made it."""
    from hashlib import sha256

    parts = (sha256(name.encode()).digest() + sha256(code[name]).digest() for name in sorted(code))
    return sha256(b"".join(parts)).hexdigest()


def main(path: str, sha256: str, *arguments: str) -> int:
    if sys.hexversion < 0x030A0000:
        refuse("image", f"it has Python {sys.version_info[0]}.{sys.version_info[1]}")
    try:
        os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        refuse("image", "its C library is not glibc")
    try:
        zipfile, _, _, _ = map(__import__, ("zipfile", "hashlib", "ctypes", "zlib"))
    except ImportError as error:
        refuse("image", f"its Python lacks the module {error.name}")
    try:
        with open(path, "rb") as file:
            code = code_in(file.read())
    except Exception:  # A damaged zip fails in many ways.
        code = {}
    if digest(code) != sha256:
        refuse("code", "its hash is not the one in the pod's spec")
    # The volume can change at any time, and the importer may read a zip differently than zipfile does.
    # So imports read a new, nameless zip of just the files that were checked.
    copy = os.memfd_create("probe") if hasattr(os, "memfd_create") else os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR)
    with open(copy, "wb", closefd=False) as checked, zipfile.ZipFile(checked, "w") as writer:
        for name, content in code.items():
            writer.writestr(zipfile.ZipInfo(name), content)
    sys.path.insert(0, f"/proc/self/fd/{copy}")
    from gpu_probe import zip_entry

    return zip_entry.main(arguments)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
