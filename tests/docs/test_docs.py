"""The manual says what the product does."""

import json
import re
import string

import jsonschema
import pytest
import yaml

from kubectl_gpu_top.cli import main
from scripts import generate, pictures
from tests.cli.outcomes import output
from tests.probing.fake import exchange

ROOT = generate.ROOT
PAGES = generate.PAGES


def parse(arguments):
    """Raises on a command or flag that doesn't exist, or a value that it refuses."""
    name, *rest = main.command_first(arguments)
    return main.load(name).make_context(name, rest)


def assert_fits_its_schema(document):
    """Also fails if the document has a field that its published schema lacks."""
    schema = json.loads((ROOT / f"docs/schemas/{document['kind']}.json").read_text())
    for definition in schema["$defs"].values():
        definition["additionalProperties"] = False
    jsonschema.validate(document, schema)


def test_generated_files_are_current():
    stale = [name for name, content in generate.files().items() if (ROOT / name).read_text(encoding="utf-8") != content]
    assert stale == [], "run make generated"


@pytest.mark.parametrize(
    "command",
    [
        "top",
        "pods",
        "pods --group-by namespace",
        "procs",
        "nodes",
        "waste",
        "waste --group-by node",
        "jobs",
        "jobs distill",
        "servers",
        "servers agent",
        "why",
        "capacity",
        "audit",
        "audit --checks",
        "diff",
        "report",
    ],
)
def test_json_output_fits_its_schema_and_has_no_field_that_it_lacks(gpu_top, command):
    document = json.loads(output(gpu_top(*command.split(), "--demo", "-o", "json")))
    assert document.get("waiting") != []
    assert_fits_its_schema(document)


def test_doctors_json_fits_its_schema(cluster, run):
    cluster.add_nodes(1)
    document = run("doctor").document
    assert any(check["node"] for check in document["checks"])
    assert_fits_its_schema(document)


def test_cleanups_json_fits_its_schema(cluster, run):
    cluster.add_nodes(1)
    cluster.rule = lambda request: exchange.refusal(401, "Unauthorized") if request.method == "DELETE" else None
    run()
    cluster.rule = lambda _: None
    document = run("cleanup", "--force").document
    assert [leftover["action"] for leftover in document["runs"]] == ["removed"]
    assert_fits_its_schema(document)


def test_the_pictures_are_current():
    assert pictures.stale(pictures.pages()) == [], "run make generated"


def test_a_picture_of_another_page_is_stale():
    assert pictures.stale({"tui.png": "<p>another screen</p>"}) == ["tui.png"]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """GitHub drops a heading's punctuation, and joins its words with hyphens."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text(encoding="utf-8")] == []


def test_every_command_has_examples_in_its_help():
    assert [name for name in main.COMMANDS if "kubectl gpu-top" not in main.load(name).examples] == []


def test_the_k9s_plugins_run_real_commands():
    for plugin in yaml.safe_load((ROOT / "contrib/k9s-plugins.yaml").read_text())["plugins"].values():
        arguments = [string.Template(each).substitute(CONTEXT="c", NAME="n", NAMESPACE="ml") for each in plugin["args"]]
        assert parse(arguments[1:]).info_name == "tui"


def test_the_source_files_that_contributors_are_sent_to_exist():
    sources = [
        path.as_posix()
        for folder in ("gpu_probe", "plugin", "scripts", "tests")
        for path in (ROOT / folder).rglob("*.py")
    ]
    named = re.findall(r"`([a-z_/]+\.py)`", (ROOT / "docs/development.md").read_text(encoding="utf-8"))
    assert named
    assert [name for name in named if not any(each.endswith(f"/{name}") for each in sources)] == []
