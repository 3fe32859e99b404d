"""What freezing could break, with no Python on PATH."""

import base64
import json
import os
import pty
import select
import signal
import subprocess
import sys
import threading
import time

import pytest
import yaml

from tests.cli.outcomes import output
from tests.connection import server
from tests.lab import PROBE_IMAGE
from tests.release import built
from tests.sim import nvml

pytestmark = pytest.mark.build
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's loader")


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    return built.executable(tmp_path_factory.mktemp("bin"))


@pytest.fixture
def start(executable, tmp_path):
    """Also checks that no run leaves its unpacked files behind."""
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    environment = {"PATH": executable.parent, "HOME": tmp_path, "TMPDIR": scratch, "LANG": "C.UTF-8"}

    def start(*arguments, env=None, **options):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [executable, *arguments], env=environment | (env or {}), cwd=tmp_path, **defaults | options
        )

    yield start
    assert not list(scratch.iterdir())


@pytest.fixture
def run(start):
    def run(*arguments, **options):
        with start(*arguments, **options) as process:
            streams = process.communicate(timeout=60)
        return output(subprocess.CompletedProcess(arguments, process.returncode, *streams))

    return run


@pytest.fixture
def api():
    with server.running(server.ApiServer()) as running:
        yield running


@pytest.fixture
def list_nodes(api, tmp_path):
    def arguments(user=None, cluster=None):
        (tmp_path / "config").write_text(yaml.safe_dump(server.kubeconfig(cluster or api.cluster, user)))
        return "nodes", "--api-only", "--kubeconfig=config"

    return arguments


@pytest.mark.parametrize("kind", ["csv", "table", 'jsonpath={.gpus[?(@.state=="free")].uuid}'])
def test_the_demo_is_what_the_installed_command_prints(run, gpu_top, kind):
    assert run("--demo", "-o", kind) == output(gpu_top("--demo", "-o", kind))


def test_it_redacts(run):
    assert "jupyter" not in run("--demo", "--redact")


def test_the_html_report_has_its_templates(run):
    assert "</style>" in run("audit", "--demo", "-o", "html")


def test_it_has_the_tables_of_encodings_and_currencies(run, tmp_path):
    (tmp_path / "prices").write_bytes("Preise für März\nmodel;price (PEN)\n*;2".encode("cp1252"))
    assert json.loads(run("waste", "--demo", "--prices=prices", "-o", "json"))["currency"] == "PEN"


def test_the_help_names_the_default_image(run):
    assert PROBE_IMAGE in "".join(run("options").split())


def test_the_live_view_draws_and_quits(start):
    ours, theirs = pty.openpty()
    with start("tui", "--demo", stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"}) as process:
        screen, deadline = b"", time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            if select.select([ours], [], [], 0.2)[0]:
                screen += os.read(ours, 1 << 16)
            if b"NODE" in screen:
                os.write(ours, b"q")
        process.terminate()
    os.close(ours)
    os.close(theirs)
    assert (process.returncode, b"NODE" in screen) == (0, True), screen


@linux_only
def test_it_is_its_own_probe_and_loads_the_users_driver(run, tmp_path):
    cards = nvml.cards(2)
    library = nvml.install(tmp_path / "driver", nvml.Driver(cards=cards, discover=False))
    printed = run("--local", "-o", "json", "--save", "saved.json", env={"LD_LIBRARY_PATH": library.parent})
    assert all(card.uuid in printed for card in cards)
    assert "ModuleNotFoundError" not in (tmp_path / "saved.json").read_text()


@linux_only
@pytest.mark.parametrize("variables", [{}, {"LD_LIBRARY_PATH": "/opt/mine"}])
def test_a_credential_plugin_gets_the_users_library_path(run, api, list_nodes, variables):
    script = """printf '{"status": {"token": "%s"}}' "${LD_LIBRARY_PATH-unset}" """
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script]}
    run(*list_nodes({"exec": plugin}), env=variables)
    assert api.seen("Authorization") == {f"Bearer {variables.get('LD_LIBRARY_PATH', 'unset')}"}


def test_an_auth_provider_gives_its_stored_token(run, api, list_nodes):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": 7_000_000_000}).encode()).decode().rstrip("=")
    run(*list_nodes({"auth-provider": {"name": "oidc", "config": {"id-token": f"e30.{claims}.c2ln"}}}))
    assert api.seen("Authorization") == {f"Bearer e30.{claims}.c2ln"}


def test_the_users_certificate_bundle_is_trusted(run, api, list_nodes, tmp_path):
    api.ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    assert "gpu-1" in run(*list_nodes(cluster={"server": api.url}), env={"SSL_CERT_FILE": tmp_path / "ca.pem"})


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_ends_it_in_good_order(start, api, list_nodes, send, number):
    asked, ended = threading.Event(), threading.Event()

    def stall(_):
        asked.set()
        ended.wait(60)

    api.intercept = stall
    with start(*list_nodes(), start_new_session=True) as process:
        asked.wait(60)
        send(process.pid, number)
        _, stderr = process.communicate(timeout=60)
    ended.set()
    assert (process.returncode, stderr) == (128 + number, "Interrupted.\n")
