"""Validates the names and kinds that the API server takes as free text, such as those in an owner reference.

A tenant can put anything there, up to a megabyte of it. What no real object could be called is replaced as the object
is read, so the rest of the program may treat these like any other name.
"""

import hashlib
import re

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,252}")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,62}")
_ADDRESS = re.compile(r"[0-9A-Fa-f:.]{1,45}(/[0-9]{1,3})?")
_RESOURCE = re.compile(f"{_NAME.pattern}(/{_NAME.pattern})?")


def name(text: str) -> str:
    return _valid_or_replaced(text, _NAME, "invalid-name-")


def kind(text: str) -> str:
    return _valid_or_replaced(text, _KIND, "InvalidKind-")


def resource(text: str) -> str:
    """Validates a resource's name, which may have a domain before it, as in `nvidia.com/gpu`."""
    return _valid_or_replaced(text, _RESOURCE, "invalid-name-")


def address(text: str) -> str:
    """Validates a VM's IP address, which is whatever the agent in its guest reports. An invalid one becomes empty."""
    return text if _ADDRESS.fullmatch(text) else ""


def _valid_or_replaced(text: str, valid: re.Pattern[str], prefix: str) -> str:
    """Replaces invalid text with a hash, so that references to one owner still match, and no others."""
    if not text or valid.fullmatch(text):
        return text
    return prefix + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
