import base64
import json

import pytest

from tests.cli.outcomes import error, output
from tests.connection import server

VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def plugin(tmp_path):
    """A user whose exec plugin lies beside the kubeconfig. `$run` counts its runs, also inside `status`."""

    def install(status, before="", **settings):
        reply = json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})
        script = tmp_path / "conf/plugin"
        script.parent.mkdir(exist_ok=True)
        script.write_text(f"#!/bin/sh\necho >>runs\nrun=$(($(wc -l <runs)))\n{before}\ncat <<END\n{reply}\nEND\n")
        script.chmod(0o755)
        return {"exec": {"apiVersion": VERSION, "command": "./plugin", "interactiveMode": "IfAvailable", **settings}}

    return install


def test_a_client_certificate_identifies_the_user(connect, api):
    issued = api.ca.issue_cert("alice.test", common_name="alice")
    certificate, key = server.encoded(issued.cert_chain_pems[0]), server.encoded(issued.private_key_pem)
    output(connect(user={"client-certificate-data": certificate, "client-key-data": key}))
    assert {request.client_name for request in api.requests} == {"alice"}


def test_a_plugin_runs_once_with_its_arguments_and_variables(connect, api, plugin):
    status = {"token": "$1-$TEAM-$run", "expirationTimestamp": "2200-01-01T00:00:00.123456789+02:00"}
    output(connect(user=plugin(status, args=[8080], env=[{"name": "TEAM", "value": "ml"}])))
    assert api.seen("Authorization") == {"Bearer 8080-ml-1"}


def test_a_plugin_may_answer_in_yaml(connect, api, plugin):
    reply = "kind: ExecCredential\nstatus:\n  token: abc\n  expirationTimestamp: 2200-01-01T00:00:00Z"
    output(connect(user=plugin({}, f"echo '{reply}'; exit")))
    assert api.seen("Authorization") == {"Bearer abc"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_kubectls_files_are_read_however_they_were_saved(gpu_top, api, tmp_path, encoding):
    authority = base64.b64decode(api.cluster["certificate-authority-data"]).decode()
    cluster = {"server": api.cluster["server"], "certificate-authority": "ca.pem"}
    config = json.dumps(server.kubeconfig(cluster, {"tokenFile": "token"}))
    for name, text in {"ca.pem": f"# Zürich\n{authority}", "token": "abc\n", "config": f"# Zürich\n{config}"}.items():
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    output(gpu_top("nodes", "--api-only", env={"KUBECONFIG": tmp_path / "config"}))
    assert api.seen("Authorization") == {"Bearer abc"}


def test_a_plugin_is_told_about_the_cluster_if_it_asks(connect, api, plugin, tmp_path):
    output(connect(user=plugin({"token": "t"}, 'echo "$KUBERNETES_EXEC_INFO" >info', provideClusterInfo=True)))
    assert json.loads((tmp_path / "info").read_text())["spec"] == {"interactive": False, "cluster": api.cluster}


def test_a_plugin_may_give_a_certificate(connect, api, plugin):
    issued = api.ca.issue_cert("bob.test", common_name="bob")
    certificate, key = issued.cert_chain_pems[0].bytes().decode(), issued.private_key_pem.bytes().decode()
    output(connect(user=plugin({"clientCertificateData": certificate, "clientKeyData": key})))
    assert {request.client_name for request in api.requests} == {"bob"}


def test_an_expired_token_is_renewed(connect, api, plugin):
    output(connect(user=plugin({"token": "t$run", "expirationTimestamp": "2001-01-01T00:00:00Z"})))
    assert len(api.seen("Authorization")) == len(api.requests) > 1


def test_a_rejected_token_is_renewed_once(connect, api, plugin):
    api.intercept = lambda request: server.refusal(401) if request.headers["Authorization"] == "Bearer t1" else None
    output(connect(user=plugin({"token": "t$run"})))
    assert api.seen("Authorization") == {"Bearer t1", "Bearer t2"}


def test_a_login_prompt_reaches_the_user_when_output_is_piped(connect, plugin):
    result = connect(user=plugin({"token": "t"}, "echo Enter the code ABCD >&2"))
    assert "gpu-1" in output(result)
    assert "Enter the code ABCD" in result.stderr


@pytest.mark.parametrize(
    ("before", "reason"), [("exit 7", "status 7"), ("echo Welcome", "malformed"), ("", "neither a token")]
)
def test_a_failing_plugin_stops_the_run_before_any_request(connect, api, plugin, before, reason):
    assert reason in error(connect(user=plugin({}, before)))
    assert not api.requests


def test_a_missing_plugin_shows_its_install_hint(connect, plugin):
    message = error(connect(user=plugin({}, command="no-such-login", installHint="Install it\nfirst.")))
    assert "'no-such-login' is not installed" in message
    assert "Install it first." in message


def oidc(api, expires_at):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires_at}).encode()).decode().rstrip("=")
    config = {"id-token": f"e30.{claims}.c2ln", "refresh-token": "once", "client-id": "k", "idp-issuer-url": api.url}
    return {"auth-provider": {"name": "oidc", "config": config}}, config["id-token"]


def test_an_auth_provider_gives_its_stored_token(connect, api):
    user, token = oidc(api, 7_000_000_000)
    output(connect(user=user))
    assert api.seen("Authorization") == {f"Bearer {token}"}


def test_an_auth_providers_refresh_token_is_left_to_kubectl(connect, api):
    assert "kubectl get nodes" in error(connect(user=oidc(api, 1)[0]))
    assert not api.requests


@pytest.mark.parametrize(
    ("preferences", "refusal"),
    [
        ("", None),
        ("credentialPluginPolicy: AllowAll", None),
        ("credentialPluginPolicy: DenyAll", "credentialPluginPolicy is DenyAll"),
        ("kind: Preference\n---\ncredentialPluginPolicy: DenyAll", "credentialPluginPolicy is DenyAll"),
        ("\ufeffcredentialPluginPolicy: DenyAll\r\n", "credentialPluginPolicy is DenyAll"),
        ("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [command: PLUGIN]", None),
        ("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [name: PLUGIN]", None),
        ("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [command: plugin]", "it is not in"),
        ("credentialPluginPolicy: Allowlist", "it is not in"),
        ("credentialPluginAllowlist: [command: other]", "the policy is not Allowlist"),
        ("credentialPluginPolicy: denyall", "are not valid"),
        ("credentialPluginPolicy: [", "are not valid"),
    ],
)
def test_a_plugin_runs_only_if_kubectls_policy_lets_it(connect, plugin, tmp_path, preferences, refusal):
    (tmp_path / "home/.kube").mkdir()
    (tmp_path / "home/.kube/kuberc").write_text(preferences.replace("PLUGIN", str(tmp_path / "conf/plugin")))
    result = connect(user=plugin({"token": "t"}))
    assert refusal in error(result) if refusal else output(result)
    assert (tmp_path / "runs").exists() is (refusal is None)


def test_the_allowlist_may_name_a_plugin_that_is_on_the_path(connect, plugin, tmp_path):
    (tmp_path / "rc").write_text("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [command: plugin]")
    environment = {"KUBERC": "rc", "PATH": f"{tmp_path / 'conf'}:/usr/bin:/bin"}
    output(connect(user=plugin({"token": "t"}), env=environment))
    assert (tmp_path / "runs").exists()


def test_kuberc_names_another_file_or_turns_the_policy_off(connect, plugin, tmp_path):
    (tmp_path / "home/.kube").mkdir()
    (tmp_path / "home/.kube/kuberc").write_text("credentialPluginPolicy: DenyAll")
    output(connect(user={"token": "stored"}))
    output(connect(user=plugin({"token": "t"}), env={"KUBERC": "off"}))
    assert "can't read kubectl's preferences" in error(connect(user=plugin({"token": "t"}), env={"KUBERC": "absent"}))


def test_the_policy_covers_an_auth_providers_command(connect, plugin, tmp_path):
    plugin({"token": "t"})
    (tmp_path / "rc").write_text("credentialPluginPolicy: DenyAll")
    user = {"auth-provider": {"name": "gcp", "config": {"cmd-path": str(tmp_path / "conf/plugin")}}}
    assert "DenyAll" in error(connect(user=user, env={"KUBERC": "rc"}))
    assert not (tmp_path / "runs").exists()
