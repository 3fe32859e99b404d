"""`report` fits a screen, cuts only what people read, and gives no all-clear for what it did not see."""

import itertools
import json
import subprocess
from datetime import date, datetime, timedelta, timezone

import markdown_it
import pytest
from prometheus_client import parser

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers.report import model
from kubectl_gpu_top.core.facts import snapshot as facts
from kubectl_gpu_top.render import report_markdown, report_screen
from tests.sim import prometheus

NOW = datetime(2026, 3, 2, 9, tzinfo=timezone.utc)
TOTALS = model.Totals(working=10.004, wasted=2.504, unheld=1.004, unknown=0, total=13.512, unpriced_gpus=0)
LONG_COMMAND = f"kubectl scale -n ml statefulset/{'a' * 60} --replicas=0"


@pytest.fixture
def run(capsys):
    """Gives the exit status, standard output and standard error of `report`, by default on the sample data."""

    def command(arguments="", source="--demo"):
        return main.run(["report", source, *arguments.split()]), *capsys.readouterr()

    return command


@pytest.fixture
def items(run):
    return lambda arguments="": json.loads(run(f"-o json {arguments}")[1])["items"]


def item(**fields):
    usual = {"category": "waste", "severity": "warning", "namespace": "ml", "name": "a", "kind": "Pod", "node": None}
    usual |= {"gpus": 1, "hourly_cost": 2.5, "owner": "ada", "summary": "It did no work. " * 8}
    return model.Item(**usual | fields)


def page(*listed, unseen=(), height=24, top=None, totals=TOTALS):
    report = model.Report(list(listed), totals, list(unseen), "USD")
    return report_screen.Page(report, "", NOW, 80, height, False).draw(top).splitlines()


@pytest.mark.parametrize(("height", "most"), [(10, 24), (24, 24), (33, 33), (200, 40)])
def test_the_table_fills_a_screen_and_counts_the_rest_and_never_breaks_a_command(height, most):
    unseen = [errors.Problem(f"node-{number} was not read") for number in range(50)]
    lines = page(*[item(commands=[LONG_COMMAND])] * 1000, unseen=unseen, height=height)
    shown = lines.count(f"    {LONG_COMMAND}")
    assert most - 8 < len(lines) + shown < most  # The terminal folds each command once.
    assert max(len(line) for line in lines if LONG_COMMAND not in line) <= 80
    assert lines[0] == "1,000 items need attention: 1,000 wasteful."
    assert f"{1000 - shown} more items: {1000 - shown} wasteful. --top 0 shows all." in lines
    assert "Not seen: 48 more, which --top 0 lists." in lines


def test_the_last_line_adds_up_and_counts_the_cards_without_a_price():
    assert page()[-1] == "$10.00 working + $2.50 wasted + $1.00 unheld + $0.00 unknown = $13.50/h"
    totals = model.Totals(working=0, wasted=0, unheld=0, unknown=0, total=0, unpriced_gpus=8)
    assert page(totals=totals)[-1] == "No price is known for 8 GPUs: give --hourly-rate."


def test_only_a_report_that_saw_everything_gives_an_all_clear(run):
    assert page()[0] == "Nothing needs attention."
    assert page(unseen=[errors.Problem("a was not read")])[0] == "No item was found, but not everything could be seen."
    assert run("-n reserch")[1].startswith("No item was found in lab (--namespace reserch), but not everything")


def test_an_item_shows_its_snooze_and_its_past_and_a_month_only_once_it_has_one():
    assert not [line for line in page(item(first_seen=NOW)) if "month" in line or "Seen" in line]
    old = item(first_seen=NOW - timedelta(days=2), cost_so_far=120, monthly_cost=1800, snoozed_until=date(2026, 4, 1))
    text = " ".join(" ".join(page(old)).split())
    assert "Pod ml/a, 1 GPU, $2.50/h, owner ada, snoozed until 2026-04-01" in text
    assert "Seen for 2d, since 2026-02-28 09:00 UTC; at least $120 so far; $1,800 a month." in text


def test_the_default_top_cuts_only_the_table(run, items):
    every = items()
    assert every[-1]["summary"] not in run()[1]
    for flags in ("--top 0", "-o wide", "-o csv"):
        assert every[-1]["name"] in run(flags)[1]
    assert run("-o markdown")[1].count("\n## ") == len(every)
    assert items("--top 2") == every[:2]


def test_only_keeps_the_categories_and_the_whole_total(run, items):
    wanted = [each for each in items() if each["category"] in ("waste", "stalled")]
    assert items("--only waste,stalled") == items("--only Stalled --only waste") == wanted
    assert run("--only waste")[1].splitlines()[-1] == run()[1].splitlines()[-1]


def test_sorting_comes_before_the_top(items):
    assert items("--sort-by gpus --top 1")[0]["gpus"] == max(each["gpus"] or 0 for each in items())


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--fail-on critical", 4),
        ("--fail-on waiting --top 1", 4),
        ("--fail-on critical -n notebooks", 0),
        ("--fail-on warning -n notebooks", 4),
        ("--fail-on stalled,waste -n notebooks", 4),
        ("--fail-on critical --only waste", 0),
        ("--fail-on waste -n vms", 3),
        ("--fail-on fault -n vms", 0),
        ("--fail-on stalled --only waste", 2),
        ("--fail-on unheld -n research", 2),
        ("--only unheld -l team=a", 2),
        ("--only waste,unheld -n research", 0),
        ("--fail-on bad", 2),
        ("--only bad", 2),
        ("--top -1", 2),
        ("-n research -o name", 2),
    ],
)
def test_the_gate_judges_every_chosen_item_and_passes_only_what_it_saw(run, flags, status):
    assert run(flags)[0] == status


@pytest.mark.parametrize(("gate", "status"), [("stalled", 3), ("critical", 3), ("waiting", 3), ("fault", 0)])
def test_one_reading_without_a_backlog_passes_only_a_gate_on_faults(run, snapshot, gate, status):
    assert run(f"--fail-on {gate}", f"--from={snapshot}")[0] == status


def test_an_owner_label_names_owners_also_when_redacted_and_a_typo_is_warned_of(run, items):
    for flags in ("", "--redact"):
        [waste] = items(f"-n notebooks --only waste --owner-label team {flags}")
        assert waste["owner"] not in (None, waste["namespace"])
    assert "Did you mean team?" in run("--owner-label taem")[2]


@pytest.mark.parametrize(
    "written",
    ["[a](http://b.test)", "![a](b)", "<img src=a>", "@all #12 www.b.test", "`a` **b** ~~c~~", "a\n# b\n```", "\\@a`"],
)
def test_a_tenants_text_is_no_markup_link_or_mention_in_a_ticket(written):
    def parsed(text):
        listed = [item(name=text, owner=text, summary=text, commands=[f"kubectl {text}"])]
        report = model.Report(listed, TOTALS, [errors.Problem(text)], "USD")
        ticket = report_markdown.ticket(report, f" in {text}", None, facts.new(NOW, "probes"))
        blocks = markdown_it.MarkdownIt().enable("strikethrough").parse(ticket)
        return [token for block in blocks for token in (block, *(block.children or ()))]

    def structure(tokens):
        return [token.type for token in tokens if token.type not in ("text", "code_inline")]

    tokens = parsed(written)
    assert structure(tokens) == structure(parsed("plain"))
    prose = " ".join(token.content for token in tokens if token.type == "text")
    assert not [sign for sign in ("@", "#", "://", "www.") if sign in prose]


def test_the_metrics_have_a_series_to_route_for_each_item_and_pass_promtool(run, items):
    text = run("-o prometheus --cluster-name eu")[1]
    families = {family.name: family.samples for family in parser.text_string_to_metric_families(text)}
    keys = ("category", "severity", "owner", "namespace", "name")
    routed = {tuple(sample.labels[key] for key in keys) for sample in families["gpu_top_report_item"]}
    assert routed == {tuple(each[key] or "" for key in keys) for each in items()}
    assert {sample.labels["cluster"] for samples in families.values() for sample in samples} == {"eu"}
    prometheus.require()
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True, check=False)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_a_part_of_a_card_and_a_cost_that_is_elsewhere_are_put_in_plain_words(run, items):
    assert "INFO unheld: Node t4-1, 25% of a GPU, $0.13/h" in run("--top 0")[1]
    elsewhere = [(each["name"], each["hourly_cost"]) for each in items() if "another item" in each["summary"]]
    assert elsewhere == [("h100-1/3", 0)]


@pytest.mark.parametrize(
    ("context", "typed", "aim"),
    [("prod", "", " --context=prod"), ("prod", "--context mine", " --context=mine"), ("in-cluster", "", "")],
)
def test_commands_from_a_file_reach_the_context_in_which_it_was_saved(run, tmp_path, context, typed, aim):
    run(f"--save {(saved := tmp_path / 'saved.json')}")
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"sample_data": False, "context": context}))
    assert f"kubectl cordon h100-1{aim}\n" in run(typed, f"--from={saved}")[1]


def test_a_command_that_changes_something_says_first_what_it_does(run):
    lines = run("--top 0")[1].splitlines()
    acting = ("kubectl cordon", "kubectl exec", "kubectl patch", "kubectl scale")
    captions = [before for before, line in itertools.pairwise(lines) if line.strip().startswith(acting)]
    assert len(captions) == 4
    assert all(caption.endswith(":") for caption in captions)


def test_the_age_of_a_controller_without_pods_is_not_called_its_wait(run):
    items = {item["name"]: item for item in json.loads(run("-o json")[1])["items"]}
    assert items["pretrain"]["summary"].startswith("It has waited ")
    assert items["sweep"]["summary"].startswith("It waits: ")
