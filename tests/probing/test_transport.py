"""Trouble between the client and a probe ends promptly, says what to do, and costs the other nodes nothing."""

import collections
import itertools
import json
import threading

import pytest

from gpu_probe import framing
from tests.probing import steps
from tests.probing.fake import exchange


def test_a_server_that_throttles_fails_and_loses_answers_is_given_time_and_creates_nothing_twice(cluster, run):
    nodes = cluster.add_nodes(3)
    tries, created = collections.defaultdict(list), []

    def rule(request):
        times = tries[request.method, request.path, "watch" in request.query, "dryRun" in request.query, request.body]
        times.append(cluster.clock.monotonic())
        if len(times) == 1:
            return exchange.refusal(429, "Too many requests, please try again later.", {"Retry-After": "1"})
        if len(times) == 2:
            return exchange.refusal(500 if request.method == "GET" else 503, "etcdserver: leader changed")
        if not request.creates or (reply := request.forward()).status != 201:
            return None
        created.append(json.loads(reply.read())["kind"])
        if len(created) % 2:
            raise exchange.CutError
        return exchange.refusal(504, "Timeout: request did not complete within the allotted time")

    cluster.rule = rule
    assert run("--launcher", "pods").outcomes == dict.fromkeys(nodes, "ok")
    assert created == ["Job", "Pod", "Pod"]
    assert {method for method, *_ in tries} == {"GET", "POST", "DELETE"}
    for (method, path, *_), times in tries.items():
        if method != "GET" or path.endswith(("/log", "/nodes")):  # other paths are asked for by several threads
            assert times[1] - times[0] >= 1, f"{method} {path} ignored Retry-After"
    steps.assert_nothing_is_left(cluster)


def test_a_broken_watch_and_a_log_cut_once_recover_and_a_log_that_never_arrives_fails_its_node(cluster, run):
    once, always, silent = cluster.add_nodes(3)
    logs = collections.Counter()
    expired = json.dumps({"type": "ERROR", "object": exchange.status(410, "too old resource version: 1 (2)")})
    watches = [
        [expired.encode() + b"\n"],
        exchange.then_cut(b'{"type":"ADDED","obj'),
        [b'{"type":"ADDED","object":{"metadata":{"name":"\xff"}}}\n'],
        None,
    ]

    def rule(request):
        if "watch" in request.query and watches and (pieces := watches.pop(0)):
            return exchange.Reply(pieces)
        logs[node := request.log_of] += 1
        if node == 1 or (node == 0 and logs[node] == 1):
            return exchange.Reply(exchange.then_cut(steps.first_half(request)))
        return exchange.refusal(500, "dial tcp 10.0.0.3:10250: i/o timeout") if node == 2 else None

    cluster.rule = rule
    found = run(status=3).outcomes

    assert not watches
    assert (found[once], logs[0]) == ("ok", 2)
    assert "keeps breaking off" in found[always]
    assert "i/o timeout" in found[silent]
    assert all("kubectl logs" in found[node] for node in (always, silent))
    steps.assert_nothing_is_left(cluster)


def test_a_log_that_ends_inside_a_report_or_holds_only_noise_is_not_taken_for_a_result(cluster, run):
    good, cut, noisy = cluster.add_nodes(3)

    def rule(request):
        if request.log_of == 1:
            return exchange.Reply([steps.first_half(request)])
        return exchange.Reply([bytes(range(256)) * 40, b"\n<html>Sign in</html>\n"]) if request.log_of == 2 else None

    cluster.rule = rule
    result = run(status=3)

    assert result.outcomes[good] == "ok"
    assert "cut off" in result.outcomes[cut]
    assert "kubectl logs" in result.outcomes[cut]
    assert "Sign in" in result.outcomes[noisy]
    assert "\x1b" not in result.stderr
    steps.assert_nothing_is_left(cluster)


def test_new_fields_are_ignored_and_a_damaged_or_endless_report_fails_its_node(cluster, run):
    newer, damaged, endless = cluster.add_nodes(3)

    def rule(request):
        if request.log_of == 0:
            _, report = steps.first_report(request)
            for record in (report, report["sample"], *report["devices"]):
                record["added_later"] = {"values": [1, None]}
            return exchange.Reply(framing.encode(report | {"probe_version": "99.0.0"}))
        if request.log_of == 1:
            return exchange.Reply([steps.first_report(request)[0].replace(b"nvidia", b"nvidib", 1)])
        lines = (b"GPU-TOP/2 data %d 20000 %s\n" % (number, b"x" * 20000) for number in itertools.count())
        return exchange.Reply(lines) if request.log_of == 2 else None

    cluster.rule = rule
    result = run(status=3)

    assert result.outcomes[newer] == "ok"
    assert result.nodes_read == [newer]
    assert "checksum is wrong" in result.outcomes[damaged]
    assert "larger than 8 MiB" in result.outcomes[endless]
    steps.assert_nothing_is_left(cluster)


def test_an_image_of_another_format_is_refused_with_both_versions_and_the_remedy(cluster, run):
    nodes = cluster.add_nodes(3)
    versions = {1: framing.VERSION - 1, 2: framing.VERSION + 1}

    def rule(request):
        if request.log_of not in versions:
            return None
        log, _ = steps.first_report(request)
        return exchange.Reply([log.replace(b"GPU-TOP/%d" % framing.VERSION, b"GPU-TOP/%d" % versions[request.log_of])])

    cluster.rule = rule
    result = run(status=3)

    assert result.nodes_read == nodes[:1]
    for number, version in versions.items():
        found = result.outcomes[nodes[number]]
        assert f"writes report format {version}, and this client reads format {framing.VERSION}" in found
        assert "probe image built from the same version" in found
        assert "same version" in found
    steps.assert_nothing_is_left(cluster)


def expire_during_the_window(cluster, token_file):
    """The token is replaced after a window's first report, and the log's connection is lost."""
    token_file.write_text("old")
    expired = threading.Event()

    def rule(request):
        if request.token != ("new" if expired.is_set() else "old"):
            return exchange.refusal(401, "Unauthorized")
        if request.log_of is None or expired.is_set():
            return None
        log, _ = steps.first_report(request)
        token_file.write_text("new")
        expired.set()
        return exchange.Reply(exchange.then_cut(log))

    cluster.rule = rule


@pytest.mark.parametrize("source", ["exec", "tokenFile"])
def test_a_token_that_expires_during_a_window_is_renewed(cluster, run, tmp_path, source):
    node = cluster.add_node()
    script = """printf '{"kind": "ExecCredential", "status": {"token": "%s"}}' "$(cat "$0")" """
    token = str(tmp_path / "token")
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh", "args": ["-c", script, token]}
    cluster.log_in({source: plugin if source == "exec" else token})
    expire_during_the_window(cluster, tmp_path / "token")
    assert run(*steps.window(2)).outcomes == {node: "ok"}
    steps.assert_nothing_is_left(cluster)


def test_a_static_token_that_expires_says_to_log_in_and_leaves_the_clean_up_to_the_cluster(cluster, run, tmp_path):
    node = cluster.add_node()
    cluster.log_in({"token": "old"})
    expire_during_the_window(cluster, tmp_path / "token")
    result = run(*steps.window(2), status=3)
    assert "rejected the credentials of context 'test' | Log in again." in result.outcomes[node]
    assert "could not delete 1 probe of run" in result.stderr
    assert "The cluster removes them" in result.stderr
    assert cluster.ours()
    steps.assert_all_would_expire(cluster.ours("jobs.batch"), cluster.ours("pods", "configmaps"))


def test_a_kubelet_is_not_blamed_for_what_the_watch_missed_in_an_outage(cluster, run):
    def take_up_the_pod():
        (pod,) = cluster.kubelets.arrivals
        cluster.objects.patch("pods", pod, {"status": {"startTime": cluster.objects.timestamp()}})

    cluster.add_node(stopped=True)
    for seconds, step in ((5, cluster.stop), (6, take_up_the_pod), (40, cluster.start)):
        cluster.clock.after(seconds, step)
    result = run(*steps.window(45), "--timeout", "45s", "--request-timeout", "20s", status=1, within=100)
    assert "timed out waiting for the container to start" in result.stderr


@pytest.mark.parametrize("outage_seconds", [3, 40])
def test_a_window_outlives_a_restart_of_the_api_server(cluster, run, outage_seconds):
    """The longer outage outlasts a request's own retries."""
    cluster.add_node()
    cluster.clock.when(cluster.running, lambda: (cluster.stop(), cluster.clock.after(outage_seconds, cluster.start)))

    (row,) = run(*steps.window(outage_seconds + 5), "--request-timeout", "20s").document["rows"]

    assert (row["pod"], row["reason"]) == ("notebook-00000", "idle")
    assert row["window_seconds"] >= outage_seconds + 4.5
    steps.assert_nothing_is_left(cluster)


def test_a_server_that_is_gone_for_good_ends_the_run_with_what_it_has(cluster, run):
    hung, healthy = cluster.add_node(hung=True), cluster.add_node()
    cluster.clock.when(lambda: cluster.running() and len(cluster.ours("jobs.batch")) == 1, cluster.stop)

    result = run("--request-timeout", "15s", status=3)

    assert "can't reach" in result.outcomes[hung]
    assert "Check the network" in result.outcomes[hung]
    assert result.nodes_read == [healthy]
    assert "The cluster removes them" in result.stderr
