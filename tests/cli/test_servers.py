"""`servers`, as a user runs it."""

import csv
import json

import pytest
import yaml

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import names, selection
from kubectl_gpu_top.core.facts import snapshot as facts
from kubectl_gpu_top.files import snapshots
from tests.cli import sample_servers
from tests.core import build
from tests.why import api


@pytest.fixture
def sample():
    return sample_servers.snapshot()


@pytest.fixture
def servers(sample, tmp_path, capsys):
    def run(*arguments, status=0, before=()):
        snapshots.save(sample, str(path := tmp_path / "servers.json"))
        assert main.run([*before, "servers", "--from", str(path), *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


def verdicts(output):
    return [(server["name"], server["verdict"]) for server in json.loads(output)["servers"]]


def first_words(table, column=0):
    return [line.split()[column] for line in table.splitlines()[1:]]


def test_a_workload_has_one_row_with_its_load_and_what_a_token_costs(servers):
    header, agent, *_ = servers("-n", "serving", "--hourly-rate", 3.6).out.splitlines()
    assert " ".join(header.split()) == (
        "NAMESPACE SERVER ENGINE MODEL REPLICAS GPUS RUNNING WAITING KV TOK/S UTIL $/H $/MTOK VERDICT NOTE"
    )
    assert " ".join(agent.split()).startswith(
        "serving agent vllm Qwen/Qwen3-32B 1 1 48 740 99% 1,000 20% $3.60 $1.00 saturated"
    )


def test_the_worst_come_first_unless_a_column_is_given(servers):
    assert first_words(servers(status=3).out, 1) == ["summary", "agent", "legal", "rewriter", "vault", "chat"]
    assert first_words(servers("--sort-by", "tok-s", status=3).out, 1)[:3] == ["chat", "agent", "rewriter"]
    assert first_words(servers("--sort-by", "mtok", status=3).out, 1)[0] == "rewriter"


def test_no_tokens_have_no_cost_and_an_unread_server_an_unknown_one(servers):
    assert " - idle no request since it started, 9 days ago" in " ".join(servers("-l", "app=legal").out.split())
    assert " ? unknown you may not get pods/proxy" in " ".join(servers("-n", "locked", status=3).out.split())


def test_a_light_server_has_its_saving_in_the_row_and_its_autoscaler_below(servers):
    shown = servers("-l", "app=rewriter", "--hourly-rate", 1)
    assert "would save" in shown.out
    assert "rewriter-load" in shown.err


def test_an_unread_server_gives_status_3_and_says_what_to_ask_for(servers):
    assert "locked/vault: Ask for it." in servers(status=3).err
    assert "locked/vault" in servers("-o", "json", status=3).err


def test_a_server_that_stopped_answering_gives_status_3(servers, sample):
    sample.servers["uid-serving/agent-0"].problem = errors.Problem("it stopped answering", code="no-answer")
    assert "serving/agent-0 was read for only a part of the window" in servers("agent", status=3).err
    assert "agent" not in servers("legal").err


def test_a_dump_has_the_rows_and_their_cost_but_no_load(tmp_path, capsys):
    pod = api.pod("chat", 1, "acme-1")
    pod["spec"]["containers"][0] |= {"image": "vllm/vllm-openai:v0.11.0", "command": ["vllm", "serve", "chat-7b"]}
    (path := tmp_path / "dump.json").write_text(json.dumps(api.listed(api.node(), pod)))
    assert main.run(["servers", "--from", str(path), "--hourly-rate", "2"]) == 0
    assert "chat vllm ? 1 1 ? ? ? ? ? $2.00 ? unknown" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("name", ["chat", "sts/chat", "serving/chat", "chat-1", "pod/chat-0"])
def test_a_name_gives_a_row_for_each_replica_and_marks_a_starved_one(servers, name):
    shown = servers(name)
    assert first_words(shown.out) == ["chat-0", "chat-1"]
    assert [" starved " in line for line in shown.out.splitlines()[1:]] == [False, True]
    assert "StatefulSet serving/chat is busy" in shown.err


def test_the_list_leads_to_the_replicas_of_an_uneven_server(servers):
    assert "kubectl gpu-top servers chat -n serving" in servers("-n", "serving").err


def test_a_name_that_matches_nothing_suggests_the_nearest_server(servers, sample):
    sample.pods.append(build.pod("serving/chart", {build.GPU: 1}, "node-0"))
    assert "no running inference server is named 'chart'" in (said := servers("chart", status=1).err)
    assert "Did you mean chat?" in said
    assert "Did you mean -n serving?" in servers("chat", "-n", "search", status=1).err


def test_a_mistyped_name_is_refused_from_what_the_api_lists(sample):
    with pytest.raises(names.NotFoundError, match="no running inference server is named 'caht'"):
        selection.Selection(job=(names.parse("caht"),), job_is_a_server=True).check_job(sample)


def test_a_node_selects_the_servers_on_it(servers):
    assert verdicts(servers("--node", "node-2", "-o", "json").out) == [("agent", "saturated")]


def test_a_file_of_one_node_has_nothing_of_the_servers_on_others(servers, tmp_path):
    servers("--node", "node-2", "--save", saved := tmp_path / "one.json")
    assert ("Qwen" in saved.read_text(), "Llama" in saved.read_text()) == (True, False)


def test_local_is_refused(capsys):
    assert main.run(["servers", "--local"]) == 2
    assert "through Kubernetes" in capsys.readouterr().err


def test_every_format_holds_the_same_servers(servers):
    def printed(output_format, *more):
        return servers("-n", "search", "-o", output_format, *more).out

    both = ["summary", "rewriter"]
    assert yaml.safe_load(printed("yaml"))["servers"] == json.loads(printed("json"))["servers"]
    assert [row["name"] for row in csv.DictReader(printed("csv").splitlines())] == both
    assert first_words(printed("wide"), 1) == first_words(printed("custom-columns=NAME:.name")) == both
    assert printed("jsonpath={.servers[*].name}").split() == both
    assert printed("name").split() == [f"statefulset/{name}" for name in both]
    assert printed("name", "summary") == "pod/summary-0\n"


def test_without_a_server_it_names_the_annotation(servers, sample):
    for pod in sample.pods:
        pod.server = None
    shown = servers()
    assert (shown.out, "gpu-top/server: ENGINE:PORT" in shown.err) == ("", True)


def test_a_snapshot_without_metrics_keeps_the_rows_and_says_how_to_get_them(servers, sample):
    sample.servers = None
    shown = servers("-o", "json")
    rows = json.loads(shown.out)["servers"]
    assert [(row["verdict"], row["requests_running"]) for row in rows] == [("unknown", None)] * 6
    assert "servers --save FILE" in shown.err


def test_an_unread_node_matters_only_if_it_has_a_server(servers, sample):
    sample.nodes.append(build.node("other"))
    sample.probes["other"] = facts.Probe(problem=errors.Problem("it timed out"))
    del sample.pods[-1]
    assert "timed out" not in servers().err
    sample.probes["node-0"] = sample.probes["other"]
    assert "node-0: it timed out" in servers(status=3).err


def test_requests_without_any_card_are_a_partial_result(servers, sample):
    sample.probes = {name: facts.Probe(problem=errors.Problem("it timed out")) for name in sample.probes}
    assert verdicts(servers("agent", "-o", "json", status=3).out) == [("agent", "saturated")]


def test_verdicts_survive_redaction_and_saving_and_no_name_does(servers, tmp_path, capsys):
    real = json.loads(servers("-o", "json", status=3).out)["servers"]
    shown = servers("--redact", "--save", saved := tmp_path / "redacted.json", "-o", "json", status=3)
    assert [verdict for _, verdict in verdicts(shown.out)] == [server["verdict"] for server in real]
    private = ("Llama", "Qwen", "legal", "rewriter", "locked", "vault")
    assert [word for word in private if word in shown.out + shown.err + saved.read_text()] == []
    assert "pods/proxy" in shown.out
    assert main.run(["servers", "--from", str(saved), "-o", "json"]) == 3
    assert json.loads(capsys.readouterr().out)["servers"] == json.loads(shown.out)["servers"]


def test_a_real_name_selects_under_redaction(servers):
    assert len(json.loads(servers("rewriter", "--redact", "-o", "json").out)["replicas"]) == 3


def test_tab_offers_only_servers(servers, sample):
    sample.pods.append(build.pod("search/trainer", {build.GPU: 1}, "node-0"))
    assert servers("-n", "search", "", before=["__complete"]).out.split()[:-1] == ["rewriter", "summary"]
