"""Every test here runs on one shared lab, which is reset after each."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.lab import Lab, NodeSpec, unsupported_reason

NODES = (NodeSpec("gpu-1"), NodeSpec("gpu-2", kubelet_root="/var/lib/elsewhere/k8s"), NodeSpec("gpu-3"))


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by the mark.
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    reason = unsupported_reason()
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.lab)
            item.add_marker(pytest.mark.xdist_group("lab"))  # one worker has the lab, and another runs all else
            if reason:
                item.add_marker(pytest.mark.skip(reason=reason))
    # By then the other worker has built the executable, so the lab doesn't stand idle for it.
    items.sort(key=lambda item: item.path == Path(__file__).with_name("test_executable.py"))


@pytest.fixture(scope="session")
def cluster() -> Iterator[Lab]:
    with Lab(NODES) as lab:
        lab.apply_manifests()
        yield lab


@pytest.fixture
def lab(cluster: Lab) -> Iterator[Lab]:
    """Three Ready nodes with no GPU, driver, GPU label or pod."""
    yield cluster
    cluster.reset()
