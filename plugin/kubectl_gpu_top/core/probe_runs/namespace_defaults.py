"""Writes and reads the settings that a cluster remembers, as annotations on the probes' Namespace."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.probe_runs import settings

# By field of `settings.Options`.
ANNOTATIONS = {
    "image": "gpu-top/image",
    "stock_image": "gpu-top/stock-image",
    "image_pull_secret": "gpu-top/image-pull-secret",
    "runtime_class": "gpu-top/runtime-class",
}
NAME_PATTERN = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
IMAGE_PATTERN = r"[A-Za-z0-9\[][-A-Za-z0-9_./:@\[\]]*"
_IMAGES = {"image", "stock_image"}
_REMEDY = "An administrator can correct it with kubectl gpu-top manifests or kubectl annotate. A flag overrides it."


class AnnotationError(errors.GpuTopError):
    """The Namespace records something that can't be used."""


def annotations(options: settings.Options) -> dict[str, str]:
    """Returns the annotations that record the user's settings. Defaults are left to each client."""
    values = {field: getattr(options, field) for field in ANNOTATIONS if field in options.origins}
    return {
        ANNOTATIONS[field]: value if isinstance(value, str) else ",".join(value)
        for field, value in values.items()
        if value
    }


def applied(options: settings.Options, recorded: Mapping[str, str]) -> settings.Options:
    """Returns the options, with recorded settings for those that the user left open. Both images are one choice."""
    decided = options.origins.keys() | (_IMAGES if _IMAGES & options.origins.keys() else set())
    texts = {field: recorded.get(key, "").strip() for field, key in ANNOTATIONS.items() if field not in decided}
    values = {field: _parsed(field, text, options) for field, text in texts.items() if text}
    if values.keys() >= _IMAGES:
        both = f"{ANNOTATIONS['image']} and {ANNOTATIONS['stock_image']}"
        raise AnnotationError(f"namespace {options.probe_namespace} has both {both}, and only one can run", _REMEDY)
    origins: dict[str, settings.Origin] = {**options.origins, **dict.fromkeys(values, "namespace")}
    if "stock_image" in values:
        values["image"] = None  # This sets aside an executable's default image.
    return dataclasses.replace(options, chosen_by=origins, **values)


def _parsed(field: str, text: str, options: settings.Options) -> Any:
    """Returns an annotation's value for one setting, or raises if it is no valid name."""
    is_list = field == "image_pull_secret"
    parts = text.replace(",", " ").split() if is_list else [text]
    pattern, what = (IMAGE_PATTERN, "an image's name") if field in _IMAGES else (NAME_PATTERN, "a Kubernetes name")
    for part in parts:
        if not re.fullmatch(pattern, part):
            where = f"the annotation {ANNOTATIONS[field]} of namespace {options.probe_namespace}"
            raise AnnotationError(f"{where} has {part[:100]!r}, which is not {what}", _REMEDY)
    return tuple(parts) if is_list else text
