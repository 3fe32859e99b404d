"""A live run hears any operator's refusal, and knows more than a dump of what is gone."""

import pytest

from tests.why import api, test_command
from tests.why.test_command import cluster, reasons, run  # noqa: F401 (these are fixtures)
from tests.why.test_events import RAY, refusal

OF_RAY = refusal(RAY, "ray.io/v1", "FailedToCreateWorkerPod")
CASES = {
    "an operator is refused": ([api.quota(), OF_RAY], {"acme-ray": "quota"}),
    "the only quota is gone": ([OF_RAY], {}),
    "the only Job is gone": ([api.quota(), refusal(("Job", "acme-gone"), "batch/v1", "FailedCreate")], {}),
}


@pytest.mark.parametrize(("items", "expected"), CASES.values(), ids=CASES)
def test_a_refusal_counts_until_it_is_over(cluster, run, monkeypatch, items, expected):  # noqa: F811
    monkeypatch.setattr(test_command, "ITEMS", [api.node(), *items])
    assert reasons(run("why", *cluster.flags, "-o", "json")) == expected
    (listing,) = (request for request in cluster.requests if request.path.endswith("/events"))
    assert all(term.startswith("reason!=") for term in listing.query["fieldSelector"].split(","))
