"""-o name, jsonpath= and custom-columns=."""

import pytest

from kubectl_gpu_top.cli import main, object_names
from kubectl_gpu_top.render import kubectl_formats

DOCUMENT = {
    "kind": "pods",
    "labels": {"nvidia.com/gpu-count": "8"},
    "notes": ["1", "[x"],
    "pods": [
        {"pod": "a", "use": 47.0, "on": True, "ids": [0, 1], "labels": {"a.b/c": "x]}"}},
        {"pod": "b\x1b[2J\n", "use": None, "on": False, "ids": [], "labels": {}},
        {"pod": "c", "use": 1.5, "on": True, "ids": [2], "labels": {}},
    ],
}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("is {.kind}: { $.pods[0].use }|{.pods[1].use}|{.pods[0].ids}|{.pods[0].on}", "is pods: 47|null|[0,1]|true"),
        ("{.pods[*].pod}", r"a b\x1b[2J\n c"),
        ("{.pods[-1].pod}{.pods[0:1].pod}{.pods[::2].pod}|{.pods[2,0].pod}", "caa c|c a"),
        ("{.pods[0,2]['pod','use']}", "a c 47 1.5"),
        (r"""{range .pods[?(@.on==true)]}{.pod}{"\t"}{range .ids[*]}<{@}>{end}{'\n'}{end}""", "a\t<0><1>\nc\t<2>\n"),
        ('{range .notes[*]}{.}{"}"}{end}', "1}[x}"),
        ("{range .pods[1].ids[*]}x{end}y", "y"),
        ("{.pods[?(@.use<5)].pod}|{.pods[?(@.pod == 'a')].use}|{.pods[?(@.ids[0]>1)].pod}", "c|47|c"),
        (r"{.labels.nvidia\.com/gpu-count}{.labels['nvidia\.com/gpu-count']}{.labels.*}", "888"),
        (r'{.pods[?(@.labels.a\.b/c=="x]}")].pod}', "a"),
        ("{..ids[*]}|{.pods..use}", "0 1 2|47 null 1.5"),
    ],
)
def test_a_template_is_filled_as_kubectl_fills_it(template, expected):
    picker = kubectl_formats.parse(f"jsonpath={template}")
    assert (picker.write(DOCUMENT, "pods", True), picker.warnings()) == (expected, [])


def test_custom_columns_have_a_row_for_each_entry():
    picker = kubectl_formats.parse("custom-columns=THE USE:use,IDS:{.ids[*]},TWO:.ids[1,0],X:.uses")
    assert picker.write(DOCUMENT, "pods", True).splitlines() == [
        "THE USE   IDS      TWO      X",
        "47        0,1      1,0      <none>",
        "<none>    <none>   <none>   <none>",
        "1.5       2        2        <none>",
    ]
    assert picker.warnings() == ["the output has no field 'uses'; did you mean use?"]
    assert picker.write(DOCUMENT, "pods", False).startswith("47 ")


@pytest.mark.parametrize(
    "given",
    [
        *("jsonpath", "jsonpath=", "jsonpath=.kind", "jsonpath={.kind", "jsonpath={kind}", "jsonpath={.a[}"),
        *("jsonpath={.a[x]}", "jsonpath={.a[?(@.b=1)]}", 'jsonpath={"\\q"}', "jsonpath={end}", "jsonpath={range .a}"),
        *("custom-columns", "custom-columns=A", "custom-columns=A:", "custom-columns=A:.b[", "name=x"),
        *("jsonpath={.a[?(@.b>1e999)]}", 'jsonpath={"\r"}'),
    ],
)
def test_a_bad_template_is_refused_before_any_connection(capsys, tmp_path, given):
    assert main.run(["pods", "--kubeconfig", str(tmp_path / "absent"), "-o", given]) == 2
    assert "--output" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        *(("top", "gpu"), ("pods", "pod"), ("procs", "pod"), ("waste", "pod"), ("jobs distill", "pod")),
        *(("nodes", "node"), ("capacity", "node"), ("audit", "node"), ("audit --inventory", "node")),
        *(("jobs job/distill", "pod"), ("audit --checks", "check"), ("pods --group-by namespace", "namespace")),
    ],
)
def test_a_commands_names_are_of_one_kind_and_its_document_can_be_picked_from(capsys, command, kind):
    assert main.run([*command.split(), "--demo", "-n", "research", "-o", "name"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert ({line.partition("/")[0] for line in lines}, len(set(lines))) == ({kind}, len(lines))
    assert main.run([*command.split(), "--demo", "-o=jsonpath={.kind}"]) == 0
    assert capsys.readouterr().out == command.split()[0]


@pytest.mark.parametrize(
    ("naming", "entry", "expected"),
    [
        (object_names.by_group("namespace"), {"name": "ml", "namespace": "ml", "workload": None}, "namespace/ml\n"),
        (object_names.by_group("label:team"), {"name": "vision", "namespace": None, "workload": None}, "vision\n"),
        (object_names.ITS_WORKLOAD, {"name": "ml/Job/a", "namespace": "ml", "workload": "Job/a"}, "job/a\n"),
        (object_names.MEASURED_POD, {"pod": "a", "reason": "idle"}, "pod/a\n"),
        (object_names.MEASURED_POD, {"pod": "a", "reason": "unmeasured"}, ""),
    ],
)
def test_a_row_of_history_or_waste_is_named_unless_it_was_not_measured(naming, entry, expected):
    assert kubectl_formats.names([entry], naming.name) == expected
