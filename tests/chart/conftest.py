import json
import subprocess

import pytest
import yaml

from tests.lab import helm as lab_helm


@pytest.fixture(scope="session")
def helm_program():
    if reason := lab_helm.unsupported_reason():
        pytest.skip(reason)
    return lab_helm.fetch()


@pytest.fixture
def helm(helm_program, clean_environment):
    """Runs a command on the chart with the given values, for a release in the namespace `tools`."""

    def run(*command, values, kubernetes="1.30.0-gke.1"):
        flags = ["--namespace=tools", f"--kube-version={kubernetes}", "--values=-"]
        return subprocess.run(
            [helm_program, *command, lab_helm.CHART, *flags],
            input=json.dumps(values),
            env=clean_environment,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    return run


@pytest.fixture
def render(helm):
    def run(values, **options):
        result = helm("template", values=values, **options)
        assert result.returncode == 0, result.stderr
        return list(filter(None, yaml.safe_load_all(result.stdout)))

    return run


@pytest.fixture
def everything():
    """Values that turn every part on."""
    return {
        "probe": {"namespace": "probes", "image": "example.com/gpu-probe:1"},
        "client": {"image": "example.com/gpu-top:1"},
        "report": {"enabled": True},
        "audit": {"enabled": True, "webhookSecret": {"name": "hook"}},
        "waste": {"enabled": True, "webhookSecret": {"name": "finance", "key": "slack"}},
        "serve": {"enabled": True, "serviceMonitor": {"enabled": True}},
    }
