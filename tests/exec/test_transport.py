from tests.connection import server as http
from tests.exec import server
from tests.sim.smi import card, log


def problems(whole):
    return [each.problem and each.problem.reason for each in whole.snapshot.execs]


def test_a_client_certificate_a_proxy_and_tls_server_name_serve_the_websocket_too(read):
    with http.running(server.Namespace(host_name="api.test")) as named, http.running(http.Proxy(named)) as proxy:
        named.add("a", log(card()))
        own = named.ca.issue_cert("ada", common_name="ada")
        user = {
            "client-certificate-data": http.encoded(own.cert_chain_pems[0]),
            "client-key-data": http.encoded(own.private_key_pem),
        }
        route = {"proxy-url": f"http://127.0.0.1:{proxy.server_port}", "tls-server-name": "api.test"}
        # Only the proxy knows the way: it joins every tunnel to the server.
        address = {"server": f"https://127.0.0.1:{proxy.server_port}"}
        assert problems(read(user=user, cluster=named.cluster | route | address)) == [None]
    assert [each.client_name for each in named.execs] == ["ada"]


def test_a_rejected_token_is_renewed(ml, read, tmp_path):
    (token := tmp_path / "token").write_text("old")

    def intercept(request):
        if request.path.endswith("/exec") and request.headers["Authorization"] == "Bearer old":
            token.write_text("new")
            return http.refusal(401)
        return None

    ml.add("a", log(card()))
    ml.intercept = intercept
    assert problems(read(user={"tokenFile": str(token)})) == [None]
    assert [each.headers["Authorization"] for each in ml.execs] == ["Bearer old", "Bearer new"]


def test_a_container_that_hangs_is_given_up_and_not_asked_again(ml, collector):
    ml.add("a", [])
    sampler = collector(timeout=1)
    assert [sampler.once().execs[0].problem.reason for _ in range(2)] == ["nvidia-smi gave no answer within 1s"] * 2
    assert len(ml.execs) <= 1
