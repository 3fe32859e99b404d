"""Under the shipped policy, an operator can run every command, and nothing but the probe."""

import copy
import json
import re
import shutil
import sys

import pytest
import yaml

import gpu_probe
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.probing import policy, preflight, probe_spec
from tests.e2e import steps
from tests.lab import PROBE_IMAGE, STOCK_IMAGE, cache, pod_manifest, waiting
from tests.lab.api import ApiError

NAMESPACE = "gpu-top"
DRIVER_ROOT = "/run/nvidia/driver"
POLICY = "validatingadmissionpolicy"
TTL = "ttlSecondsAfterFinished"
BARE = {"GPU_TOP_IMAGE": None}


@pytest.fixture
def operator(lab):
    """The flags of a user who has only the shipped roles. Whatever policy the test installs is removed after it."""
    if lab.tools.version < (1, 30):
        pytest.skip("ValidatingAdmissionPolicy needs Kubernetes 1.30")
    yield ("--kubeconfig", lab.kubeconfig_for("olga", ["gpu-top:operators"]))
    steps.remove_policy(lab)


def install(lab, *flags):
    """Types the README's install line, and returns what it said. The policy takes effect a moment later."""
    line = re.search(r"kubectl gpu-top manifests \| kubectl apply -f -", (cache.PROJECT / "README.md").read_text())[0]
    said = lab.run("bash", "-o", "pipefail", "-c", line.replace("|", '"$@" |'), "bash", *flags, check=True).stderr
    lab.wait_for(lambda: steps.policy_refuses_strangers(lab), "the policy to take effect")
    return said


def refusal(lab, flags, manifest):
    return lab.run(
        "kubectl", "create", *flags, "--dry-run=server", "--validate=false", "-f-", input=json.dumps(manifest)
    ).stderr


def assert_nobody_gets_into_a_probe(lab):
    """The administrator has the right. Admission comes first, so the pod need not be there any more."""
    for path in ("exec?command=true&stdout=true", "attach?stdout=true"):
        with pytest.raises(ApiError, match="root on its node"):
            lab.api.request("POST", f"/api/v1/namespaces/{NAMESPACE}/pods/any/{path}")


def test_after_the_install_line_an_operator_gets_the_table_and_can_run_nothing_else(lab, operator):
    steps.equip(lab, "gpu-1", count=1)
    steps.work(lab, "ml/train", "gpu-1", "granted:30000:90")
    olga = {"KUBECONFIG": str(operator[1])}
    assert "has no admission policy" in lab.run("kubectl", "gpu-top", "doctor", env=olga).stdout

    assert install(lab) == ""
    table = lab.run("kubectl", "gpu-top", "--ephemeral", env=olga)

    assert (table.returncode, table.stderr) == (0, "")
    (row,) = table.stdout.splitlines()[1:]
    assert {"gpu-1", "ml", "train", "90%", "30000Mi"} <= set(row.split())
    steps.assert_nothing_is_left(lab)
    assert {check["status"] for check in steps.document(lab, "doctor", *operator, env=BARE)["checks"]} == {"ok"}
    for kind in (["run"], ["create", "job"]):
        other = lab.run("kubectl", *kind, "mine", "-n", NAMESPACE, f"--image={STOCK_IMAGE}", "--", "sh", env=olga)
        assert (other.returncode, "only the probe command may run here" in other.stderr) == (1, True), other.stderr
    assert_nobody_gets_into_a_probe(lab)
    for name in ("app.kubernetes.io/name-", "app.kubernetes.io/name=other"):
        assert "root on every node" in lab.run("kubectl", "label", "--overwrite", "namespace", NAMESPACE, name).stderr
    assert "kubectl gpu-top manifests" in lab.gpu_top(*operator).stderr  # with a built image, which it does not admit


def test_a_client_with_other_code_is_told_who_must_do_what(lab, operator, tmp_path):
    steps.mark(lab, "gpu-1")
    install(lab)
    newer = shutil.copytree(cache.PROJECT / "gpu_probe", tmp_path / "gpu_probe") / "__init__.py"
    newer.write_text(newer.read_text().replace(gpu_probe.__version__, "9.0.0"))

    result = lab.run(sys.executable, "-m", "kubectl_gpu_top", *operator, cwd=tmp_path)

    (line,) = result.stderr.splitlines()
    assert f"admits only kubectl gpu-top {policy.code_version()}, and you have 9.0.0" in line
    assert (result.returncode, "have an administrator" in line) == (1, True)


def test_an_operator_runs_every_command_with_both_launchers_and_a_viewer_only_reads(lab, operator):
    install(lab, "--image", PROBE_IMAGE, "--driver-root", DRIVER_ROOT)
    steps.equip(lab, "gpu-1", "gpu-2", count=1)

    def run_all(launcher):
        for command in (
            "top",
            "pods",
            "procs --cmdline",
            f"nodes --driver-root {DRIVER_ROOT}",
            "audit",
            "waste --duration 1s",
            "jobs --duration 1s --stacks",
        ):
            result = steps.document(lab, *command.split(), "--launcher", launcher, *operator, env=BARE)
            assert set(steps.statuses(result).values()) == {"ok"}
        watch = steps.start(lab, "--watch", "--launcher", launcher, *operator)
        assert any("81559Mi" in line for line in watch.stdout)
        watch.terminate()
        watch.wait(timeout=30)

    waiting.in_parallel(run_all, ("jobs", "pods"))
    for command in ("capacity", "doctor", "cleanup"):
        steps.document(lab, command, *operator)
    steps.assert_nothing_is_left(lab)

    ranked = lab.gpu_top("jobs", "--dry-run", *operator)
    assert ("--ranks" in ranked.stdout, ranked.stderr) == (True, "")
    wrong = lab.gpu_top("--image", "lab.test/other:1", *operator)
    assert (wrong.returncode, f"only the probe image {PROBE_IMAGE}" in wrong.stderr) == (1, True)
    endless = lab.gpu_top("waste", "--duration=2d", *operator)
    assert (endless.returncode, "within 25 hours" in endless.stderr, "Shorten" in endless.stderr) == (1, True, True)
    assert lab.gpu_top("waste", "--duration=1d", "--dry-run", *operator).stderr == ""
    assert_nobody_gets_into_a_probe(lab)
    viewer = ("--kubeconfig", lab.kubeconfig_for("vic", ["gpu-top:viewers"]))
    assert [lab.gpu_top(each, *viewer).returncode for each in ("capacity", "--api-only", "top")] == [0, 0, 1]


def start_python(lab, name):
    """Starts a Python, as another user, that waits in a function with its pod's name."""
    pod = pod_manifest(
        name, namespace="ml", node="gpu-1", image=STOCK_IMAGE, resources={steps.GPU: 1}, env={"SIM_USE": "granted:9:99"}
    )
    script = f"import time\ndef {name}():\n time.sleep(3600)\n{name}()"
    pod["spec"]["containers"][0] |= {"command": ["python3", "-c", script], "securityContext": {"runAsUser": 1000}}
    lab.create_pod(pod)


def test_only_the_named_pods_stack_leaves_the_node(lab, operator, tmp_path):
    steps.equip(lab, "gpu-1")
    for name in ("chosen", "neighbour"):
        start_python(lab, name)
    install(lab)
    saved = tmp_path / "window.json"

    lab.gpu_top(
        "jobs", "-n", "ml", "chosen", "--stacks", "--duration=3s", "--save", saved, *operator, env=BARE, check=True
    )

    [stack] = json.loads(saved.read_text())["probes"]["gpu-1"]["report"]["stacks"]
    assert [(frame["function"], frame["line"]) for frame in stack["frames"]] == [("chosen", 3), ("<module>", 4)]
    assert stack["moving"] is False
    steps.assert_nothing_is_left(lab)


HOST = {"name": "host", "mountPath": "/host", "readOnly": True, "mountPropagation": "HostToContainer"}
RUN = {"exec": {"command": ["sh"]}}
CONTAINER_CHANGES = [
    {"image": "lab.test/other:1"},
    {"command": ["sh"]},
    {"command": ["python3", "-m", "gpu_probe.bootstrap"]},
    {"args": ["--host-root=/host", "--driver-root=/var/lib/kubelet/pods/x"]},
    {"args": ["--host-root=/host", "--host-root=/host/tmp"]},
    {"args": ["--host-root=/host", "--driver-root", "/tmp"]},
    {"args": ["--host-root=/host", "--duration=1e+09"]},
    {"args": ["--host-root=/host", "--stacks", "--stacks-pod=1"]},
    {"env": [{"name": "LD_PRELOAD", "value": "/host/tmp/x.so"}]},
    {"env": [{"name": "PYTHONPATH", "value": "/host/tmp"}]},
    {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]},
    {"envFrom": [{"configMapRef": {"name": "x"}}]},
    {"workingDir": "/host/tmp"},
    {"lifecycle": {"postStart": RUN}},
    {"livenessProbe": RUN},
    {"terminationMessagePath": "/host/etc/shadow"},
    {"volumeMounts": [HOST | {"readOnly": False}]},
    {"volumeMounts": [HOST | {"subPath": "tmp"}]},
    {"volumeMounts": [HOST | {"mountPropagation": "Bidirectional"}]},
    {"volumeMounts": [HOST, HOST | {"mountPath": "/app"}]},
    {"resources": {"limits": {steps.GPU: "1"}}},
]
OTHER = {"name": "other", "image": PROBE_IMAGE, "command": ["sh"]}
POD_CHANGES = [
    {"hostNetwork": True},
    {"terminationGracePeriodSeconds": 10**9},
    {"initContainers": [OTHER]},
    {"volumes": [{"name": "host", "hostPath": {"path": "/tmp"}}]},
    {"volumes": [{"name": "host", "configMap": {"name": "x"}}]},
    {"automountServiceAccountToken": True},
    {"priorityClassName": "system-node-critical"},
    {"securityContext": {"fsGroup": 1}},
]


CODE = {"name": "code", "mountPath": "/code", "readOnly": True}


def stock_edits(command):
    """Ways to have the stock image run other code, each as a change to a pod."""
    *python, loader, archive, sha256 = command
    commands = [
        [*python, "print(1)", archive, sha256],
        [*python, f"{loader}\nprint(1)", archive, sha256],
        [*python, loader, archive, "0" * 64],
        [*python, loader, archive],
        ["python3", "-c", loader, archive, sha256],
        ["python3", "-m", "gpu_probe"],
    ]
    mounts = [
        [HOST, CODE | {"mountPath": "/usr/local/bin"}],
        [HOST, CODE | {"subPath": "x"}],
        [HOST | {"name": "code"}, CODE | {"name": "host"}],
        [HOST, CODE, CODE | {"mountPath": "/host/usr/lib64"}],
        [HOST | {"readOnly": False}, CODE],
        [HOST | {"subPath": "tmp"}, CODE],
        [HOST | {"mountPropagation": "Bidirectional"}, CODE],
    ]
    root, config_map = {"hostPath": {"path": "/"}}, {"configMap": {"name": "x"}}
    volumes = [
        [{"name": "code", **root}, {"name": "host", **config_map}],
        [{"name": "host", **config_map}, {"name": "code", **config_map}],
        [{"name": "host", **root}, {"name": "code", "secret": {"secretName": "x"}}],
    ]
    changes = [{"command": value} for value in commands] + [{"volumeMounts": value} for value in mounts]
    return [*map(of_container, changes), *(of_pod({"volumes": value}) for value in volumes)]


def of_container(change):
    return lambda pod: pod["spec"]["containers"][0].update(change)


def of_pod(change):
    return lambda pod: pod["spec"].update(change)


@pytest.mark.parametrize("image", [None, PROBE_IMAGE], ids=["stock", "built"])
def test_any_other_pod_or_job_is_refused(lab, operator, image):
    install(lab, *(["--image", image] if image else []))
    steps.mark(lab, "gpu-1", "gpu-2")
    job, *_, pod = yaml.safe_load_all(lab.gpu_top("--dry-run", "--launcher", "pods", env=BARE).stdout)
    edits = [
        *map(of_container, CONTAINER_CHANGES),
        *(of_pod(change) for change in POD_CHANGES if image or "volumes" not in change),
        *([] if image else stock_edits(pod["spec"]["containers"][0]["command"])),
        lambda each: each["spec"]["containers"].append(OTHER),
        lambda each: each["metadata"]["annotations"].update({"cdi.k8s.io/x": "vendor.com/hook=all"}),
    ]
    for path, manifest in (("/apis/batch/v1/namespaces/gpu-top/jobs", job), ("/api/v1/namespaces/gpu-top/pods", pod)):
        assert not refusal(lab, operator, manifest)
        for edit in edits:
            changed = copy.deepcopy(manifest)
            edit(changed["spec"].get("template", changed))
            with pytest.raises(ApiError, match="probe-only"):  # as the administrator: the policy binds everyone
                lab.api.request("POST", f"{path}?dryRun=All", changed)

    pod["metadata"]["ownerReferences"][0]["controller"] = True  # as if the Job controller had made it
    for manifest, field in ((pod, "activeDeadlineSeconds"), (job, "activeDeadlineSeconds"), (job, TTL)):
        for seconds in (None, policy.MAX_SECONDS + 1):
            assert policy.TOO_LONG in refusal(lab, operator, manifest | {"spec": manifest["spec"] | {field: seconds}})


def test_a_probe_that_was_admitted_cannot_be_changed_into_something_else(lab, operator):
    install(lab)
    run = preflight.new_run(NAMESPACE, ["absent"], settings.Options(), settings.Window())
    job, pod = probe_spec.job(run, 0), probe_spec.pod(run, 0, "")
    job["spec"]["suspend"] = True  # part of a suspended Job's template can still be changed
    lab.kubectl("create", "-f-", *operator, input=yaml.safe_dump_all([job, pod]))
    for kind, change, flags in (
        ("job", {"template": {"metadata": {"annotations": {"cdi.k8s.io/x": "vendor.com/hook=all"}}}}, operator),
        ("job", {"activeDeadlineSeconds": 10**9}, operator),
        ("pod", {"containers": [{"name": "probe", "image": PROBE_IMAGE}]}, ()),
    ):
        patch = json.dumps({"spec": change})
        assert (
            "probe-only" in lab.run("kubectl", "patch", kind, run.name(0), "-n", NAMESPACE, "-p", patch, *flags).stderr
        )
    assert "probe-only" in lab.run("kubectl", "debug", run.name(0), "-n", NAMESPACE, f"--image={STOCK_IMAGE}").stderr


def test_applying_again_keeps_the_settings_and_admits_only_the_mirror(lab, operator):
    mirror = "mirror.test/python:3"
    steps.mark(lab, "gpu-1")
    lab.node("gpu-1").run("ctr", "--namespace=k8s.io", "images", "tag", "--force", STOCK_IMAGE, mirror, check=True)
    flags = ("--stock-image", mirror, "--image-pull-secret=pull", "--runtime-class=nvidia")
    assert "whoever can push that tag" in install(lab, *flags, "--driver-root", DRIVER_ROOT)
    before = lab.get("namespace", NAMESPACE)["metadata"]["annotations"], lab.get(POLICY, "gpu-top-probe-only")["spec"]

    assert "stock-image, image-pull-secret, runtime-class" in install(lab)

    after = lab.get("namespace", NAMESPACE)["metadata"]["annotations"], lab.get(POLICY, "gpu-top-probe-only")["spec"]
    assert (after, after[0]["gpu-top/stock-image"]) == (before, mirror)
    result = steps.document(lab, "--runtime-class=", "--driver-root", DRIVER_ROOT, *operator, env=BARE)
    assert steps.statuses(result) == {"gpu-1": "ok"}
    assert f"only the probe image {mirror}" in lab.gpu_top("--stock-image", STOCK_IMAGE, *operator).stderr


def test_the_policy_binds_only_to_a_namespace_with_our_label(lab, operator):
    lab.ensure_namespace("monitoring")
    assert "is not this tool's" in lab.gpu_top("manifests", "--probe-namespace=monitoring").stderr
    printed = yaml.safe_load_all(lab.gpu_top("manifests", "--offline", "--probe-namespace=monitoring").stdout)
    lab.apply(*(each for each in printed if "AdmissionPolicy" in each["kind"]))
    install(lab)  # once this later policy is in force, so is that one
    assert not refusal(lab, (), pod_manifest("prometheus", namespace="monitoring"))


def test_the_documented_uninstall_leaves_no_right_and_deletes_no_other_namespace(lab, operator):
    lab.ensure_namespace("shared")
    lab.kubectl("apply", "-f-", input=lab.gpu_top("manifests", "--offline", "--probe-namespace=shared").stdout)
    commands = re.search(r"## Uninstall.*?```sh\n(.*?)```", (cache.PROJECT / "docs/install.md").read_text(), re.S)[1]
    lab.run("sh", "-ec", commands, env={"GPU_TOP_PROBE_NAMESPACE": "shared"}, check=True)

    kinds = f"{POLICY},{POLICY}binding,clusterrole,clusterrolebinding,role,rolebinding,namespace"
    assert (
        lab.kubectl("get", kinds, "-A", "-oname", "--selector=app.kubernetes.io/name=gpu-top") == "namespace/shared\n"
    )
    assert lab.get("namespace", "shared")["status"]["phase"] == "Active"
