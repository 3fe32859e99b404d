import base64
import contextlib
import os
import tempfile

import pytest
from kubernetes import client

from kubectl_gpu_top.kube import credentials, kubeconfig
from tests.cli.outcomes import error, output
from tests.connection import server


@pytest.fixture
def alice(api):
    issued = api.ca.issue_cert("alice.test", common_name="alice")
    certificate, key = server.encoded(issued.cert_chain_pems[0]), server.encoded(issued.private_key_pem)
    return {"client-certificate-data": certificate, "client-key-data": key}


@pytest.fixture
def scratch(tmp_path, clean_environment):
    """The command's TMPDIR."""
    (tmp_path / "scratch").mkdir()
    clean_environment["TMPDIR"] = str(tmp_path / "scratch")
    return tmp_path / "scratch"


def provider(cluster, user):
    return credentials.Provider(kubeconfig.Target("test", "default", cluster, user))


def test_no_key_is_on_disk_while_requests_are_served_or_afterwards(connect, api, alice, scratch):
    listings, untouched = [], scratch.stat().st_mtime_ns
    api.intercept = lambda _: listings.append(os.listdir(scratch))
    output(connect(user=alice))
    assert {request.client_name for request in api.requests} == {"alice"}
    assert scratch.stat().st_mtime_ns != untouched, "this is not where the key was unpacked"
    assert listings == [[]] * len(api.requests)
    assert not os.listdir(scratch)


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        ({"client-key-data": "c2VjcmV0x"}, "client-key-data is not base64"),
        ({"client-key-data": ["c2VjcmV0"]}, "client-key-data is not base64"),
        ({"client-certificate-data": "c2VjcmV0"}, "certificate or key in the kubeconfig is unusable"),
        ({"client-key-data": None, "client-key": "gone.pem"}, "conf/gone.pem: No such file"),
        ({"client-key-data": None, "client-key": "."}, "Is a directory"),
        ({"tokenFile": "gone"}, "can't read the kubeconfig's tokenFile"),
        ({"tokenFile": os.devnull}, "holds no token"),
        ({"auth-provider": {"name": "azure"}}, "auth provider 'azure' has no valid token"),
        ({"auth-provider": "c2VjcmV0"}, "credentials are not usable"),
    ],
)
def test_unusable_credentials_are_named_and_leave_no_key(connect, api, alice, scratch, broken, reason):
    message = error(connect(user=alice | broken))
    assert reason in message
    assert "c2VjcmV0" not in message
    assert (os.listdir(scratch), api.requests) == ([], [])


def test_a_rotated_token_file_is_read_again_beside_an_inline_key(connect, api, alice, scratch, tmp_path):
    (tmp_path / "token").write_text("old\n")
    (tmp_path / "next").write_text("new\n")

    def rotate(request):
        if request.headers["Authorization"] != "Bearer old":
            return None
        with contextlib.suppress(FileNotFoundError):  # requests come at once, and the first has rotated it
            (tmp_path / "next").replace(tmp_path / "token")
        return server.refusal(401)

    api.intercept = rotate
    output(connect(user=alice | {"token": "stale", "tokenFile": str(tmp_path / "token")}))
    assert api.seen("Authorization") == {"Bearer old", "Bearer new"}
    assert {request.client_name for request in api.requests} == {"alice"}
    assert not os.listdir(scratch)


@pytest.mark.parametrize(
    ("user", "pair"), [({"username": "zoë", "password": "p€ss"}, "zoë:p€ss"), ({"username": "me"}, "me:")]
)
def test_a_password_is_sent_in_utf_8_like_kubectls(api, user, pair):
    assert provider(api.cluster, user).get().authorization == f"Basic {base64.b64encode(pair.encode()).decode()}"


def test_a_server_without_a_scheme_still_gets_its_authority(api):
    cluster = api.cluster | {"server": api.url.removeprefix("https://")}
    assert provider(cluster, {}).get().authority == api.ca.cert_pem.bytes()


def test_loading_credentials_writes_no_file(api, alice, monkeypatch, tmp_path):
    (scratch := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    untouched = scratch.stat().st_mtime_ns
    assert provider(api.cluster, alice | {"token": "t"}).get().certificate
    assert scratch.stat().st_mtime_ns == untouched


def test_the_packages_default_configuration_gets_no_credentials(api, alice):
    assert provider(api.cluster, alice | {"token": " secret\n"}).get().authorization == "Bearer secret"
    default = client.Configuration.get_default_copy()
    assert (default.api_key, default.key_file) == ({}, None)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a writable /dev/shm, as Linux has")
def test_a_container_without_a_temporary_directory_can_connect(api, alice, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert credentials.tls_context(api.cluster, provider(api.cluster, alice).get()).get_ca_certs()
