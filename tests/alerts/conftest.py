import pytest

from tests.alerts import receiver
from tests.connection import server


@pytest.fixture
def hook():
    with server.running(receiver.Receiver()) as running:
        yield running
