import pytest

from kubectl_gpu_top import net


@pytest.mark.parametrize(
    ("url", "no_proxy", "expected"),
    [
        ("https://api.corp.test", "", "secure"),
        ("http://api.corp.test", "", "plain"),
        ("https://localhost:6443", "", None),
        ("https://[::1]:6443", "", None),
        ("https://api.corp.test", "*", None),
        ("https://api.corp.test", "other.test, CORP.test", None),
        ("https://api.corp.test", "*.corp.test", None),
        ("https://corp.test", ".corp.test", "secure"),
        ("https://notcorp.test", "corp.test", "secure"),
        ("https://corp.test:6443", "corp.test:6443", None),
        ("https://corp.test:6443", "corp.test:443", "secure"),
        ("https://192.0.2.7", "corp.test,192.0.2.0/24", None),
        ("https://198.51.100.7", "192.0.2.0/24", "secure"),
        ("https://[2001:db8::1]", "2001:db8::/32", None),
    ],
)
def test_proxy_variables_follow_gos_rules(url, no_proxy, expected):
    assert net.proxy_for(url, {"HTTPS_PROXY": "secure", "http_proxy": "plain", "NO_PROXY": no_proxy}) == expected


@pytest.mark.parametrize("login", ["me:p%C3%A4%E2%82%AC", "me:pä€"])
def test_a_proxys_password_is_sent_byte_for_byte(login):
    assert net.pool(f"{login}@127.0.0.1:1").proxy_headers == {"Proxy-Authorization": "Basic bWU6cMOk4oKs"}


@pytest.mark.parametrize("proxy", ["ftp://127.0.0.1", "http://127.0.0.1:port", "socks5x://127.0.0.1"])
def test_an_unusable_proxy_is_a_value_error(proxy):
    with pytest.raises(ValueError):  # noqa: PT011
        net.pool(proxy)
