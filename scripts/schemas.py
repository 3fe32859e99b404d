"""A JSON Schema for each command's `-o json`, from the types that the command declares."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

import msgspec

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core.attribution import model

_ENVELOPE = {
    "schema": Literal["gpu-top/v1"],
    "taken_at": datetime,
    "source": str,
    "context": str | None,
    "cluster": str | None,
    "sample_data": bool,
    "redacted": bool,
    "warnings": list[str],
    "nodes": list[model.NodeStatus],
}


def files() -> dict[str, str]:
    """Returns the text of each schema, by its path."""
    declared = {name: main.load(name).json_fields for name in main.COMMANDS}
    return {
        f"docs/schemas/{name}.json": json.dumps(_schema(name, fields), indent=1) + "\n"
        for name, fields in declared.items()
        if fields
    }


def _schema(command: str, declared: Mapping[str, Any]) -> dict[str, Any]:
    types = {"kind": Literal[command], **_ENVELOPE, **declared}
    fields: list[Any] = [(name, *kind) if isinstance(kind, tuple) else (name, kind) for name, kind in types.items()]
    document = msgspec.defstruct(command, fields)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(document)}
