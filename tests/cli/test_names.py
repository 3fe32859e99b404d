"""kubectl's ways of naming things, on the sample data."""

import json

import pytest

from kubectl_gpu_top.cli import console, main

DISTILL = "distill-"


@pytest.fixture
def demo(capsys):
    def run(words, status=0):
        assert main.run([*words.split(), "--demo"]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def listed(demo):
    return lambda words, key: json.loads(demo(words + " -o json").out)[key]


@pytest.mark.parametrize(
    ("habit", "command"),
    [
        ("top pod", "pods"),
        ("top -n research po ablation", "pods ablation"),
        ("-n research top pods pod/ablation", "pods research/ablation"),
        ("get pods -n research", "pods -n research"),
        ("top no h100-1", "nodes --node h100-1"),
        ("node node/h100-1 h100-2", "nodes --node h100-2 --node h100-1"),
        ("top node/h100-1", "--node h100-1"),
        ("job/distill", "top jobs.batch distill"),
    ],
)
def test_kubectls_spellings_are_our_commands(demo, habit, command):
    assert demo(habit).out == demo(command).out != ""


@pytest.mark.parametrize(
    ("names", "starts"),
    [
        ("ablation shell", ["shell", "ablation"]),
        ("job/distill", [DISTILL, DISTILL]),
        ("deploy/embed sts/chat", ["chat-0", "embed-"]),
        ("cj/reindex", ["reindex-"]),
        ("job/reindex-29361600", ["reindex-"]),
        ("vmi/cad", ["virt-launcher-cad"]),
    ],
)
def test_names_choose_rows_and_change_no_figure(listed, names, starts):
    expected = [each for each in listed("pods", "pods") if each["pod"].startswith(tuple(starts))]
    assert len(expected) == len(starts)
    assert listed(f"pods {names}", "pods") == expected
    redacted = listed(f"pods {names} --redact", "pods")
    assert sorted(str(each["memory_used_bytes"]) for each in redacted) == sorted(
        str(each["memory_used_bytes"]) for each in expected
    )


def test_a_workload_chooses_whole_nodes_and_its_own_processes(listed):
    used = {each["node"] for each in listed("pods job/distill", "pods")}
    assert listed("nodes job/distill", "nodes") == [each for each in listed("nodes", "nodes") if each["name"] in used]
    own = [each for each in listed("procs", "processes") if (each["pod"] or "").startswith(DISTILL)]
    assert listed("procs job/distill", "processes") == own != []


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("pods shell ablaton", "Did you mean ablation?"),
        ("pods distill", "Did you mean job/distill?"),
        ("top deploy/chat", "Did you mean statefulset/chat?"),
        ("pods ablation -n dev", "Did you mean -n research?"),
        ("top node a10-1", "Did you mean a100-1?"),
        ("jobs job/distil", "Did you mean job/distill?"),
        ("pods ablaton --watch", "Did you mean ablation?"),
        ("pods ablaton --redact", "kubectl gpu-top pods lists them."),
        ("nodes a10-1 --redact", "kubectl gpu-top nodes --api-only lists the GPU nodes."),
    ],
)
def test_a_name_that_matches_nothing_is_an_error_with_the_nearest(demo, words, remedy):
    said = demo(words, status=1)
    assert (said.out, said.err.splitlines()[-1].strip()) == ("", remedy)


@pytest.mark.parametrize(("words", "said"), [("top pdo", "mean pod?"), ("pods deploy/", "KIND/NAME"), ("a/b", "a/b")])
def test_a_malformed_name_is_a_usage_error(demo, words, said):
    assert said in demo(words, status=2).err


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("why -n reserch", 0, "Did you mean research?"),
        ("pods --group-by label:taem", 0, "has the label 'taem'\n  Did you mean team?"),
        ("waste --group-by label:taem", 0, "has the label 'taem'\n  Did you mean team?"),
        ("pods --group-by label:taem --redact", 0, "See kubectl get pods -A --show-labels."),
        ("pods --group-by team", 2, "write label:team"),
        ("describe deploy/embed", 2, "kubectl gpu-top pods deploy/embed"),
        ("pods deploy/vision", 1, "kubectl gpu-top why"),
    ],
)
def test_a_slip_is_answered_with_what_to_type(demo, words, status, said):
    assert said in demo(words, status).err


def test_no_pseudonym_is_suggested_because_it_resembles_another_by_chance(demo, monkeypatch):
    for key in range(40):
        monkeypatch.setenv("GPU_TOP_REDACT_KEY", f"{key:032}")
        assert "Check the spelling." in demo("why -n reserch --redact").err


@pytest.mark.parametrize("flag", ["", "--redact"])
def test_a_label_that_pods_have_gets_no_warning(demo, flag):
    assert "has the label" not in demo(f"pods --group-by label:team {flag}").err


def test_watching_named_pods_prints_custom_headers_once(demo, monkeypatch):
    monkeypatch.setattr(console, "output_closed", iter([False, False, True]).__next__)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert demo("top pod shell -w --interval 1s -o custom-columns=POD:.pod").out == "POD\nshell\nshell\n"
