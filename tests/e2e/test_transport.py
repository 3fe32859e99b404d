"""Trouble between the client and a probe ends promptly, says what to do, and costs the other nodes nothing."""

import collections
import itertools
import json
import queue
import signal
import sys
import threading
import time

import pytest

from gpu_probe import framing
from tests.e2e import proxy, steps
from tests.sim import nvml

NODES = ("gpu-1", "gpu-2", "gpu-3")
PATIENT = ("--timeout", "1h", "-o", "json")
HUNG = nvml.Driver(faults={"nvmlInit": "hang"})


def outcomes(stdout):
    """By node: `ok`, or the reason and the remedy."""
    return {
        node["name"]: "ok" if node["status"] == "ok" else f"{node['reason']} | {node['remedy']}"
        for node in json.loads(stdout)["nodes"]
    }


def run_through(lab, directory, rule, *arguments, status=3, user=None):
    with proxy.serve(lab, directory, rule, user) as kubeconfig:
        result = lab.gpu_top(*arguments, *PATIENT, "--kubeconfig", kubeconfig, timeout=60)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def first_report(request):
    """The real log, up to the end of its first report."""
    log, decoder = b"", framing.Decoder()
    for piece in request.forward().pieces:
        log += piece
        if documents := list(decoder.feed(piece)):
            return log, json.loads(documents[0])
    raise proxy.CutError


def first_half(request):
    log, _ = first_report(request)
    return log[: len(log) // 2]


def assert_all_would_expire(lab, jobs=()):
    """`jobs` are those that may be gone by now, whose dependants the garbage collector is about to remove."""
    others = steps.ours(lab, "pods", "configmaps")
    jobs = [*jobs, *steps.ours(lab, "jobs")]
    for job in jobs:
        assert job["spec"]["activeDeadlineSeconds"] > 0
        assert job["spec"]["ttlSecondsAfterFinished"] > 0
        assert not job["spec"].get("suspend")
    for each in others:
        (owner,) = each["metadata"]["ownerReferences"]
        assert owner["uid"] in {job["metadata"]["uid"] for job in jobs}


def test_a_server_that_throttles_fails_and_loses_answers_is_given_time_and_creates_nothing_twice(lab, tmp_path):
    steps.mark(lab, *NODES)
    tries, created = collections.defaultdict(list), []

    def rule(request):
        times = tries[request.method, request.path, "watch" in request.query, "dryRun" in request.query, request.body]
        times.append(time.monotonic())
        if len(times) == 1:
            return proxy.refusal(429, "Too many requests, please try again later.", {"Retry-After": "1"})
        if len(times) == 2:
            return proxy.refusal(500 if request.method == "GET" else 503, "etcdserver: leader changed")
        if not request.creates or (reply := request.forward()).status != 201:
            return None
        created.append(json.loads(reply.read())["kind"])
        if len(created) % 2:
            raise proxy.CutError
        return proxy.refusal(504, "Timeout: request did not complete within the allotted time")

    result = run_through(lab, tmp_path, rule, "--launcher", "pods", status=0)

    assert outcomes(result.stdout) == dict.fromkeys(NODES, "ok")
    assert created == ["Job", "Pod", "Pod"]
    assert {method for method, *_ in tries} == {"GET", "POST", "DELETE"}
    for (method, path, *_), times in tries.items():
        if method != "GET" or path.endswith(("/log", "/nodes")):  # other paths are asked for by several threads
            assert times[1] - times[0] >= 1, f"{method} {path} ignored Retry-After"
    steps.assert_nothing_is_left(lab)


def test_a_broken_watch_and_a_log_cut_once_recover_and_a_log_that_never_arrives_fails_its_node(lab, tmp_path):
    steps.mark(lab, *NODES)
    watches, logs = itertools.count(), collections.Counter()
    expired = json.dumps({"type": "ERROR", "object": proxy.status(410, "too old resource version: 1 (2)")})

    def rule(request):
        if "watch" in request.query and (number := next(watches)) < 2:
            return proxy.Reply(proxy.then_cut(b'{"type":"ADDED","obj') if number else [expired.encode() + b"\n"])
        logs[node := request.log_of] += 1
        if node == "gpu-2" or (node == "gpu-1" and logs[node] == 1):
            return proxy.Reply(proxy.then_cut(first_half(request)))
        return proxy.refusal(500, "dial tcp 10.0.0.3:10250: i/o timeout") if node == "gpu-3" else None

    found = outcomes(run_through(lab, tmp_path, rule).stdout)

    assert next(watches) > 2
    assert (found["gpu-1"], logs["gpu-1"]) == ("ok", 2)
    assert "keeps breaking off" in found["gpu-2"]
    assert "i/o timeout" in found["gpu-3"]
    assert all("kubectl logs" in found[node] for node in ("gpu-2", "gpu-3"))
    steps.assert_nothing_is_left(lab)


def test_a_log_that_ends_inside_a_report_or_holds_only_noise_is_not_taken_for_a_result(lab, tmp_path):
    steps.mark(lab, *NODES)

    def rule(request):
        if request.log_of == "gpu-2":
            return proxy.Reply([first_half(request)])
        return proxy.Reply([bytes(range(256)) * 40, b"\n<html>Sign in</html>\n"]) if request.log_of == "gpu-3" else None

    result = run_through(lab, tmp_path, rule)

    found = outcomes(result.stdout)
    assert found["gpu-1"] == "ok"
    assert "cut off" in found["gpu-2"]
    assert "kubectl logs" in found["gpu-2"]
    assert "Sign in" in found["gpu-3"]
    assert "\x1b" not in result.stderr
    steps.assert_nothing_is_left(lab)


def test_new_fields_are_ignored_and_a_damaged_or_endless_report_fails_its_node(lab, tmp_path):
    steps.mark(lab, *NODES)

    def rule(request):
        if request.log_of == "gpu-1":
            _, report = first_report(request)
            for record in (report, report["sample"], *report["devices"]):
                record["added_later"] = {"values": [1, None]}
            return proxy.Reply(framing.encode(report | {"probe_version": "99.0.0"}))
        if request.log_of == "gpu-2":
            return proxy.Reply([first_report(request)[0].replace(b"nvidia", b"nvidib", 1)])
        endless = (b"GPU-TOP/1 data %d 2000 %s\n" % (number, b"x" * 2000) for number in itertools.count())
        return proxy.Reply(endless) if request.log_of == "gpu-3" else None

    result = run_through(lab, tmp_path, rule)

    found = outcomes(result.stdout)
    assert found["gpu-1"] == "ok"
    assert [gpu["node"] for gpu in json.loads(result.stdout)["gpus"] if gpu["uuid"]] == ["gpu-1"]
    assert "checksum is wrong" in found["gpu-2"]
    assert "larger than 8 MiB" in found["gpu-3"]
    steps.assert_nothing_is_left(lab)


def test_an_older_probe_names_the_flag_it_ignored_and_another_format_names_both_versions(lab, tmp_path):
    steps.mark(lab, *NODES)
    versions = {"gpu-2": framing.VERSION - 1, "gpu-3": framing.VERSION + 1}

    def rule(request):
        if request.creates:
            request.body = request.body.replace(b"--cmdline", b"--added-later")
        if request.log_of not in versions:
            return None
        log, _ = first_report(request)
        return proxy.Reply([log.replace(b"GPU-TOP/%d" % framing.VERSION, b"GPU-TOP/%d" % versions[request.log_of])])

    result = run_through(lab, tmp_path, rule, "--cmdline")

    found = outcomes(result.stdout)
    assert "--added-later" in found["gpu-1"]
    assert [gpu["node"] for gpu in json.loads(result.stdout)["gpus"] if gpu["uuid"]] == ["gpu-1"]
    for node, version in versions.items():
        assert f"writes report format {version}, and this client reads format {framing.VERSION}" in found[node]
        assert "same version" in found[node]
    assert "Build the image from this version" in found["gpu-1"]
    steps.assert_nothing_is_left(lab)


def run_until_the_token_expires(lab, directory, user, status):
    """The token in `directory/token` is replaced after a window's first report, and the log's connection is lost."""
    steps.mark(lab, "gpu-1")
    (directory / "token").write_text("old")
    expired = threading.Event()

    def rule(request):
        if request.token != ("new" if expired.is_set() else "old"):
            return proxy.refusal(401, "Unauthorized")
        if not request.log_of or expired.is_set():
            return None
        log, _ = first_report(request)
        (directory / "token").write_text("new")
        expired.set()
        return proxy.Reply(proxy.then_cut(log))

    return run_through(lab, directory, rule, "waste", "--duration", "2s", "--interval", "1s", status=status, user=user)


@pytest.mark.parametrize("source", ["exec", "tokenFile"])
def test_a_token_that_expires_during_a_window_is_renewed(lab, tmp_path, source):
    script = """printf '{"kind": "ExecCredential", "status": {"token": "%s"}}' "$(cat "$0")" """
    token = str(tmp_path / "token")
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh", "args": ["-c", script, token]}
    result = run_until_the_token_expires(lab, tmp_path, {source: plugin if source == "exec" else token}, status=0)
    assert outcomes(result.stdout) == {"gpu-1": "ok"}
    steps.assert_nothing_is_left(lab)


def test_a_static_token_that_expires_says_to_log_in_and_leaves_the_clean_up_to_the_cluster(lab, tmp_path):
    result = run_until_the_token_expires(lab, tmp_path, {"token": "old"}, status=3)
    assert "rejected the credentials of context 'lab' | Log in again." in outcomes(result.stdout)["gpu-1"]
    assert "The cluster removes them" in result.stderr
    assert_all_would_expire(lab)


@pytest.mark.parametrize("launcher", ["jobs", "pods"])
def test_a_client_killed_after_any_write_leaves_only_what_expires(lab, tmp_path, launcher):
    """The stock image adds a ConfigMap. It never starts here, so the client goes straight on to deleting."""
    steps.mark(lab, "gpu-1", "gpu-2")
    flags = ("--launcher", launcher, "--stock-image", "lab.test/absent:1", "--image-pull-policy", "Never")
    jobs, clients, writes = [], queue.SimpleQueue(), []

    def rule(request):
        if not (request.creates or request.method == "DELETE"):
            return None
        reply = request.forward()
        if (created := json.loads(reply.read()))["kind"] == "Job":
            jobs.append(created)
        writes.append(request.method)
        if len(writes) == last_write:
            clients.get(timeout=10).kill()
        return reply

    with proxy.serve(lab, tmp_path, rule) as kubeconfig:
        for last_write in range(1, 5):
            writes.clear()
            client = steps.start(lab, *PATIENT, *flags, "--kubeconfig", kubeconfig, env={"GPU_TOP_IMAGE": None})
            clients.put(client)
            assert client.wait(timeout=60) == -signal.SIGKILL, client.stderr.read()
            assert writes[:last_write] == ["POST", "POST", "POST", "DELETE"][:last_write]
            assert_all_would_expire(lab, jobs)


def test_a_probe_that_the_kernel_kills_for_memory_says_so(lab):
    steps.mark(lab, "gpu-1", "gpu-2")
    node = lab.node("gpu-2")
    node.install_driver(HUNG)
    client = steps.start(lab, *PATIENT)
    steps.running_probe(lab, "gpu-2")
    pid = node.run("pgrep", "--oldest", "--full", "m gpu_probe", check=True).stdout.strip()
    groups = dict(line.split(":", 2)[1:] for line in node.run("cat", f"/proc/{pid}/cgroup").stdout.splitlines())
    group = f"/sys/fs/cgroup/memory{groups['memory']}" if "memory" in groups else f"/sys/fs/cgroup{groups['']}"
    # Version 1 refuses a limit below the usage, so a guest fills the group. A stopped probe can't report in between.
    script = 'kill -STOP "$1"; echo 1000 >"/proc/$1/oom_score_adj"; echo 0 >"$2/cgroup.procs"; shift 2; exec "$@"'
    node.run("sh", "-ec", script, "sh", pid, group, sys.executable, "-c", "b'x' * (600 << 20)")

    stdout, stderr = client.communicate(timeout=60)

    assert client.returncode == 3, stderr
    found = outcomes(stdout)
    assert found["gpu-1"] == "ok"
    assert "ran out of memory (OOMKilled) | Check the node's memory" in found["gpu-2"]
    steps.assert_nothing_is_left(lab)


def test_saving_onto_a_full_disk_keeps_the_old_file(lab, tmp_path):
    steps.mark(lab, "gpu-1")
    script = """
        mount -t tmpfs -o size=64k tmpfs "$0" && cd "$0" || exit 99
        echo earlier >saved.json
        head -c 1M /dev/zero >filler 2>/dev/null
        kubectl gpu-top --api-only --save saved.json >/dev/null
        echo "status $?"; cat saved.json; ls -A
    """
    result = lab.run("unshare", "--mount", "sh", "-c", script, tmp_path, timeout=60)
    assert result.stdout.splitlines() == ["status 1", "earlier", "filler", "saved.json"], result.stderr
    assert "No space left on device" in result.stderr
    assert "Free some space" in result.stderr


def test_a_window_outlives_a_restart_of_the_api_server(lab):
    steps.equip(lab, "gpu-1")
    steps.work(lab, "dev/notebook", "gpu-1")
    client = steps.start(lab, "waste", "--duration", "8s", "--interval", "1s", *PATIENT)
    steps.running_probe(lab, "gpu-1")
    lab.restart_api_server()

    stdout, stderr = client.communicate(timeout=90)

    assert client.returncode == 0, stderr
    (row,) = json.loads(stdout)["rows"]
    assert (row["pod"], row["reason"]) == ("notebook", "idle")
    assert row["window_seconds"] >= 7.5
    steps.assert_nothing_is_left(lab, timeout=60)


def test_a_server_that_is_gone_for_good_ends_the_run_with_what_it_has(lab):
    steps.mark(lab, "gpu-1", "gpu-2")
    lab.node("gpu-1").install_driver(HUNG)
    client = steps.start(lab, *PATIENT, "--request-timeout", "3s")
    steps.running_probe(lab, "gpu-1")
    lab.wait_for(lambda: len(steps.ours(lab, "jobs")) == 1, "gpu-2 to have reported")
    lab.stop_api_server()

    stdout, stderr = client.communicate(timeout=60)

    assert client.returncode == 3, stderr
    found = outcomes(stdout)
    assert "can't reach" in found["gpu-1"]
    assert "Check the network" in found["gpu-1"]
    assert [gpu["node"] for gpu in json.loads(stdout)["gpus"] if gpu["uuid"]] == ["gpu-2"]
    assert "The cluster removes them" in stderr
