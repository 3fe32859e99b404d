"""The namespace, the roles and the policy, and what the chart refuses."""

import pytest
import yaml

pytestmark = pytest.mark.build

IMAGE = "example.com:5000/gpu-probe@sha256:" + "0" * 64
HOOK = {"enabled": True, "webhookSecret": {"name": "hook"}}
CLIENT = {"client": {"image": "example.com/gpu-top:1"}}
AWKWARD_ROOT = """/opt/a&b/"it's" <here>: #\\1"""


def by_kind(objects):
    return sorted(objects, key=lambda each: (each["kind"], each["metadata"]["name"]))


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ({}, []),
        ({"probe": {"namespace": "123"}}, ["--probe-namespace=123"]),
        ({"probe": {"image": IMAGE}, "policy": False}, ["--no-policy", f"--image={IMAGE}"]),
        ({"policy": False}, ["--no-policy"]),
        ({"policy": "auto"}, ["--policy"]),
        (
            {"probe": {"stockImage": IMAGE, "imagePullSecrets": ["1", "b"]}},
            [f"--stock-image={IMAGE}", "--image-pull-secret=1", "--image-pull-secret=b"],
        ),
        ({"probe": {"image": IMAGE}}, [f"--image={IMAGE}"]),
        (
            {"probe": {"namespace": "no", "image": "a", "driverRoot": AWKWARD_ROOT, "runtimeClass": "1e3"}},
            ["--probe-namespace=no", "--image=a", f"--driver-root={AWKWARD_ROOT}", "--runtime-class=1e3"],
        ),
    ],
)
def test_helm_renders_what_the_manifests_command_prints(render, gpu_top, values, flags):
    assert by_kind(render(values)) == by_kind(yaml.safe_load_all(gpu_top("manifests", *flags).stdout))


def test_operators_get_both_roles_and_viewers_only_read(render):
    robot, rbac = {"kind": "ServiceAccount", "name": "ci", "namespace": "dev"}, "rbac.authorization.k8s.io"
    objects = render({"operators": [robot], "viewers": [{"kind": "User", "name": "vic"}]})
    assert {each["metadata"]["name"]: each["subjects"] for each in objects if "subjects" in each} == {
        "gpu-top-reader": [robot, {"apiGroup": rbac, "kind": "User", "name": "vic"}],
        "gpu-top-prober": [robot],
    }


def test_only_those_who_are_named_may_reach_servers(render):
    robot = {"kind": "ServiceAccount", "name": "gpu-top-waste", "namespace": "tools"}
    bindings = [each for each in render({"serverReaders": [robot]}) if "subjects" in each]
    assert [each["subjects"] for each in bindings if each["roleRef"]["name"] == "gpu-top-server-reader"] == [[robot]]


def test_the_roles_can_be_bound_to_nobody(render):
    assert [each["subjects"] for each in render({"operators": [], "viewers": []}) if "subjects" in each] == [[], []]


def test_helm_lint_passes_with_nothing_and_everything_turned_on(helm, everything):
    for values in ({}, everything):
        result = helm("lint", "--strict", values=values)
        assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"probe": {"namespace": "default"}}, "namespace default is the cluster's"),
        ({"probe": {"namespace": "kube-system"}}, "namespace kube-system is the cluster's"),
        ({"probe": {"namespace": "tools"}}, "Pass another --namespace"),
        ({"audit": HOOK}, "audit.enabled needs client.image"),
        ({"report": {"enabled": True}}, "report.enabled needs client.image"),
        ({"report": {"enabled": True, "args": ["--duration=1h"]}} | CLIENT, "set report.durationSeconds"),
        ({"prices": {"hourlyRate": "2,50"}}, "hourlyRate"),
        ({"ownerLabel": "team=ml"}, "ownerLabel"),
        ({"serve": {"enabled": True}}, "serve.enabled needs client.image"),
        ({"waste": {"enabled": True}} | CLIENT, "waste.enabled needs waste.webhookSecret.name"),
        ({"waste": HOOK | {"args": ["--duration", "1h"]}} | CLIENT, "set waste.durationSeconds"),
        ({"audit": HOOK | {"args": ["--webhook=https://example.com"]}} | CLIENT, "set audit.webhookSecret"),
        ({"serve": {"serviceMonitor": {"enabled": True}}}, "needs serve.enabled"),
        ({"probe": {"image": IMAGE, "stockImage": IMAGE}}, "not both"),
        ({"probe": {"image": IMAGE}, "waste": HOOK | {"durationSeconds": 86401}} | CLIENT, "over a day"),
        ({"probe": {"imgae": IMAGE}}, "imgae"),
        ({"probe": {"driverRoot": "relative"}}, "driverRoot"),
        ({"policy": "no"}, "policy"),
        ({"operators": [{"kind": "ServiceAccount", "name": "ci"}]}, "namespace"),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(helm, values, message):
    result = helm("template", values=values)
    assert result.returncode == 1
    assert message in result.stderr


def test_a_cluster_too_old_for_the_policy_goes_without_it_only_when_told_to(helm, render):
    assert "set policy=false" in helm("template", values={}, kubernetes="1.29.9").stderr
    kinds = [each["kind"] for each in render({"policy": False}, kubernetes="1.29.9")]
    assert kinds == [each["kind"] for each in render({}) if "AdmissionPolicy" not in each["kind"]]


def test_serve_can_be_reached_only_from_the_chosen_peers_and_from_nowhere_if_there_are_none(render):
    def rules(serve):
        objects = {each["kind"]: each for each in render({"serve": {"enabled": True} | serve} | CLIENT)}
        spec = objects["NetworkPolicy"]["spec"]
        assert (spec["podSelector"], spec["policyTypes"]) == (objects["Deployment"]["spec"]["selector"], ["Ingress"])
        return spec.get("ingress")

    monitoring = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
    assert rules({}) == [{"from": [{"podSelector": {}}, monitoring], "ports": [{"port": 9100}]}]
    assert rules({"allowFrom": [monitoring], "port": 9200}) == [{"from": [monitoring], "ports": [{"port": 9200}]}]
    assert rules({"allowFrom": []}) is None
