"""Turns the bytes of a user's file into text. No other module chooses an encoding."""

import io
import re

# Given the choice of every encoding, chardet takes short Windows files for DOS code pages.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_CERTIFICATE = re.compile(r"-----BEGIN [A-Z0-9 ]+-----[\w\s+/=]+-----END [A-Z0-9 ]+-----", re.ASCII)


def open_text(data: bytes) -> io.TextIOWrapper:
    """Raises UnicodeError, here or while the text is read, if the bytes are not text."""
    import chardet

    # All of it is examined, since the one byte that tells may come late.
    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    if encoding is None:
        raise UnicodeError("it is not text")
    return io.TextIOWrapper(io.BytesIO(data), encoding, newline="")


def certificates(pem: bytes) -> str:
    """Leaves out the comments between the certificates, since `ssl` takes only ASCII. Raises ValueError."""
    blocks = _CERTIFICATE.findall(open_text(pem).read())
    if not blocks:  # Given none, `ssl` would trust the system's authorities instead.
        raise ValueError("the certificate authority has no certificate in PEM form")
    return "\n".join(blocks)
