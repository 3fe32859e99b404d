"""Removes what kubectl and shells put between the documents of a dump. Every line keeps its number."""

import re
from collections import Counter

from kubectl_gpu_top.files import documents

_START = re.compile(rb"\n==== START (logs for container \S+ of pod \S+) ====")
_END = re.compile(rb"==== END (logs for container \S+ of pod \S+) ====")
# Windows starts each of the joined outputs with a byte-order mark. One inside a value is left alone.
_MARK = re.compile(rb'\xef\xbb\xbf(?:(?<=\n...)|(?=\{\s*"\w))')
_REMARKS = rb"(?:Warning: |No resources found|Cluster info dumped to ).*"
# A pattern that starts with a line break is found much faster than one that starts with `^`.
_FIRST_REMARK, _LATER_REMARK = re.compile(_REMARKS), re.compile(b"\n" + _REMARKS)
_FAILURE = re.compile(rb"\n(?:Error from server|error: |Unable to connect to the server)")


def documents_only(text: bytes) -> bytes:
    """Returns the text without logs, warnings and byte-order marks. Raises if kubectl reported an error."""
    text = _MARK.sub(b"", without_logs(text))
    if failure := _FAILURE.match(b"\n" + text[:100]) or _FAILURE.search(text):
        line = text.count(b"\n", 0, failure.end() - 1) + 1
        raise documents.MalformedError(f"line {line}: kubectl reported an error there, so objects are missing")
    if remark := _FIRST_REMARK.match(text):
        text = text[remark.end() :]
    return _LATER_REMARK.sub(b"\n", text)


def without_logs(data: bytes) -> bytes:
    """Cuts the pods' logs out of a `kubectl cluster-info dump`."""
    if not _START.search(data):
        return data
    ends = Counter(_END.findall(data))
    kept, position = [], 0
    while start := _START.search(data, position):
        marker = b"==== END %b ====" % start[1]
        end = data.find(marker, start.end())
        # A pod that prints its own end marker could otherwise pass off the rest of its log as objects.
        if end < 0 or ends[start[1]] > 1:
            raise documents.MalformedError(
                f"it is unclear where the {start[1].decode(errors='replace')} end. "
                "Run kubectl cluster-info dump with --output-directory, and give that folder"
            )
        kept += [data[position : start.start()], b"\n" * data.count(b"\n", start.start(), end)]
        position = end + len(marker)
    return b"".join([*kept, data[position:]])
