import json

from kubectl_gpu_top.files import snapshots
from tests.core import build


def test_waste_posts_measured_rows_once_whatever_audit_does_with_the_state(gpu_top, hook):
    arguments = ("--demo", "--webhook", hook.url, "--state", "state.json", "-o", "json")
    rows = json.loads(gpu_top("waste", *arguments).stdout)["rows"]
    gpu_top("audit", *arguments)
    assert gpu_top("waste", *arguments).returncode == 0
    assert [body["kind"] for body in hook.bodies] == ["waste", "audit"]
    assert hook.bodies[0]["rows"] == [row for row in rows if row["reason"] != "unmeasured"] != []


def test_what_is_unmeasured_is_worth_no_post(gpu_top, hook, tmp_path):
    snapshots.save(build.facts(pods=[build.pod("ml/a", {build.GPU: "1"})]), str(tmp_path / "now.json"))
    assert "unmeasured" in gpu_top("waste", "--from", "now.json", "--webhook", hook.url).stdout
    assert hook.bodies == []


def test_a_failed_delivery_still_prints_the_waste(gpu_top, hook):
    hook.replies = [(403, {})]
    done = gpu_top("waste", "--demo", "--webhook", hook.url, "--webhook-format", "slack")
    assert done.returncode == 5
    assert "jupyter-0" in done.stdout
    assert "notebooks/jupyter: compute-idle" in json.dumps(hook.bodies)
