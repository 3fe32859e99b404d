"""Real Helm installs the chart, and the cluster runs the client's image from it."""

import http.client
import json
import re
from datetime import datetime, timedelta, timezone

import pytest

from tests.alerts import receiver
from tests.connection import server
from tests.e2e import steps
from tests.lab import CLI_IMAGE, LAB_ADDRESS, PROBE_IMAGE, helm, pod_manifest

HOME = "chart-system"
PROBES = "chart-probes"
RELEASE = ("-n", "gpu-top-system")  # The manual installs there.
COMMANDS = ("audit", "waste")


class LabReceiver(receiver.Receiver):
    def server_bind(self):
        self.socket.bind((LAB_ADDRESS, 0))
        self.server_port = self.socket.getsockname()[1]


def prepare(lab, _directory):
    return lab.build_image("cli")


@pytest.fixture
def hook(lab):
    with lab.network():
        listening = LabReceiver()
    with server.running(listening):
        yield listening


@pytest.fixture
def run_helm(lab, tmp_path):
    env = {f"HELM_{kind}_HOME": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")}
    return lambda *arguments, **options: lab.run(helm.fetch(), *arguments, env=env, **options)


@pytest.fixture
def install(lab, hook, prepared, run_helm):
    """Installs or upgrades. The release adopts the plain manifests' cluster-wide roles, which are put back after."""
    if lab.tools.version < (1, 30):
        pytest.skip("ValidatingAdmissionPolicy needs Kubernetes 1.30")
    lab.node("gpu-3").import_image(prepared)
    lab.ensure_namespace(HOME)
    lab.kubectl("label", "namespace", HOME, "pod-security.kubernetes.io/enforce=restricted")
    url = f"http://{LAB_ADDRESS}:{hook.server_port}/{receiver.SECRET}"
    lab.kubectl("create", "secret", "generic", "hook", f"--namespace={HOME}", f"--from-literal=url={url}")

    def run(values):
        arguments = ["upgrade", "--install", "--take-ownership", "lab", helm.CHART, f"--namespace={HOME}", "--values=-"]
        run_helm(*arguments, input=json.dumps(values | {"replaceManifests": True}), check=True)

    yield run
    run_helm("uninstall", "lab", f"--namespace={HOME}")
    policies = lab.kubectl("get", "validatingadmissionpolicy,validatingadmissionpolicybinding", "-oname")
    lab.apply_manifests()
    lab.kubectl("delete", "namespace", HOME, "--wait=false")
    assert PROBES not in policies


def outputs(lab, known=()):
    """Waits until each command has a finished pod that isn't `known`, and returns their logs by name."""

    def finished():
        pods = lab.api.get(f"/api/v1/namespaces/{HOME}/pods?labelSelector=job-name")["items"]
        phases = {pod["metadata"]["name"]: pod["status"]["phase"] for pod in pods}
        done = {name: phase for name, phase in phases.items() if name not in known and phase in ("Succeeded", "Failed")}
        return len(done) == len(COMMANDS) and done

    phases = lab.wait_for(finished, "a run of each CronJob")
    logs = {name: lab.api.get(f"/api/v1/namespaces/{HOME}/pods/{name}/log") for name in phases}
    assert set(phases.values()) == {"Succeeded"}, logs
    return logs


def scrape(lab):
    """There is no kube-proxy, so this goes to where the Service points."""

    def ready():
        path = f"/apis/discovery.k8s.io/v1/namespaces/{HOME}/endpointslices"
        for each in lab.api.get(f"{path}?labelSelector=kubernetes.io/service-name%3Dgpu-top-serve")["items"]:
            for endpoint in each.get("endpoints") or ():
                if endpoint["conditions"]["ready"]:
                    return endpoint["addresses"][0], each["ports"][0]["port"]
        return None

    connection = http.client.HTTPConnection(*lab.wait_for(ready, "serve to be ready"), timeout=10)
    with lab.network():
        connection.request("GET", "/metrics")
    with connection.getresponse() as reply:
        return reply.read().decode()


def test_the_chart_takes_over_nobody_elses_namespace(lab, run_helm):
    lab.ensure_namespace("theirs")
    lab.start_pod("prometheus", namespace="gpu-top", wait=False)
    command = ["install", "lab", helm.CHART, "--take-ownership", "--set=policy=false"]
    assert "is not this tool's" in run_helm(*command, "--set=probe.namespace=theirs").stderr
    assert "not probes, such as prometheus" in run_helm(*command).stderr


@pytest.fixture
def manifests(lab):
    """Installs as the README says, with a built image. Returns a function that reads the installed objects."""
    if lab.tools.version < (1, 30):
        pytest.skip("ValidatingAdmissionPolicy needs Kubernetes 1.30")
    printed = lab.gpu_top("manifests", check=True).stdout
    lab.kubectl("apply", "--filename=-", input=printed)

    def read():
        objects = json.loads(lab.kubectl("get", "--filename=-", "--output=json", input=printed))["items"]
        return [each | {"status": None, "metadata": _without_history(each["metadata"])} for each in objects]

    yield read
    lab.kubectl("delete", "namespace", RELEASE[1], "--wait=false", "--ignore-not-found")
    steps.remove_policy(lab)


def _without_history(metadata):
    return {key: value for key, value in metadata.items() if key not in ("resourceVersion", "managedFields")}


def report_log(lab, name):
    lab.kubectl("create", "job", *RELEASE, "--from=cronjob/gpu-top-report", name)

    def ended():
        status = lab.get("job", name, *RELEASE)["status"]
        return (status.get("succeeded") or status.get("failed")) and status

    status = lab.wait_for(ended, f"the Job {name} to end")
    log = lab.kubectl("logs", f"job/{name}", *RELEASE)
    assert status.get("succeeded"), log
    return log


def test_beside_the_manifests_the_chart_reports_without_a_webhook_and_leaves_them_alone(
    lab, manifests, run_helm, prepared
):
    card = steps.equip(lab, "gpu-1", count=1)["gpu-1"][0]
    lab.node("gpu-1").set_kernel_log(f"4,900,1000,-;NVRM: Xid (PCI:{card.bus_id[4:-2]}): 48, pid=1, name=x, DBE\n")
    steps.work(lab, "ml/big", None, resources={steps.GPU: 8}, labels={"team": "vision"}, wait=False)
    lab.node("gpu-3").import_image(prepared)
    before = manifests()
    release = ("gpu-top", helm.CHART, *RELEASE)
    for value in ("probe.namespace=other", "probe.image=other", "operators[0].kind=User,operators[0].name=ada"):
        assert "replaceManifests=true" in run_helm("install", *release, f"--set={value}").stderr

    run_helm("install", *release, "--create-namespace", check=True)
    values = {
        "client": {"image": CLI_IMAGE, "nodeSelector": {"kubernetes.io/hostname": lab.node("gpu-3").spec.hostname}},
        "report": {"enabled": True, "suspend": True, "durationSeconds": 2, "args": ["--interval=1s"]},
        "clusterName": "eu-1",
        "ownerLabel": "team",
        "prices": {"file": "model,price (EUR)\nH100,3\n"},
    }
    run_helm("upgrade", *release, "--values=-", input=json.dumps(values), check=True)

    log = report_log(lab, "first")
    assert all(word in log for word in ("eu-1", "kubectl cordon gpu-1", "ml/big", "vision")), log
    assert "warning:" not in log
    assert lab.get("configmap", "gpu-top-report", *RELEASE)["data"]
    steps.assert_nothing_is_left(lab)

    run_helm("uninstall", "gpu-top", *RELEASE, check=True)
    assert manifests() == before
    assert "gpu-top-report" not in lab.kubectl("get", "clusterrolebinding,rolebinding", "-A", "-oname")


def test_cron_jobs_probe_under_the_policy_and_alert_once_and_serve_answers(lab, hook, install):
    card = steps.equip(lab, "gpu-1", count=1)["gpu-1"][0]
    stuck = pod_manifest("notebook", namespace="dev", node="gpu-1", resources={steps.GPU: 1})
    stuck["spec"]["containers"][0] |= {"image": "lab.test/absent:1", "imagePullPolicy": "Never"}
    lab.create_pod(stuck, wait=False)
    lab.node("gpu-1").set_kernel_log(f"4,900,1000,-;NVRM: Xid (PCI:{card.bus_id[4:-2]}): 48, pid=1, name=x, DBE\n")
    due = datetime.now(timezone.utc) - timedelta(minutes=1)
    alerts = {
        "enabled": True,
        "schedule": f"{due.minute} * * * *",
        "timeZone": "Etc/UTC",
        "webhookSecret": {"name": "hook"},
    }
    values = {
        "probe": {"namespace": PROBES, "image": PROBE_IMAGE},
        "client": {"image": CLI_IMAGE, "nodeSelector": {"kubernetes.io/hostname": lab.node("gpu-3").spec.hostname}},
        "clusterName": "eu-1",
        "audit": alerts,
        "waste": alerts | {"durationSeconds": 2, "args": ["--interval=1s"]},
        "serve": {"enabled": True},
    }
    install(values)
    assert lab.get("namespace", PROBES)["metadata"]["annotations"]["gpu-top/image"] == PROBE_IMAGE
    stranger = json.dumps(pod_manifest("stranger", namespace=PROBES))
    create = ("kubectl", "create", "--dry-run=server", "--validate=false", "-f-")
    lab.wait_for(lambda: "probe-only" in lab.run(*create, input=stranger).stderr, "the policy to take effect")

    # With its last run dated back, the controller finds that one is due, and nobody waits for the minute to turn.
    earlier = {"status": {"lastScheduleTime": f"{due - timedelta(minutes=30):%Y-%m-%dT%H:%M:%SZ}"}}
    for command in COMMANDS:
        lab.api.patch(f"/apis/batch/v1/namespaces/{HOME}/cronjobs/gpu-top-{command}/status", earlier)
    first = outputs(lab)
    posted = {body["kind"]: body for body in hook.bodies}
    assert sorted(posted) == list(COMMANDS), first
    assert {body["cluster"] for body in hook.bodies} == {"eu-1"}
    assert ("xid", card.uuid) in [(each["code"], each["uuid"]) for each in posted["audit"]["findings"]]
    assert [(row["pod"], row["reason"]) for row in posted["waste"]["rows"]] == [("notebook", "not-running")]
    assert not any("warning:" in log or receiver.SECRET in log for log in first.values()), first

    install(values | {"viewers": [{"kind": "User", "name": "vic"}]})  # an upgrade must keep the state
    for command in COMMANDS:
        lab.kubectl("create", "job", f"--namespace={HOME}", f"--from=cronjob/gpu-top-{command}", f"{command}-now")
    second = outputs(lab, known=first)
    assert all("No alert posted" in log and "unchanged" in log for log in second.values()), second
    assert len(hook.bodies) == len(COMMANDS)
    steps.assert_nothing_is_left(lab)

    metrics = scrape(lab)
    assert "\ngpu_top_api_up 1" in metrics
    assert re.search(r'\nkubevirt_gpu_reserved{.*node="gpu-1"} 1', metrics), metrics
    assert "gpu_top_api_list_incomplete{" not in metrics
