"""Turns the bytes of a user's file into text. No other module chooses an encoding."""

import io
import re

from kubectl_gpu_top.core import errors

# Given the choice of every encoding, chardet takes short Windows files for DOS code pages.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_COLOUR_CODE = re.compile(rb"\x1b\[[0-9;]+m")
_CERTIFICATE = re.compile(r"-----BEGIN [A-Z0-9 ]+-----[\w\s+/=]+-----END [A-Z0-9 ]+-----", re.ASCII)


def open_text(data: bytes) -> io.TextIOWrapper:
    """Returns the bytes as text. Raises UnicodeError, here or while it is read, if they are not text."""
    import chardet

    # All of it is examined, since the one byte that tells may come late.
    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    if encoding is None:
        raise UnicodeError("it is not text")
    return io.TextIOWrapper(io.BytesIO(data), encoding, newline="")


def refuse_colour_codes(data: bytes, path: str) -> None:
    """Raises for output that was meant for a terminal, which would else look like a syntax error."""
    if code := _COLOUR_CODE.search(data):
        line = data.count(b"\n", 0, code.start()) + 1
        remedy = "Save it again with colours turned off, as with jq -M, yq -M or NO_COLOR=1."
        raise errors.GpuTopError(f"{path} holds a terminal's colour codes, first on line {line}", remedy)


def certificates(pem: bytes) -> str:
    """Returns the PEM blocks without the comments between them, as `ssl` takes only ASCII. Raises ValueError."""
    blocks = _CERTIFICATE.findall(open_text(pem).read())
    if not blocks:  # Given none, `ssl` would trust the system's authorities instead.
        raise ValueError("the certificate authority has no certificate in PEM form")
    return "\n".join(blocks)
