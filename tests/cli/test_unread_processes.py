"""A process list that can't be read is never passed off as an empty one."""

import json

import pytest

from gpu_probe import wire
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.tui import frames
from tests.core import build
from tests.core.build import A, B, X, card, process, reading, report

SAID = "could not be read on node-1 device 1"


def second_unread(*processes):
    readings = [reading(A, *processes), wire.Reading(B, 90)]
    return build.facts(report([card(A), card(B, 1)], readings), [build.pod("ml/a")])


@pytest.mark.parametrize("flags", [[], ["-oprometheus"], ["-ocsv"], ["-ojson"], ["-ojson", "-nml"]])
@pytest.mark.parametrize("processes", [[], [process("ml/a")]])
def test_procs_names_the_device(gpu_top, tmp_path, flags, processes):
    snapshots.save(second_unread(*processes), str(tmp_path / "saved.json"))
    result = gpu_top("procs", "--from", "saved.json", *flags)
    assert SAID in result.stderr
    assert "No GPU process was found" not in result.stderr
    if "-ojson" in flags:
        assert any(SAID in each for each in json.loads(result.stdout)["warnings"])


def test_the_live_view_names_it_too():
    assert SAID in frames.Builder(selection.Selection()).build(second_unread()).trouble


def test_a_vms_card_and_a_sliced_one_have_no_list_to_miss():
    devices = [card(A, partitioned=True), build.mig(X), card(B, 1, driver="vfio-pci")]
    facts = build.facts(report(devices, [wire.Reading(A), wire.Reading(B)]))
    assert frames.Builder(selection.Selection()).build(facts).trouble == ""
