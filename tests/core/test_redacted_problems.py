import ast
from pathlib import Path

import msgspec
import pytest

import kubectl_gpu_top
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import snapshot
from kubectl_gpu_top.core.privacy import problems, pseudonyms, redaction
from tests.core import build

SOURCE = Path(kubectl_gpu_top.__file__).parent
# The problems that these modules make are stored in snapshots.
STORING = (
    "probing/diagnosis",
    "probing/probe_run",
    "collect/once",
    "collect/feeds",
    "collect/asking",
    "collect/schedule",
    "collect/servers",
)


def redacted(problem):
    real = build.facts({"acme-node": snapshot.Probe(problem=problem)}, gaps=[snapshot.Gap("pods", problem)])
    real.execs = [snapshot.Exec("acme", "acme", "nvidia.com/gpu", 1, problem=problem)]
    result = redaction.redact(real, pseudonyms.Pseudonyms(b"key"))
    assert b"acme" not in msgspec.json.encode(result)
    (probe,) = result.probes.values()
    assert result.execs[0].problem == probe.problem
    assert "pods" in result.gaps[0].problem.reason
    return probe.problem


@pytest.mark.parametrize("code", problems.PUBLIC_REASONS)
def test_a_problem_with_a_code_says_the_same_however_it_is_worded(code):
    one, other = (redacted(errors.Problem(reason, "Ask acme.", code)) for reason in ("acme failed", "see acme"))
    assert one == other
    assert (one.code, one.remedy, "[redacted]" in one.reason) == (code, None, False)


@pytest.mark.parametrize("code", [None, "acme"])
def test_a_stored_problem_without_a_known_code_keeps_only_known_phrases(code):
    problem = errors.Problem("can't pull acme.io/probe (ImagePullBackOff): acme", "Ask acme.", code)
    assert redacted(problem) == errors.Problem("[redacted] ImagePullBackOff [redacted]")


@pytest.mark.parametrize("module", STORING)
def test_every_problem_that_a_snapshot_may_store_has_a_code_with_a_public_reason(module):
    nodes = ast.walk(ast.parse((SOURCE / f"{module}.py").read_text()))
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "errors.Problem"]
    assert calls
    for call in calls:
        codes = [*call.args[2:], *(keyword.value for keyword in call.keywords if keyword.arg == "code")]
        assert codes, ast.unparse(call)
        assert not isinstance(codes[0], ast.Constant) or codes[0].value in problems.PUBLIC_REASONS


@pytest.mark.parametrize(
    ("code", "cause"), [("log-rotated", problems.PUBLIC_REASONS["log-rotated"]), (None, "[redacted]")]
)
def test_a_short_window_keeps_its_figures_and_nothing_else(code, cause):
    redacted = problems.redact(errors.Problem("0.5s of the 6s window is missing: ask payroll-7", code=code))
    assert redacted.reason == f"0.5s of the 6s window is missing: {cause}"
    assert problems.redact(redacted) == redacted
