"""What `top`, `audit` and showback say of a stalled job."""

import pytest

from kubectl_gpu_top.core.answers import audit, prices, selection, showback, stalls, waste
from kubectl_gpu_top.core.answers.jobs import lasting
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster
from kubectl_gpu_top.render import audit as audit_rows
from kubectl_gpu_top.render import html
from tests.core import training
from tests.core.training import IDLE, SPIN, WORK, one_odd

STOPPED = one_odd(IDLE.but(state="stopped"))


@pytest.mark.parametrize(
    ("doings", "notes"), [(STOPPED, [stalls.STALLED]), ([SPIN] * 8, [stalls.SEEMS_STALLED]), ([WORK] * 8, [])]
)
def test_every_card_of_a_stalled_job_is_marked_as_surely_as_it_is_known(doings, notes):
    whole = cluster.Cluster(training.job(doings))
    view = join.view(whole)
    assert [gpu.notes for gpu in stalls.mark(view, lasting.judge(whole, view)).gpus] == [notes] * 8
    assert not any(gpu.notes for gpu in view.gpus)


def test_a_spinning_card_is_wasted_and_not_used():
    whole = cluster.Cluster(training.job(STOPPED))
    bill = showback.bill(whole, join.view(whole), selection.Selection(), "namespace", waste.Rules(), prices.Table())
    assert (bill.total.gpus_held, bill.total.gpus_used, bill.total.gpus_wasted) == (8, 0, 8)


def test_audit_names_a_stalled_job_beside_each_node_that_passes():
    result = audit.run(cluster.Cluster(training.job(STOPPED)))
    rows = [row for row in result.checks if row.check == "idle-grant"]
    assert [(row.result, row.reason.endswith("stalled here: ml/train")) for row in rows] == [("passed", True)] * 2
    for shown in (audit_rows.checks(result), audit_rows.build(result, grouped=True, whole_inventory=False)):
        assert "1 stalled job: ml/train (on node-0, node-1)" in " ".join(shown.footer)


def test_the_verdict_of_the_html_report_names_a_stalled_job():
    whole = cluster.Cluster(training.job(STOPPED))
    page = html.report(whole, audit.run(whole), "namespace", "USD", is_acceptance_test=False)
    assert "ml/train" in page.partition('<section id="verdict"')[2].partition("</section>")[0]


def test_audit_names_no_job_that_works_or_that_was_not_selected():
    assert audit.run(cluster.Cluster(training.job([WORK] * 8))).stalled_jobs == {}
    assert audit.run(cluster.Cluster(training.job(STOPPED)), selection.Selection(namespace="web")).stalled_jobs == {}
