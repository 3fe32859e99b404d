"""A refusal is known long before the timeout, names its cause and remedy, and leaves nothing."""

import contextlib
import json

import pytest

from tests.e2e import queue_webhook, steps

# Far beyond the limit on a command here, so a test that waited for it would fail.
PATIENT = ("--timeout", "1h")


def refused(lab, *flags):
    result = lab.gpu_top(*PATIENT, *flags, timeout=40)
    assert result.returncode == 1, result.stderr
    assert "--api-only" in result.stderr
    steps.assert_nothing_is_left(lab)
    return result.stderr


def in_effect(lab, *flags):
    """The API server's admission plugins see a new object a moment after it was stored."""
    lab.wait_for(lambda: "warning:" in lab.gpu_top("--dry-run", *flags).stderr, "the refusal to take effect")


@contextlib.contextmanager
def applied(lab, *objects):
    lab.apply(*objects)
    try:
        yield
    finally:
        lab.kubectl("delete", "-f-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def namespaced(kind, spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "rule", "namespace": "gpu-top"}, "spec": spec}


def grant(lab, user, namespace, rules):
    """`rules` maps resources to verbs, as `kubectl create role` takes them. No namespace means the cluster."""
    kind, where = ("role", ["-n", namespace]) if namespace else ("clusterrole", [])
    for number, (resources, verbs) in enumerate(rules.items()):
        name = f"{user}-{number}"
        lab.kubectl("create", kind, name, *where, f"--resource={resources}", f"--verb={verbs}")
        lab.kubectl("create", f"{kind}binding", name, *where, f"--{kind}={name}", f"--user={user}")


JOBS_ONLY = {"jobs": "create,delete", "pods,events": "list,watch", "pods/log": "get"}


def test_pod_security_is_named_whether_or_not_the_user_may_create_pods(lab):
    steps.mark(lab, "gpu-1")
    lab.ensure_namespace("strict")
    lab.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=baseline")
    grant(lab, "jo", None, {"nodes,pods": "list"})
    grant(lab, "jo", "strict", JOBS_ONLY)
    for identity in ([], ["--as", "jo"]):  # the first learns it from a dry run, the second from the Job's event
        message = refused(lab, "--probe-namespace", "strict", *identity)
        assert "Pod Security" in message
        assert "--probe-namespace" in message
    assert lab.get("namespace", "strict")["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "baseline"


@pytest.mark.parametrize(
    "rule",
    [
        namespaced("LimitRange", {"limits": [{"type": "Container", "min": {"cpu": "100m"}}]}),
        namespaced("ResourceQuota", {"hard": {"count/jobs.batch": "0"}}),
    ],
    ids=lambda rule: rule["kind"],
)
def test_a_quota_or_limit_range_is_named(lab, rule):
    steps.mark(lab, "gpu-1")
    with applied(lab, rule):
        in_effect(lab)
        assert rule["kind"] in refused(lab)


def test_a_quota_for_one_pod_still_gives_that_nodes_result(lab):
    steps.mark(lab, "gpu-1", "gpu-2")
    with applied(lab, namespaced("ResourceQuota", {"hard": {"pods": "1"}})):
        lab.wait_for(lambda: lab.get("quota", "rule", "-n", "gpu-top")["status"].get("used"), "the quota")
        nodes = steps.document(lab, *PATIENT, "--launcher", "pods", status=3, timeout=40)["nodes"]
    assert sorted(node["status"] for node in nodes) == ["failed", "ok"]
    assert any("ResourceQuota" in (node["reason"] or "") for node in nodes)
    steps.assert_nothing_is_left(lab)


def test_an_admission_policy_is_quoted(lab):
    if lab.tools.version < (1, 30):
        pytest.skip("ValidatingAdmissionPolicy needs Kubernetes 1.30")
    steps.mark(lab, "gpu-1")
    group = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-host-pid"}}
    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]
    validations = [{"expression": "!has(object.spec.hostPID)", "message": "ask the security team"}]
    policy = {
        "kind": "ValidatingAdmissionPolicy",
        "spec": {"matchConstraints": {"resourceRules": rules}, "validations": validations},
    }
    binding = {
        "kind": "ValidatingAdmissionPolicyBinding",
        "spec": {"policyName": "no-host-pid", "validationActions": ["Deny"]},
    }
    with applied(lab, group | policy, group | binding):
        in_effect(lab, "--launcher", "pods")
        assert "ask the security team" in refused(lab)
    lab.wait_for(lambda: not lab.gpu_top("--dry-run", "--launcher", "pods").stderr, "the policy to be gone")


def test_a_job_that_a_queue_would_suspend_is_never_created(lab):
    steps.mark(lab, "gpu-1")
    with queue_webhook.serve(lab) as configuration, applied(lab, configuration):
        in_effect(lab)
        assert "suspends new Jobs" in refused(lab)
    lab.wait_for(lambda: not lab.gpu_top("--dry-run").stderr, "the webhook to be gone")


def test_a_runtime_class_that_is_missing_or_has_no_handler_is_named(lab):
    steps.mark(lab, "gpu-1")
    assert "runtime class does not exist" in refused(lab, "--runtime-class", "nvidia")
    runtime = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"},
        "handler": "nvidia",
    }
    with applied(lab, runtime):
        result = lab.gpu_top(*PATIENT, "--runtime-class", "nvidia", timeout=40)
    assert "lacks the runtime class's handler" in result.stderr
    steps.assert_nothing_is_left(lab)


def test_a_reader_is_pointed_to_api_only_which_works(lab):
    steps.mark(lab, "gpu-1")
    grant(lab, "reader", None, {"nodes,pods": "list"})
    assert "you may not create jobs.batch" in refused(lab, "--as", "reader")
    assert steps.statuses(steps.document(lab, "--as", "reader", "--api-only")) == {"gpu-1": "skipped"}


def test_a_user_who_may_list_pods_in_one_namespace_gets_what_can_be_known(lab):
    steps.equip(lab, "gpu-1", count=3)
    steps.work(lab, "ml/mine", "gpu-1", "granted:100:10")
    steps.work(lab, "web/theirs", "gpu-1", "granted:100:10")
    grant(lab, "max", None, {"nodes,namespaces": "list"})
    grant(lab, "max", "ml", {"pods": "list"})
    grant(lab, "max", "gpu-top", JOBS_ONLY)

    probed = steps.document(lab, "--as", "max", status=3)
    assert [steps.holders(gpu) for gpu in probed["gpus"]] == [["ml/mine"], ["web/theirs"], []]
    assert [process["granted"] for gpu in probed["gpus"] for process in gpu["processes"]] == [True, True]
    assert "outside gpu-top, ml" in probed["warnings"][0]
    declared = steps.document(lab, "--as", "max", "--api-only", status=3)
    assert [gpu["state"] for gpu in declared["gpus"]] == ["allocated", "unknown", "unknown"]
