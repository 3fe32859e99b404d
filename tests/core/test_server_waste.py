"""What an inference server's metrics add to waste, and for which cards they speak."""

import pytest

from kubectl_gpu_top.core.answers import prices
from kubectl_gpu_top.core.answers.jobs import rows as job_rows
from kubectl_gpu_top.render import describe, jobs
from tests.core import build, served
from tests.core.build import GPU, A, B, holding
from tests.core.served import NAME, Answers, in_use, server


@pytest.mark.parametrize("busy", [0, 100, None])
def test_a_server_that_nobody_has_used_is_idle_whatever_its_card_shows(busy):
    said = Answers(served.facts("never", busy))
    assert [(row.reason, row.detail) for row in said.rows] == [("idle", "no request since it started, 9 days ago")]
    assert said.rows[0].hourly_cost == 6.88
    assert (said.bill.total.gpus_used, said.bill.total.gpus_wasted) == (0, 1)


def test_a_server_that_has_only_just_started_is_judged_by_its_card():
    assert Answers(served.facts("never", 100, age=120)).rows == []


@pytest.mark.parametrize(("requests", "words"), [("earlier", "has served before"), ("now", "reports requests")])
def test_a_claim_to_have_served_marks_an_idle_card_and_leaves_its_cost(requests, words):
    said, unread = Answers(served.facts(requests, 0)), Answers(served.facts("unread", 0))
    [row], [by_card] = said.rows, unread.rows
    assert (row.reason, row.hourly_cost) == (by_card.reason, by_card.hourly_cost)
    assert words in row.detail
    assert said.use.activity == "quiet"


def test_a_server_that_restarts_in_the_window_has_served_and_raises_no_alert():
    facts = served.facts("earlier", 0)
    [scrapes] = facts.servers.values()
    scrapes.readings[-1] = served.scrapes("never").readings[-1]
    said = Answers(facts)
    assert ([row.has_served for row in said.rows], said.waste_alerts, said.named) == ([True], [], [])


def test_a_stuck_server_with_an_idle_card_still_raises_an_alert():
    assert len(Answers(served.facts("stuck", 0)).waste_alerts) == 1


def test_unread_metrics_change_no_row_and_get_one_hint():
    facts = served.facts("unread", 0)
    asked = Answers(facts)
    facts.servers = None
    unasked = Answers(facts)
    assert asked.rows == unasked.rows
    assert asked.footer[:-1] == unasked.footer
    assert "1 inference server" in asked.footer[-1]


def with_trainer():
    return server(spec={"containers": [build.container(name, {GPU: "1"}) for name in ("main", "trainer")]})


def test_a_server_does_not_speak_for_the_card_of_another_container():
    readings = [in_use(A), in_use(B, container="trainer", pid=2)]
    holdings = [holding(NAME, A), holding(NAME, B, container="trainer")]
    said = Answers(served.cluster_of("never", [with_trainer()], readings, holdings))
    assert ([row.uuid for row in said.rows], said.named, said.use.activity) == ([A], [], "busy")


def test_a_server_does_not_speak_for_a_card_that_another_container_works_on():
    pod = server(spec={"containers": [build.container("main", {GPU: "1"}), build.container("trainer")]})
    facts = served.cluster_of("never", [pod], [in_use(A, container="trainer")], [holding(NAME, A)])
    assert Answers(facts).rows == []


@pytest.mark.parametrize(("requests", "wasted"), [("never", ["chat", "chat-1"]), ("now", [])])
def test_a_worker_shares_its_leaders_verdict(requests, wasted):
    owner = build.owned_by("StatefulSet", "chat")
    pods = [server(ownerReferences=owner), server("ml/chat-1", is_worker=True, ownerReferences=owner)]
    readings, holdings = [in_use(A), in_use(B, "ml/chat-1", pid=2)], [holding(NAME, A), holding("ml/chat-1", B)]
    assert [row.pod for row in Answers(served.cluster_of(requests, pods, readings, holdings)).rows] == wasted


@pytest.mark.parametrize(("process", "wasted"), [("VLLM::Worker", 1), ("ray::RayTrainWo", 0), ("ray::ServeRepli", 0)])
def test_in_a_ray_cluster_a_server_speaks_only_for_the_engines_cards(process, wasted):
    pods = [server(labels={"ray.io/cluster": "ray"})]
    facts = served.cluster_of("never", pods, [in_use(A, name=process)], [holding(NAME, A)])
    assert len(Answers(facts).rows) == wasted


def test_the_page_of_a_pod_shows_its_servers_load():
    sections = describe.build(Answers(served.facts("now", 100)).page).sections
    [section] = (section for section in sections if section.title == "Server")
    [row] = section.groups[0].rows
    assert (row["requests_running"], row["generated_tokens_per_second"]) == (1, 3.33)


def test_jobs_points_to_servers_for_a_server():
    page = Answers(served.facts("now", 0)).page
    [job] = (job_rows.job(judged, prices.Table()) for judged in job_rows.judge(page.cluster, page.view))
    assert "kubectl gpu-top servers -n ml" in job.remedy
    assert "kubectl gpu-top servers" in jobs.build([job], "USD").footer[-1]
