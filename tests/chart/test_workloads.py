"""The CronJobs and `serve`."""

import json
import signal
import socket
import subprocess
import sys

import pytest
import yaml

from kubectl_gpu_top.cli import flags
from kubectl_gpu_top.files import snapshots
from tests.connection import server
from tests.core import build

pytestmark = pytest.mark.build


def find(objects, kind, command):
    (found,) = (each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, f"gpu-top-{command}"))
    return found


def pod_of(objects, command):
    if command == "serve":
        return find(objects, "Deployment", command)["spec"]["template"]
    return find(objects, "CronJob", command)["spec"]["jobTemplate"]["spec"]["template"]


def container_of(objects, command):
    return pod_of(objects, command)["spec"]["containers"][0]


def test_every_pod_is_unprivileged_and_takes_the_client_values(render, everything):
    volume, mount = {"name": "prices", "configMap": {"name": "prices"}}, {"name": "prices", "mountPath": "/prices"}
    placement = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"pool": "system"}}
    variable = {"name": "HTTPS_PROXY", "value": "http://proxy:3128"}
    everything["client"] |= placement | {"imagePullSecrets": ["pull"], "resources": {"limits": {"memory": "2Gi"}}}
    everything["client"] |= {"volumes": [volume], "volumeMounts": [mount], "env": [variable]}
    objects = render(everything)
    for command in ("report", "audit", "waste", "serve"):
        pod, container = pod_of(objects, command)["spec"], container_of(objects, command)
        assert pod["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert pod == pod | placement | {"imagePullSecrets": [{"name": "pull"}]}
        assert (pod["volumes"][-1], container["volumeMounts"][-1], container["env"][-1]) == (volume, mount, variable)
        assert container["resources"]["limits"] == {"memory": "2Gi"}


def test_serve_only_reads_and_a_cron_job_also_probes_and_keeps_its_own_state(render, everything):
    objects = render(everything)

    def roles(command):
        account = {"kind": "ServiceAccount", "name": pod_of(objects, command)["spec"]["serviceAccountName"]}
        bindings = (each for each in objects if account | {"namespace": "tools"} in each.get("subjects", ()))
        return {(each["metadata"].get("namespace"), each["roleRef"]["name"]) for each in bindings}

    defined = {(each["metadata"].get("namespace"), each["metadata"]["name"]) for each in objects if "rules" in each}
    assert roles("serve") == {(None, "gpu-top-reader")}
    for command in ("report", "audit", "waste"):
        name = f"gpu-top-{command}"
        assert roles(command) == {(None, "gpu-top-reader"), ("probes", "gpu-top-prober"), ("tools", name)} <= defined
        assert find(objects, "Role", command)["rules"] == [
            {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": ["get", "patch"]}
        ]
        assert "data" not in find(objects, "ConfigMap", command)
        assert f"--state-configmap=tools/{name}" in container_of(objects, command)["args"]


def test_runs_never_overlap_or_retry_and_their_deadline_allows_for_the_window(render, everything):
    everything["policy"] = False
    everything["waste"] |= {"durationSeconds": 2_000_000, "timeoutSeconds": 60}  # Helm would print a float as 2e+06
    objects = render(everything)
    schedule, container = find(objects, "CronJob", "waste")["spec"], container_of(objects, "waste")
    job = schedule["jobTemplate"]["spec"]
    assert (schedule["concurrencyPolicy"], job["backoffLimit"]) == ("Forbid", 0)
    assert (job["activeDeadlineSeconds"], container["args"][-1]) == (2_000_060, "--duration=2000000s")
    secret = {"secretKeyRef": {"name": "finance", "key": "slack"}}
    assert {"name": "GPU_TOP_WEBHOOK", "valueFrom": secret} in container["env"]


def test_the_deadline_allows_for_a_second_look_unless_a_duration_rules_that_out(render, everything):
    def limits(values):
        objects = render(everything | {"report": {"enabled": True, "timeoutSeconds": 1} | values})
        durations = [each for each in container_of(objects, "report")["args"] if each.startswith("--duration")]
        return find(objects, "CronJob", "report")["spec"]["jobTemplate"]["spec"]["activeDeadlineSeconds"], durations

    assert limits({}) == (181, [])
    assert limits({"durationSeconds": 30}) == (31, ["--duration=30s"])


def test_report_has_a_webhook_only_if_a_secret_is_named(render, everything):
    def secrets():
        return [each["valueFrom"] for each in container_of(render(everything), "report")["env"] if "valueFrom" in each]

    assert secrets() == []
    everything["report"]["webhookSecret"] = {"name": "hook"}
    assert secrets() == [{"secretKeyRef": {"name": "hook", "key": "url"}}]


@pytest.mark.parametrize("prices", ["model,price (EUR)\nH100,3\n", '{"currency": "EUR", "prices": {"H100": 3}}'])
def test_every_cron_job_gets_the_name_the_owner_label_and_prices_that_the_client_can_read(
    render, everything, gpu_top, tmp_path, prices
):
    name = 'eu: "1" #2'
    objects = render(
        everything | {"clusterName": name, "ownerLabel": "team", "prices": {"file": prices, "hourlyRate": 2}}
    )
    ((key, text),) = find(objects, "ConfigMap", "prices")["data"].items()
    shared = [f"--cluster-name={name}", "--owner-label=team", f"--prices=/etc/gpu-top-prices/{key}", "--hourly-rate=2"]
    for command in ("report", "audit", "waste"):
        pod, container = pod_of(objects, command)["spec"], container_of(objects, command)
        assert set(shared) <= set(container["args"])
        assert {"name": "gpu-top-prices", "configMap": {"name": "gpu-top-prices"}} in pod["volumes"]
        assert {"name": "gpu-top-prices", "mountPath": "/etc/gpu-top-prices"} in container["volumeMounts"]

    (tmp_path / key).write_text(text)
    arguments = [each for each in container_of(objects, "report")["args"] if not each.startswith("--state")]
    result = gpu_top(*(each.replace("/etc/gpu-top-prices", str(tmp_path)) for each in arguments), "--demo", "-ojson")
    report = json.loads(result.stdout)
    assert (report["cluster"], report["currency"], report["items"][0]["hourly_cost"]) == (name, "EUR", 12)


@pytest.mark.parametrize(("rate", "flags"), [("", []), (0, ["--hourly-rate=0"]), ("2.5", ["--hourly-rate=2.5"])])
def test_a_rate_of_zero_is_a_price_and_an_empty_one_is_none(render, everything, rate, flags):
    arguments = container_of(render(everything | {"prices": {"hourlyRate": rate}}), "report")["args"]
    assert [each for each in arguments if each.startswith("--hourly-rate")] == flags


def test_values_kept_from_a_chart_without_report_still_render(render, everything):
    absent = dict.fromkeys(("report", "prices", "clusterName", "ownerLabel", "replaceManifests"))
    names = [each["metadata"]["name"] for each in render(everything | absent) if each["kind"] == "CronJob"]
    assert names == ["gpu-top-audit", "gpu-top-waste"]


def test_every_probe_value_is_a_variable_that_the_client_reads(render, everything):
    everything["probe"] |= {"driverRoot": "/driver", "kubeletRoot": "/kubelet", "runtimeClass": "nvidia"}
    everything["probe"] |= {"imagePullSecrets": ["a", "b"], "imagePullPolicy": "Always", "serviceAccount": "scc"}
    names = {flag.envvar: flag.name for flag in flags.PROBE}
    variables = container_of(render(everything), "audit")["env"]
    assert {names[each["name"]]: each["value"] for each in variables if "value" in each} == {
        "probe_namespace": "probes",
        "image": "example.com/gpu-probe:1",
        "image_pull_policy": "Always",
        "image_pull_secret": "a b",
        "driver_root": "/driver",
        "kubelet_root": "/kubelet",
        "runtime_class": "nvidia",
        "service_account": "scc",
    }


@pytest.fixture
def start(render, everything, clean_environment, tmp_path):
    """Starts the command of the audit's container."""
    program, *wrapper = container_of(render(everything), "audit")["command"]
    assert program == "python3"
    return lambda *arguments: subprocess.Popen(
        [sys.executable, *wrapper, "audit", *arguments], env=clean_environment, cwd=tmp_path
    )


def test_a_partial_result_is_a_successful_job_and_other_failures_are_not(start, gpu_top, tmp_path):
    snapshots.save(build.facts(build.report([build.card()]), interrupted=True), str(tmp_path / "partial.json"))
    assert gpu_top("audit", "--from=partial.json").returncode == 3
    runs = [["--from=partial.json"], ["--from=absent.json"], ["--demo", "--fail-on=info"]]
    assert [start(*arguments).wait(60) for arguments in runs] == [0, 1, 4]


def test_with_fail_on_partial_the_image_runs_as_it_is(render, everything):
    everything["audit"]["failOnPartial"] = True
    assert "command" not in container_of(render(everything), "audit")


def test_sigterm_reaches_the_client_so_that_it_can_remove_its_probes(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        config = server.kubeconfig({"server": f"http://127.0.0.1:{silent.getsockname()[1]}"})
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        job = start("--kubeconfig=config")
        with silent.accept()[0]:
            job.terminate()
            assert job.wait(20) == 128 + signal.SIGTERM


def test_the_service_monitor_leads_to_the_port_that_serve_listens_on_and_honours_its_labels(render, everything):
    everything["serve"] |= {"port": 8080, "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}}
    objects = render(everything)
    monitor, service = find(objects, "ServiceMonitor", "serve"), find(objects, "Service", "serve")
    container, (endpoint,) = container_of(objects, "serve"), monitor["spec"]["endpoints"]
    assert (monitor["metadata"]["labels"]["release"], endpoint["honorLabels"]) == ("prometheus", True)
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert service["spec"]["selector"] == pod_of(objects, "serve")["metadata"]["labels"]
    assert service["spec"]["ports"] == [{"name": endpoint["port"], "port": 8080, "targetPort": "metrics"}]
    assert container["ports"] == [{"name": "metrics", "containerPort": 8080}]
    assert "--port=8080" in container["args"]
