"""Particular things that a tenant could try, each with the output that it must get."""

import json

import msgspec
import pytest

from kubectl_gpu_top.render import formats, listing, screen, why
from tests.core import build
from tests.why import api


@pytest.mark.parametrize("shell", ["kubectl", "bash", "zsh", "fish"])
def test_no_shell_is_offered_a_word_that_it_would_expand(gpu_top, tmp_path, shell):
    pods = [api.pod("innocent"), api.pod("owned", owner=("Thing", "$(id)")), api.pod("a b"), api.pod("`id`")]
    (tmp_path / "dump.json").write_text(json.dumps(api.listed(api.node(), *pods)))
    if shell == "kubectl":
        result = gpu_top("__complete", "why", "--from", "dump.json", "")
    else:
        typed = {"COMP_WORDS": "kubectl-gpu_top why --from dump.json ", "COMP_CWORD": "" if shell == "fish" else 4}
        result = gpu_top(env=typed | {"_GPU_TOP_COMPLETE": f"{shell}_complete"})
    assert "innocent" in result.stdout
    assert not set("$` ") & set(result.stdout)


def test_a_very_wide_cell_stays_whole_and_widens_no_other_row():
    rows = [{"name": name, "gpus": 1} for name in ("short", "w" * 100_000, "漢字")]
    columns = [listing.Column("NAME", "name"), listing.Column("GPUS", "gpus")]
    table = formats.table(listing.Listing("", "", columns, [listing.Group(rows, [])], ""), False, True, False)
    assert table.splitlines() == ["NAME    GPUS", "short   1", "w" * 100_000 + " " * 8 + "1", "漢字    1"]


def test_a_long_value_in_an_affinity_is_quoted_only_in_part():
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["w" * 1000]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    (row,) = api.why(api.facts(api.node(), api.pod(spec={"affinity": {"nodeAffinity": required}})))
    assert f"pool={'w' * 63}..." in row.message


def test_a_process_cannot_write_to_the_terminal_through_a_metrics_label(gpu_top, tmp_path):
    reading = build.reading(build.A, build.process(None, name="\x1b[2J\x07"))
    facts = build.facts(build.report([build.card()], [reading]))
    (tmp_path / "saved.json").write_bytes(msgspec.json.encode(facts))
    assert r'name="\\x1b[2J\\x07"' in gpu_top("procs", "--from", "saved.json", "-o", "prometheus").stdout


@pytest.mark.parametrize("width", [80, 100, 160, 240])
def test_a_terminal_never_gets_a_command_in_two_lines(width):
    name = "a-" * 25 + "reboot"
    waiting = api.why(api.facts(api.node(), api.controller("Job", name, spec={"suspend": True})))
    table = screen.Screen(width, colour=False).table(why.build(waiting, "USD", were_probed=False))
    assert f"""kubectl patch job {name} -n acme --type merge -p '{{"spec":{{"suspend":false}}}}'\n""" in table
