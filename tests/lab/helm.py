"""Fetches Helm. It needs no root and no cluster, so tests of the chart's text use it too."""

import os
import platform
import sys
from pathlib import Path

from tests.lab import cache, tools

DEFAULT_VERSION = "3.19"
CHART = cache.PROJECT / "manifests/chart"


def unsupported_reason() -> str | None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "Helm is fetched only for Linux on x86-64"
    return None


def fetch() -> Path:
    version = os.environ.get("GPU_TOP_LAB_HELM") or DEFAULT_VERSION
    return tools.conda_environment(f"helm-{version}", f"kubernetes-helm={version}") / "bin/helm"
