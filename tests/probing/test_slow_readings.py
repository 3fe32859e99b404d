"""Which commands pay for the slow readings, and that saving on them breaks no earlier probe."""

import pytest

from gpu_probe import options, wire


def asked_for_everything(cluster):
    return [options.parse(pod["spec"]["containers"][0]["args"]).thorough for pod in cluster.kubelets.arrivals]


@pytest.mark.parametrize(("command", "thorough"), [("top", False), ("nodes", False), ("audit", True)])
def test_only_findings_and_saved_files_need_the_slow_readings(cluster, run, tmp_path, command, thorough):
    cluster.add_node()
    run(command)
    run(command, "--save", str(tmp_path / "all.json"))
    assert asked_for_everything(cluster) == [thorough, True]


def test_a_probe_that_knows_no_quick_mode_is_read_in_full(cluster, run):
    older = cluster.add_node(sources=[wire.Source("options", "failed", "probe 0.1.0 ignored --quick")])
    result = run()
    assert (result.nodes_read, result.stderr) == ([older], "")
