import pytest

from tests.alerts import receiver, scenes
from tests.connection import server


@pytest.fixture
def hook():
    with server.running(receiver.Receiver()) as running:
        yield running


@pytest.fixture
def clock(hook, tmp_path, capsys, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, hook.origin)
    return scenes.Clock(hook, tmp_path, capsys)
