"""A JSON Schema for each command's `-o json`, from the types that are printed."""

import json
from datetime import datetime
from typing import Any, Literal

import msgspec

from kubectl_gpu_top.core.answers import (
    capacity,
    checklist,
    demand,
    describe,
    diff,
    drain,
    findings,
    inventory,
    links,
    mig_advice,
    showback,
    summaries,
    vms,
    waste,
)
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.core.answers.why import rows as why_rows
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.history import bill, past_use
from kubectl_gpu_top.core.probe_runs import doctor_checks, leftovers

_ENVELOPE = {
    "schema": Literal["gpu-top/v1"],
    "taken_at": datetime,
    "source": str,
    "context": str | None,
    "sample_data": bool,
    "redacted": bool,
    "warnings": list[str],
    "nodes": list[model.NodeStatus],
}
_PRICED = {"currency": str | None, "price_sources": list[str]}
_BODIES: dict[str, dict[str, Any]] = {
    "top": {"gpus": list[model.Gpu]},
    "pods": {"pods": list[summaries.PodUse]},
    "procs": {"processes": list[summaries.ProcessUse]},
    "nodes": {"nodes": list[summaries.NodeUse]},
    "waste": {"rows": list[waste.Row], "total": waste.Total, "hours_per_month": int, **_PRICED},
    "jobs": {"jobs": list[job_rows.Job], "currency": str | None},
    "why": {"waiting": list[why_rows.Row], "currency": str | None},
    "capacity": {
        "rows": list[capacity.Row],
        "totals": list[capacity.Total],
        "pending": list[demand.Demand],
        "instances": list[vms.Instance],
    },
    "audit": {"findings": list[findings.Finding], "inventory": list[inventory.Card]},
    "describe": {
        "describes": describe.Kind,
        "nodes": list[summaries.NodeUse],
        "pods": list[summaries.PodUse],
        "cards": list[inventory.Card],
        "gpus": list[model.Gpu],
        "links": list[links.CardLinks],
        "ports": list[links.Port],
        "processes": list[summaries.ProcessUse],
        "findings": list[findings.Finding],
        "checks": list[checklist.Check],
        "drain": drain.Drain | None,
        "deleted_pods": list[str],
    },
    "diff": {"changes": list[diff.Change], "not_compared": list[diff.NotCompared], "compared_with": dict[str, Any]},
    "history": {
        "rows": list[past_use.Row],
        "total": past_use.Row,
        "group_by": str,
        "window": dict[str, Any],
        **bill.Bill.__annotations__,
        "mig_fits": list[mig_advice.Fit],
        "gpu_hours_used_jointly": float,
        **_PRICED,
    },
    "doctor": {"checks": list[doctor_checks.Check]},
    "cleanup": {"runs": list[leftovers.Outcome]},
}
_OPTIONAL: dict[str, list[tuple[str, Any, Any]]] = {
    "audit": [("checks", list[checklist.Check], [])],
    "pods": [
        ("groups", list[showback.Group], []),
        ("total", showback.Group | None, None),
        ("group_by", str, ""),
        ("mig_fits", list[mig_advice.Fit], []),
        ("window_seconds", float, 0),
        ("currency", str | None, "USD"),
        ("hours_per_month", int, 0),
        ("price_sources", list[str], []),
    ],
    "jobs": [("ranks", list[job_rows.RankRow], [])],
    "waste": [("groups", list[waste.Total], []), ("group_by", str, "")],
}


def files() -> dict[str, str]:
    return {f"docs/schemas/{kind}.json": json.dumps(_schema(kind), indent=1) + "\n" for kind in _BODIES}


def _schema(kind: str) -> dict[str, Any]:
    fields: dict[str, Any] = {"kind": Literal[kind], **_ENVELOPE, **_BODIES[kind]}
    document = msgspec.defstruct(kind, [*fields.items(), *_OPTIONAL.get(kind, [])])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(document)}
