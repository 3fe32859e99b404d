import json
import re

import pytest

from kubectl_gpu_top.core.answers import findings
from kubectl_gpu_top.core.answers.alerts import memory
from kubectl_gpu_top.render import alert_wording, alerts
from tests.core import build


def message(name, count=1):
    found = findings.Finding(
        code="host-process", severity="warning", node=name, message=name, evidence=name, remedy=name
    )
    notice = memory.Notice(identity="", title=name, subjects=[found], owner=name, command=name)
    alert = alerts.Alert(alert_wording.Findings(None), [[notice]] * count, {}, 0)
    return alerts.slack(alert, build.facts(context="lab"), [])


@pytest.mark.parametrize("name", ["x", "x" * 9000, "<&" * 9000, "😀" * 9000, '"\x00' * 9000], ids=range(5))
def test_any_number_of_long_names_stays_within_slacks_limits(name):
    body = message(name, 8000)
    header, _, *shown, more, _ = blocks = json.loads(body)["blocks"]
    assert len(body) < 12_000
    assert len(blocks) <= 50
    assert len(header["text"]["text"]) <= 150
    assert shown
    assert all(0 < len(each["text"]["text"].encode()) <= 3000 for each in shown)
    assert f"and {8000 - len(shown):,} more" in more["text"]["text"]


def test_a_tenant_can_neither_ping_nor_link():
    body = message("<!channel> <@U1> @here #general <https://a.example|b> www.c.example mailto:d").decode()
    assert not re.search(r"[<>]|@\w|#\w|://|\.example|mailto:", body)
    assert '"type":"mrkdwn"' not in body
    assert json.loads(body)["text"] == "GPU audit on lab: 1 finding: 1 warning."
