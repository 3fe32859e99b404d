"""Which commands pay for the slow readings."""

import pytest

from gpu_probe import options


def asked_for_everything(cluster):
    return [options.parse(pod["spec"]["containers"][0]["args"]).slow_readings for pod in cluster.kubelets.arrivals]


@pytest.mark.parametrize(("command", "slow_readings"), [("top", False), ("nodes", False), ("audit", True)])
def test_only_findings_and_saved_files_need_the_slow_readings(cluster, run, tmp_path, command, slow_readings):
    cluster.add_node()
    run(command)
    run(command, "--save", str(tmp_path / "all.json"))
    assert asked_for_everything(cluster) == [slow_readings, True]
