"""What `manifests` prints and refuses, and what a user hears about the policy. The lab tests the policy itself."""

import pytest
import yaml

from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.probing import policy
from tests.cli.outcomes import error
from tests.probing.fake import exchange

OURS = {"app.kubernetes.io/name": "gpu-top"}
DIGEST = "r.test/probe@sha256:" + "0" * 64
DENIED = "ValidatingAdmissionPolicy 'gpu-top-probe-only' with binding 'gpu-top-probe-only' denied request: "


@pytest.fixture
def manifests(cluster, gpu_top):
    return lambda *flags: gpu_top("manifests", *flags, env={"KUBECONFIG": cluster.kubeconfig})


def install(cluster, result):
    assert result.returncode == 0, result.stderr
    resources = {
        "Namespace": "namespaces",
        "ClusterRole": "clusterroles.rbac.authorization.k8s.io",
        "ValidatingAdmissionPolicy": "validatingadmissionpolicies.admissionregistration.k8s.io",
    }
    for manifest in yaml.safe_load_all(result.stdout):
        if resource := resources.get(manifest["kind"]):
            cluster.objects.create(resource, manifest)


def kinds(result):
    return [manifest["kind"] for manifest in yaml.safe_load_all(result.stdout)]


def recorded(result):
    annotations = next(yaml.safe_load_all(result.stdout))["metadata"]["annotations"]
    return {key.removeprefix("gpu-top/"): value for key, value in annotations.items() if key.startswith("gpu-top/")}


def test_the_policy_comes_before_the_roles_unless_it_is_declined_with_a_warning(manifests):
    plain, without = manifests(), manifests("--no-policy")
    assert (plain.stderr, plain.stdout) == ("", manifests("--policy").stdout)
    policies = ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] * 3
    assert kinds(plain) == ["Namespace", *policies, *kinds(without)[1:]]
    assert "root on every node" in without.stderr
    assert (recorded(plain), recorded(without)) == ({"stock-image": settings.STOCK_IMAGE}, {})


@pytest.mark.parametrize("flag", ["--image", "--stock-image"])
def test_an_image_that_is_named_by_tag_gets_a_warning(manifests, flag):
    assert "whoever can push that tag is root" in manifests(flag, "r.test/probe:latest").stderr
    assert manifests(flag, DIGEST).stderr == ""
    assert "is not an image's name" in error(manifests(flag, "two words"), status=2)


def test_printing_again_keeps_each_setting_that_no_flag_changes(cluster, manifests):
    secrets = ("--image-pull-secret=a", "--image-pull-secret=b")
    first = manifests(
        "--probe-namespace=probes", "--stock-image=py:3", *secrets, "--runtime-class=n", "--driver-root=/d"
    )
    assert recorded(first) == {"stock-image": "py:3", "image-pull-secret": "a,b", "runtime-class": "n"}
    install(cluster, first)

    assert manifests().stdout == first.stdout
    assert recorded(manifests("--image", DIGEST, "--runtime-class=")) == {"image": DIGEST, "image-pull-secret": "a,b"}
    assert recorded(manifests("--offline")) == {"stock-image": settings.STOCK_IMAGE}


def test_a_cluster_that_cannot_be_read_gets_nothing_that_would_remove_its_settings(manifests, gpu_top):
    assert "pass --offline" in error(manifests("--as=nobody"))
    assert "made from the flags alone" in gpu_top("manifests").stderr


def test_a_cluster_too_old_for_the_policy_goes_without_it_only_when_told_to(cluster, manifests):
    old = {"gitVersion": "v1.29.4-eks", "minor": "29+"}
    cluster.rule = lambda request: exchange.document(old) if request.path == "/version" else None
    assert "Pass --no-policy" in error(manifests())
    assert manifests("--no-policy").returncode == 0


@pytest.mark.parametrize("name", ["default", "kube-system", "kube-public"])
def test_the_clusters_own_namespaces_are_refused_even_offline(gpu_top, name):
    assert "is the cluster's" in error(gpu_top("manifests", "--offline", env={"GPU_TOP_PROBE_NAMESPACE": name}))


def test_someone_elses_namespace_is_refused_even_if_it_was_given_our_label(cluster, manifests):
    home = cluster.objects.create("namespaces", {"metadata": {"name": "monitoring"}})
    assert "is not this tool's" in error(manifests("--probe-namespace=monitoring"))
    cluster.objects.patch("namespaces", home, {"metadata": {"labels": OURS}})
    assert manifests("--probe-namespace=monitoring").returncode == 0
    cluster.objects.on_creation["pods"].clear()  # no kubelet has to run it
    cluster.objects.create("pods", {"metadata": {"name": "prometheus-0", "namespace": "monitoring"}})
    assert "not probes, such as prometheus-0" in error(manifests("--probe-namespace=monitoring"))


def test_a_client_of_another_version_is_told_in_one_line_who_must_do_what(cluster, run):
    cluster.add_node()
    cluster.refuse("jobs.batch", DENIED + "only the probe of kubectl gpu-top 9.0.0 (code 0123abcd) may run here")
    (line,) = run(status=1).stderr.splitlines()
    assert f"only kubectl gpu-top 9.0.0 (code 0123abcd), and you have {policy.code_version()}: install" in line
    assert line.endswith("kubectl gpu-top manifests | kubectl apply -f -")


def test_doctor_warns_until_a_policy_refuses_other_images(cluster, run):
    def warnings():
        return [check["detail"] for check in run("doctor").document["checks"] if check["status"] == "warning"]

    cluster.add_node()
    (warning,) = warnings()
    assert "namespace gpu-top has no admission policy" in warning
    cluster.objects.admission.append(
        lambda kind, job: kind == "jobs.batch" and "probe.test" not in str(job) and DENIED + "only the probe image"
    )
    assert warnings() == []
