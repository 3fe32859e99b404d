"""Which pods are contacted, and by which route."""

import signal
import threading

import pytest

from kubectl_gpu_top.collect import servers
from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.kube import pod_ports
from tests.exec.server import forbidden
from tests.pod_ports import server


def routes(ml):
    return [route for route, *_ in ml.contacts]


def test_a_server_is_read_at_both_ends_of_the_window_through_the_proxy(ml, read):
    scrapes = read()["a"]
    assert ([each.running for each in scrapes.readings], scrapes.problem, scrapes.via) == ([3, 3], None, "proxy")
    assert ml.contacts == [("proxy", "a", 8000, "/metrics")] * 2
    assert ml.reviews == ["proxy"]


def test_a_single_sample_takes_one_reading(read):
    assert len(read(settings.Window())["a"].readings) == 1


def test_a_trainer_an_unready_server_and_an_unselected_one_get_no_connection(ml, read):
    trainer = server.pod("trainer", image="pytorch/pytorch:2.4", command=("torchrun", "train.py"))
    trainer["metadata"]["annotations"] = {"prometheus.io/scrape": "true", "prometheus.io/port": "8000"}
    loading, leaving = server.pod("loading"), server.pod("leaving")
    loading["status"]["containerStatuses"][0]["ready"] = False
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    ml.pods += [trainer, loading, leaving, server.pod("theirs", "other")]
    read(namespace="ml")
    assert {name for _, name, _, _ in ml.contacts} == {"a"}


def test_a_pod_that_the_proxy_cannot_reach_is_forwarded_to_from_then_on(ml, read):
    ml.proxy = lambda *_: server.unreachable()
    ml.portforward = lambda *_: [bytes([byte]) for byte in server.http()[0]]
    scrapes = read()["a"]
    assert (len(scrapes.readings), scrapes.problem, scrapes.via) == (2, None, "portforward")
    assert routes(ml) == ["proxy", "portforward", "portforward"]


def test_a_port_that_no_route_reaches_is_tried_once_on_each(ml, read):
    ml.proxy, ml.portforward = lambda *_: server.unreachable(), lambda *_: None
    assert "port 8000 can't be reached" in read()["a"].problem.reason
    assert routes(ml) == ["proxy", "portforward"]


@pytest.mark.parametrize("namespaces", [1, 100])
def test_not_every_pod_waits_for_a_proxy_that_times_out(ml, read, monkeypatch, namespaces):
    monkeypatch.setattr(pod_ports, "PROXY_SECONDS", 0.1)
    ml.pods = [server.pod(f"p{number}", f"ns{number % namespaces}") for number in range(100)]
    ml.proxy = lambda *_: server.SILENT
    assert {scrapes.via for scrapes in read(settings.Window()).values()} == {"portforward"}
    assert routes(ml).count("proxy") < 2 * servers.IN_FLIGHT


def test_silent_pods_do_not_cost_another_namespace_its_route(ml, read):
    ml.rights = {"proxy"}
    ml.pods = [*(server.pod(f"p{number}", "first") for number in range(40)), server.pod("a")]
    ml.proxy = lambda name, _: server.http() if name == "a" else server.SILENT
    scrapes = read(settings.Window())
    assert scrapes["a"].readings
    assert "pods/portforward" in scrapes["p0"].problem.remedy


def test_without_the_rights_no_pod_is_asked_and_the_problem_names_the_role(ml, read):
    ml.rights = set()
    ml.pods.append(server.pod("b"))
    for scrapes in read().values():
        assert "pods/proxy" in scrapes.problem.reason
        assert "--clusterrole gpu-top-server-reader" in scrapes.problem.remedy
    assert (ml.contacts, ml.reviews) == ([], ["proxy", "portforward"])


def test_forwarding_alone_is_enough(ml, read):
    ml.rights = {"portforward"}
    assert len(read()["a"].readings) == 2
    assert routes(ml) == ["portforward"] * 2


def test_a_refusal_to_forward_is_remembered_for_the_namespace(ml, read):
    ml.rights, ml.portforward = {"portforward"}, forbidden("create", "pods/portforward")
    ml.pods = [server.pod(f"p{number}") for number in range(60)]
    assert {scrapes.problem.code for scrapes in read().values()} == {"no-port-rights"}
    assert len(ml.contacts) <= servers.IN_FLIGHT


def test_a_pod_that_takes_the_name_is_not_asked_and_its_reading_is_dropped(ml, read):
    def replaced_meanwhile(*_):
        ml.pods[0]["metadata"]["uid"] = "another"
        return server.http()

    ml.proxy = replaced_meanwhile
    scrapes = read()["a"]
    assert (scrapes.readings, len(ml.contacts)) == ([], 1)
    assert "replaced" in scrapes.problem.reason


def test_a_server_is_asked_only_while_it_is_ready(ml, read):
    def no_longer_ready(*_):
        ml.pods[0]["status"]["containerStatuses"][0]["ready"] = False
        return server.http()

    ml.proxy = no_longer_ready
    scrapes = read()["a"]
    assert (len(scrapes.readings), len(ml.contacts)) == (1, 1)
    assert "not ready" in scrapes.problem.reason


def test_only_so_many_requests_are_in_flight(ml, read):
    full, threads = threading.Barrier(servers.IN_FLIGHT), set()

    def wait_for_the_others(*_):
        threads.add(threading.get_ident())  # The server has one for each connection.
        full.wait(10)
        return server.http()

    ml.pods, ml.proxy = [server.pod(f"p{number}") for number in range(3 * servers.IN_FLIGHT)], wait_for_the_others
    assert all(scrapes.readings for scrapes in read(settings.Window()).values())
    assert len(threads) == servers.IN_FLIGHT


def test_ctrl_c_keeps_what_was_read(ml, read):
    def interrupt_the_second(*_):
        if len(ml.contacts) == 1:
            return server.http()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return server.SILENT

    ml.proxy = interrupt_the_second
    assert len(read(settings.Window(30, 0.5))["a"].readings) == 1


def test_rounds_list_only_the_pods_that_are_labelled_like_the_servers(ml, read):
    ml.pods.append(server.pod("b"))
    assert [len(scrapes.readings) for scrapes in read().values()] == [2, 2]
    *_, last = (request for request in ml.requests if request.path.endswith("/pods"))
    assert last.query["labelSelector"] == "app in (a,b)"
