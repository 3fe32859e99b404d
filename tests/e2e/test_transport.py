"""Trouble between the client and a probe: a real case of each kind. tests/probing has the variations."""

import itertools
import json
import sys

from tests.e2e import proxy, steps
from tests.probing.fake import exchange, words
from tests.probing.steps import first_half
from tests.sim import nvml

PATIENT = ("--timeout", "1h", "-o", "json")
HUNG = nvml.Driver(faults={"nvmlInit": "hang"})


def outcomes(stdout):
    """By node: `ok`, or the reason and the remedy."""
    return {
        node["name"]: "ok" if node["status"] == "ok" else f"{node['reason']} | {node['remedy']}"
        for node in json.loads(stdout)["nodes"]
    }


def test_a_lost_answer_and_a_cut_log_recover(lab, tmp_path):
    steps.mark(lab, "gpu-1")
    answers, logs = [], itertools.count()

    def rule(request):
        if request.creates:
            reply = request.forward()
            answers.append((reply.status, json.loads(reply.read())))
            if reply.status == 201:
                raise exchange.CutError
            return reply
        if request.log_of is not None and next(logs) == 0:
            return exchange.Reply(exchange.then_cut(first_half(request)))
        return None

    with proxy.serve(lab, tmp_path, rule) as kubeconfig:
        result = lab.gpu_top(*PATIENT, "--kubeconfig", kubeconfig, timeout=60)

    assert result.returncode == 0, result.stderr
    (_, job), (status, conflict) = answers
    assert (status, conflict["message"]) == (409, words.exists("jobs.batch", job["metadata"]["name"]))
    assert next(logs) > 1
    assert outcomes(result.stdout) == {"gpu-1": "ok"}
    assert [gpu["node"] for gpu in json.loads(result.stdout)["gpus"] if gpu["uuid"]] == ["gpu-1"]
    steps.assert_nothing_is_left(lab)


def test_a_token_that_the_server_rejects_says_to_log_in(lab, tmp_path):
    config = json.loads(lab.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": "expired"}
    (tmp_path / "config").write_text(json.dumps(config))
    result = lab.gpu_top("--kubeconfig", tmp_path / "config")
    assert result.returncode == 1
    assert "rejected the credentials of context 'lab'" in result.stderr
    assert "Log in again." in result.stderr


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
        kubectl gpu-top --demo --save saved.json.gz >/dev/null 2>&1; before=$(cksum saved.json.gz)
        head -c 1M /dev/zero >filler 2>/dev/null
        kubectl gpu-top --api-only --save saved.json.gz >/dev/null
        echo "status $?"; [ "$before" = "$(cksum saved.json.gz)" ] && echo unchanged; ls -A
    """
    result = lab.run("unshare", "--mount", "sh", "-c", script, tmp_path, timeout=60)
    assert result.stdout.splitlines() == ["status 1", "unchanged", "filler", "saved.json.gz"], result.stderr
    assert "No space left on device" in result.stderr
    assert "Free some space" in result.stderr


def test_a_window_outlives_a_restart_of_the_api_server(lab):
    steps.equip(lab, "gpu-1")
    steps.work(lab, "dev/notebook", "gpu-1")
    client = steps.start(lab, "waste", "--duration", "8s", "--interval", "1s", "--request-timeout", "90s", *PATIENT)
    steps.running_probe(lab, "gpu-1")
    lab.restart_api_server()

    stdout, stderr = client.communicate(timeout=90)

    assert client.returncode == 0, stderr
    (row,) = json.loads(stdout)["rows"]
    assert (row["pod"], row["mean_utilization_percent"]) == ("notebook", 0)
    assert row["window_seconds"] >= 7.5
    steps.assert_nothing_is_left(lab, timeout=60)
