"""A verdict says what it is a verdict on, and agrees with its reason."""

import json

import pytest


def test_the_table_of_nodes_calls_the_status_the_probes_and_programs_keep_its_name(gpu_top):
    table = gpu_top("nodes", "--demo", "--sort-by", "status").stdout
    assert table.split()[:2] == ["NODE", "PROBE"]
    assert gpu_top("nodes", "--demo", "-o", "csv").stdout.startswith("name,status,")


def test_no_check_passes_with_a_finding_as_its_reason(gpu_top):
    document = json.loads(gpu_top("audit", "--demo", "--checks", "-o", "json").stdout)
    noted = [check for check in document["checks"] if check["result"] == "passed" and check["severity"]]
    assert {"idle-grant", "old-driver"} <= {check["check"] for check in noted}
    assert all(check["reason"].startswith("no warning or critical finding; audit lists ") for check in noted)


@pytest.mark.parametrize(
    ("flags", "verdict"), [((), "Needs attention."), (("--checks",), "Reject."), (("--expect", "gpus=4"), "Reject.")]
)
def test_only_an_acceptance_test_rejects(gpu_top, flags, verdict):
    assert f"<h2><b>{verdict}</b>" in gpu_top("audit", "--demo", "-o", "html", *flags).stdout
