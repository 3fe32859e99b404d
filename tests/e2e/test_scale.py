"""More nodes than Jobs suit, on simulated kubelets beside the lab's real ones."""

import json
import re

from kubectl_gpu_top.collect import streaming
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import api, kubeconfig
from kubectl_gpu_top.probing import preflight, thread_pools
from tests.e2e import steps
from tests.lab import PROBE_IMAGE, fleet_answers
from tests.lab.fleet import Fleet

MANY = preflight.MAX_JOBS + 1


def test_auto_falls_back_to_jobs_for_a_user_who_may_not_create_pods(lab):
    lab.ensure_namespace("jobs-only")
    rules = [
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create", "get", "delete"]},
        {"apiGroups": [""], "resources": ["pods", "pods/log"], "verbs": ["get", "list", "watch"]},
    ]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "jobs-only", "namespace": "jobs-only"}}
    binding = {"roleRef": {"kind": "Role", "name": "jobs-only"}, "subjects": [{"kind": "User", "name": "joan"}]}
    lab.apply(rbac | {"kind": "Role", "rules": rules}, rbac | {"kind": "RoleBinding"} | binding)
    joan = lab.kubeconfig_for("joan", ["gpu-top:operators"])
    may_create_jobs = ("kubectl", "auth", "can-i", "create", "jobs", "-n", "jobs-only", "--kubeconfig", joan)
    lab.wait_for(lambda: lab.run(*may_create_jobs).returncode == 0, "the role to take effect")
    with Fleet(lab, MANY):
        fleet_answers.check_top(steps.document(lab, "--kubeconfig", joan, "--probe-namespace", "jobs-only"), MANY)
        steps.assert_nothing_is_left(lab)


def test_a_run_that_is_too_large_to_follow_deletes_its_probes_by_label(lab):
    def pods_deleted_by_label():
        counted = r'apiserver_request_total{code="200".*"pods",scope="namespace".*verb="DELETE.* (\d+)'
        return sum(map(int, re.findall(counted, lab.api.get("/metrics"))))

    operator, size = lab.kubeconfig_for("olga", ["gpu-top:operators"]), thread_pools.MAX_FOLLOWED + 1
    with Fleet(lab, size):
        before, result = pods_deleted_by_label(), lab.gpu_top("--kubeconfig", operator, "-o", "json", check=True)
        fleet_answers.check_top(json.loads(result.stdout), size)
        assert (result.stderr, pods_deleted_by_label() > before) == ("", True)
        steps.assert_nothing_is_left(lab)


def test_a_real_kubelets_log_is_polled_for_what_is_new(lab, monkeypatch):
    monkeypatch.setattr(thread_pools, "MAX_FOLLOWED", 0)
    steps.mark(lab, "gpu-1")
    seen = set()

    def has_reported_for_long():
        report = feed.latest().probes["gpu-1"].report
        seen.update([report.sequence] if report else [])
        return len(seen) > 4  # by then, a poll no longer reaches back to the log's start

    with lab.network():
        client = api.Api(kubeconfig.choose(kubeconfig.Connection(str(lab.kubeconfig)), {}), 30, {})
        feed = streaming.Streaming(client, selection.Selection(), settings.Options(image=PROBE_IMAGE), 1)
        try:
            lab.wait_for(has_reported_for_long, "five reports")
        finally:
            assert feed.close() == []
    steps.assert_nothing_is_left(lab)
