import json
import socket
import time
import types

import pytest

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.services import webhook
from tests.alerts.receiver import SECRET
from tests.connection import server


def test_audit_posts_warnings_and_worse_in_the_standard_envelope(gpu_top, hook):
    done = gpu_top("audit", "--demo", "-o", "json", env={"GPU_TOP_WEBHOOK": hook.url + "\n"})
    printed, (posted,) = json.loads(done.stdout), hook.bodies
    assert done.returncode == 0
    assert posted["findings"] == [each for each in printed["findings"] if each["severity"] != "info"] != []
    assert all(posted[key] == printed[key] for key in ("schema", "kind", "taken_at", "nodes", "sample_data"))
    assert SECRET not in done.stdout + done.stderr


def test_only_findings_as_severe_as_alert_on_are_worth_a_post(gpu_top, hook):
    done = gpu_top("audit", "--demo", "--webhook", hook.url, "--alert-on", "critical", "--ignore", "ecc")
    assert (done.returncode, hook.bodies) == (0, [])


def test_a_redacted_alert_names_no_tenant_and_sample_data_is_labelled(gpu_top, hook):
    gpu_top("audit", "--demo", "--redact", "--webhook", hook.url, "--webhook-format", "slack")
    (posted,) = hook.bodies
    assert "sample data" in posted["text"]
    assert not any(name in json.dumps(posted) for name in ("research", "h100-1", "finetune"))


@pytest.mark.parametrize("status", [307, 404])
def test_a_refusal_keeps_the_result_and_the_secret_and_wins_over_fail_on(gpu_top, hook, tmp_path, status):
    hook.replies = [(status, {"Location": hook.url})]
    done = gpu_top("audit", "--demo", "--webhook", hook.url, "--fail-on", "info", "--state", "state.json")
    assert (done.returncode, len(hook.bodies)) == (5, 1)
    assert "SEVERITY" in done.stdout
    assert f"HTTP {status}" in done.stderr
    assert SECRET not in done.stdout + done.stderr
    assert "posted" not in (tmp_path / "state.json").read_text()


def test_a_bad_url_is_refused_before_the_cluster_is_asked_and_is_not_shown(gpu_top):
    done = gpu_top("audit", "--webhook", f"http://127.0.0.1:{SECRET}/")
    assert done.returncode == 2
    assert SECRET not in done.stderr


def test_a_dry_run_posts_nothing(gpu_top, hook, tmp_path):
    with server.running(server.ApiServer()) as cluster:
        cluster.intercept = lambda request: server.Reply({"groups": []}) if request.path.strip("/") == "apis" else None
        (tmp_path / "config").write_text(json.dumps(server.kubeconfig(cluster.cluster)))
        done = gpu_top("audit", "--dry-run", "--kubeconfig", "config", "--webhook", hook.url, "--alert-on", "info")
    assert (done.returncode, hook.bodies) == (0, []), done.stderr
    assert "kind: Job" in done.stdout


def test_the_proxy_variable_is_honoured(gpu_top, hook):
    done = gpu_top("audit", "--demo", "--webhook", "http://hook.invalid/x", env={"HTTP_PROXY": hook.origin})
    ((path, _),) = hook.requests
    assert (done.returncode, path) == (0, "http://hook.invalid/x")


@pytest.mark.parametrize("url", ["http://me:pw@hook.invalid/x", "http://hook.invalid/x?access_token=abc"])
def test_a_password_goes_over_plain_http_only_to_this_machine(gpu_top, hook, url):
    done = gpu_top("audit", "--demo", "--webhook", url, env={"HTTP_PROXY": hook.origin})
    assert (done.returncode, hook.requests) == (1, [])
    assert "the webhook's password or token would cross the network unencrypted" in done.stderr

    gpu_top("audit", "--demo", "--webhook", hook.url.replace("//", "//me:pw@"))
    assert [headers["Authorization"] for _, headers in hook.requests] == ["Basic bWU6cHc="]


@pytest.mark.parametrize(("login", "token"), [("", SECRET), (f"me:{SECRET}@", "")])
def test_nor_is_prometheus_sent_a_secret_over_plain_http(gpu_top, hook, login, token):
    environment = {"HTTP_PROXY": hook.origin, "GPU_TOP_PROMETHEUS_TOKEN": token}
    done = gpu_top("history", "--prometheus", f"http://{login}prometheus.invalid", env=environment)
    assert done.returncode == 1
    assert "would cross the network unencrypted" in done.stderr
    assert SECRET not in done.stderr


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("urllib3.util.retry.time", types.SimpleNamespace(sleep=taken.append, time=time.time))
    return taken


def test_retry_after_is_honoured_up_to_a_cap(hook, pauses):
    hook.replies = [(429, {"Retry-After": "7"}), (429, {"Retry-After": "86400"}), (503, {"Retry-After": "soon"})]
    webhook.Webhook(hook.url).post(b"{}")
    assert (pauses, len(hook.bodies)) == ([7, 30, 2], 4)


@pytest.mark.parametrize(("status", "why"), [(500, "HTTP 500"), (None, "no answer within")])
def test_retries_end(hook, pauses, status, why):
    hook.replies = [(status, {})] * 9
    with pytest.raises(errors.GpuTopError, match=f"in 4 attempts.*{why}"):
        webhook.Webhook(hook.url, attempt_seconds=5 if status else 0.1).post(b"{}")


def test_a_connection_error_is_retried_and_carries_no_trace_of_the_url(pauses):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(errors.GpuTopError, match=r"4 attempts.*refused$") as caught:
            webhook.Webhook(f"http://127.0.0.1:{unheard.getsockname()[1]}/{SECRET}").post(b"{}")
    assert caught.value.__context__ is None
    assert "127.0.0.1" not in str(caught.value)


def test_an_untrusted_certificate_fails_at_once():
    with (
        server.running(server.ApiServer()) as secured,
        pytest.raises(errors.GpuTopError, match="d: the webhook's cert"),
    ):
        webhook.Webhook(secured.url).post(b"{}")


@pytest.mark.parametrize(
    "url", ["", "x/y", "ftp://x/", "http://", "http:///x", "http://a b/", "http://[/", "http://a..b"]
)
def test_what_is_no_http_url_is_invalid(url):
    assert not webhook.is_valid(url)


def test_auto_picks_slack_by_the_whole_host_name():
    assert all(map(webhook.is_slack, ["https://HOOKS.slack.com/services/x", "https://hooks.slack-gov.com:443/x"]))
    others = ["https://hooks.slack.com.invalid/", "https://x.invalid/hooks.slack.com", "https://hooks.slack.com@x/"]
    assert not any(map(webhook.is_slack, others))
