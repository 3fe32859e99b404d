import json
import re
from datetime import timedelta

import pytest

from kubectl_gpu_top.files import snapshots
from tests.core import build

KEY = {"GPU_TOP_REDACT_KEY": "a secret that is long enough"}


@pytest.fixture
def site(tmp_path):
    """Writes a.json, b.json with another holder, and api.json without probes."""
    for name, holder in (("a", "acme-ml/acme-one"), ("b", "acme-ml/acme-two")):
        pods = [
            build.pod(holder, {build.GPU: "1"}, labels={"acme.com/team": "acme-red", "rank": "7"}),
            build.pod("acme-web/acme-site", {build.GPU: "1"}, labels={"acme.com/team": "acme-blue", "rank": "2"}),
        ]
        held = [build.holding(holder, build.A), build.holding("acme-web/acme-site", build.B)]
        facts = build.facts(build.report([build.card(), build.card(build.B, 1)], holdings=held), pods, context="acme")
        snapshots.save(facts, str(tmp_path / f"{name}.json"))
    snapshots.save(build.facts(taken_at=build.NOW - timedelta(days=1)), str(tmp_path / "api.json"))


def test_diff_lists_changes_in_the_standard_envelope(gpu_top, site):
    result = gpu_top("diff", "a.json", "b.json", "-o", "json", "--sort-by", "before")
    document = json.loads(result.stdout)
    change = next(each for each in document["changes"] if each["change"] == "holders")
    assert (result.returncode, document["schema"], document["kind"]) == (0, "gpu-top/v1", "diff")
    assert (change["uuid"], change["before"], change["after"]) == (build.A, ["acme-ml/acme-one"], ["acme-ml/acme-two"])


def test_diff_says_what_it_could_not_compare_and_what_looks_wrong(gpu_top, site):
    result = gpu_top("diff", "a.json", "api.json")
    assert result.returncode == 3
    assert "Not compared" in result.stdout
    assert "contexts differ" in result.stderr
    assert "B is older than A" in result.stderr


def test_the_demo_equals_itself_and_one_file_is_not_enough(gpu_top):
    result = gpu_top("diff", "--demo")
    assert "Sample data" in result.stderr
    assert "No changes" in result.stderr
    assert gpu_top("diff", "a.json").returncode == 2


def test_redacted_files_can_be_compared_only_if_they_share_a_key(gpu_top, site):
    for source, target, env in (("a", "a1", KEY), ("b", "b1", KEY), ("b", "b2", {})):
        gpu_top("--from", f"{source}.json", "--redact", "--save", target, env=env)
    shared = gpu_top("diff", "a1", "b1", "-o", "csv")
    assert "holders" in shared.stdout
    assert "acme" not in shared.stdout + shared.stderr
    assert gpu_top("diff", "a1", "b.json", "--redact", "-o", "csv", env=KEY).stdout == shared.stdout
    refused = gpu_top("diff", "a1", "b2")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "different keys" in refused.stderr


@pytest.mark.parametrize("selection", ["-n acme-ml", "-l acme.com/team=acme-red", "-l rank>5 --node node-1"])
def test_selections_and_groupings_take_the_real_names(gpu_top, site, selection):
    flags = ("--redact", "--group-by", "label:acme.com/team", "-o", "json", *selection.split())
    result = gpu_top("waste", "--from", "a.json", *flags)
    document = json.loads(result.stdout)
    assert len(document["rows"]) == 1
    assert '"name": "value-' in result.stdout
    assert "acme" not in result.stdout + result.stderr


@pytest.mark.parametrize("command", ["top -o json", "procs -o prometheus", "audit -o wide", "capacity -o yaml"])
def test_no_name_of_the_demo_is_printed_or_saved(gpu_top, tmp_path, command):
    real = snapshots.demo()
    devices = [device for probe in real.probes.values() if probe.report for device in probe.report.devices]
    metadata = [each.metadata for each in (*real.nodes, *real.pods, *real.owners, *real.vmis, *real.claims)]
    secrets = {name for each in metadata for name in (each.name, each.namespace, each.uid)}
    secrets |= {name for each in devices for name in (each.uuid, each.serial)}
    secrets |= {each.ip_address for vmi in real.vmis for each in vmi.status.interfaces}
    result = gpu_top(*command.split(), "--demo", "--redact", "--save", "out.json")
    assert result.returncode in (0, 3)
    printed = result.stdout + result.stderr + (tmp_path / "out.json").read_text()
    values = re.sub(r'"\w+":|(?m:^[ -]*\w+:)', "", printed)
    assert [name for name in secrets if name and re.search(rf"\b{re.escape(name)}\b", values)] == []


def test_a_key_that_could_be_guessed_is_refused_before_anything_is_read(gpu_top):
    result = gpu_top("--redact", env={"GPU_TOP_REDACT_KEY": "x" * 15})
    assert result.returncode == 2
    assert "GPU_TOP_REDACT_KEY has fewer than 16 characters" in result.stderr
    assert gpu_top("--demo", "--redact", env={"GPU_TOP_REDACT_KEY": "x" * 16}).returncode == 0
