"""The kinds of text that a snapshot holds. A field's kind tells `--redact` what to do with it.

A plain `str` is replaced unless the client's `core/privacy/redaction.py` has a rule for that field.
"""

from typing import Annotated

Public = Annotated[str, "public"]  # It describes hardware or comes from a fixed set, and is kept.
Dropped = Annotated[str, "dropped"]  # It is emptied.
Secret = Annotated[str, "secret"]  # Only the fact that there was text is kept.
Message = Annotated[str, "message"]  # Only the phrases that are known to name nothing are kept.

# A name gets a pseudonym, which is the same wherever that name appears.
NodeName = Annotated[str, "node"]
Namespace = Annotated[str, "namespace"]
PodName = Annotated[str, "pod"]
WorkloadName = Annotated[str, "workload"]
ContainerName = Annotated[str, "container"]
ContainerId = Annotated[str, "container-id"]
Uid = Annotated[str, "uid"]
ClaimName = Annotated[str, "claim"]
DeviceName = Annotated[str, "device"]
DriverName = Annotated[str, "driver"]
ResourceName = Annotated[str, "resource"]
