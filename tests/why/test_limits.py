"""A tenant's object, however large or odd, costs only its own row."""

import json

import pytest

from kubectl_gpu_top.cli import main
from kubectl_gpu_top.core.answers.placement import claim_supply, node_filter
from kubectl_gpu_top.core.facts import limits
from tests.sim import dra
from tests.why import api, heavy

NEIGHBOURS = {f"{heavy.NEIGHBOUR}/{pod}": answers for pod, answers in heavy.NEIGHBOURS_ANSWERS.items()}


@pytest.fixture
def ask(tmp_path, capsys):
    """Runs a command on the cluster with these objects added, and gives its document and its warnings."""

    def run(items, *command):
        dump = tmp_path / "dump.json"
        dump.write_text(json.dumps(api.listed(*heavy.cluster(2), *items)))
        assert main.run([*command, "--from", str(dump), "-o", "json"]) == 0
        printed = capsys.readouterr()
        return json.loads(printed.out), printed.err

    return run


def reasons(document):
    return {f"{row['namespace']}/{row['name']}": row["reason"] for row in document["waiting"]}


def fits(document):
    return {pod: row["largest_fit"] for row in document["pending"] for pod in row["waiting"]}


def check_only_its_row_is_unknown(ask, items, title, warning):
    document, warnings = ask(items, "why")
    assert reasons(document)[title] == "other"
    assert reasons(document).items() >= {pod: reason for pod, (reason, _, _) in NEIGHBOURS.items()}.items()
    assert warning in warnings
    document, warnings = ask(items, "capacity")
    assert fits(document)[title] is None
    assert fits(document).items() >= {pod: fit for pod, (_, _, fit) in NEIGHBOURS.items()}.items()
    assert warning in warnings


# Each shape, the largest size of it that is judged, and what the warning about the next size counts.
AT_THE_LIMIT = [
    (heavy.selector_and_affinity, limits.PLACEMENT_RULES // 3, "1,000 node selector keys"),
    (heavy.tolerations, limits.PLACEMENT_RULES, "1,000 node selector keys"),
    (heavy.affinity_values, limits.AFFINITY_VALUES, "20,000 node affinity values"),
    (heavy.sidecars, limits.RESOURCES - 1, "100 different resources"),
    (heavy.claims_of_one_pod, limits.DEVICE_REQUESTS, "64 device requests"),
    (heavy.alternatives, limits.DEVICE_REQUESTS, "64 device requests"),
    (heavy.different_resources, limits.NAMESPACE_RESOURCES, "100 different extended resources"),
    (heavy.selector_subsets, limits.NAMESPACE_DEVICE_REQUESTS, "100 different device requests"),
    (heavy.claim_tolerations, limits.NAMESPACE_DEVICE_REQUESTS, "100 different device requests"),
    (heavy.long_selectors, 7, "3,000 steps"),
]


@pytest.mark.parametrize(("shape", "size", "counted"), AT_THE_LIMIT)
def test_at_a_limit_all_is_judged_and_past_it_one_row_is_unknown(ask, shape, size, counted):
    document, warnings = ask(shape(size), "capacity")
    assert None not in fits(document).values()
    assert "limit" not in warnings
    items = shape(size + 1)
    last = [item for item in items if item["kind"] == "Pod"][-1]["metadata"]["name"]
    check_only_its_row_is_unknown(ask, items, f"acme/{last}", f"more than {counted}")


@pytest.mark.parametrize(
    ("items", "counted"),
    [
        (heavy.sidecars(limits.CONTAINERS), "256 containers"),
        (dra.waiting("heavy", dra.request(tolerations=[{"key": "k" * 2000}] * 40)), "65,536 bytes"),
        (dra.waiting("heavy", dra.request(selectors=dra.selectors("true") * 49)), "48 selectors and tolerations"),
    ],
)
def test_the_other_limits_of_one_pod_or_claim(ask, items, counted):
    check_only_its_row_is_unknown(ask, items, "acme/heavy", f"more than {counted}")


def test_the_oldest_claims_of_a_namespace_keep_their_answers(ask):
    items = heavy.claim_tolerations(limits.NAMESPACE_DEVICE_REQUESTS + 1)
    for item in items:
        is_newest = item["metadata"]["name"] == "heavy-00007"
        item["metadata"]["creationTimestamp"] = f"2026-01-15T{11 if is_newest else 10}:00:00Z"
    assert [pod for pod, fit in fits(ask(items, "capacity")[0]).items() if fit is None] == ["acme/heavy-00007"]


def test_claims_that_name_another_namespaces_pod_as_their_owner_are_not_that_pods(ask):
    claims = heavy.claims_of_one_pod(limits.DEVICE_REQUESTS + 1)[1:]
    for claim in claims:
        claim["metadata"]["ownerReferences"] = [api.reference("Pod", "claimant")]
    assert reasons(ask(claims, "why")[0])["neighbour/claimant"] == "too-large"


@pytest.mark.parametrize("flags", [(), ("--redact",)])
def test_a_saved_snapshot_gives_the_same_unknowns(ask, tmp_path, capsys, flags):
    saved = str(tmp_path / "saved.json")
    items = [*heavy.slow_patterns(limits.NAMESPACE_SELECTORS + 5), *heavy.tolerations(limits.PLACEMENT_RULES + 1)]
    document, _ = ask(items, "capacity", "--save", saved, *flags)
    assert main.run(["capacity", "--from", saved, "-o", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["pending"] == document["pending"]
    assert list(fits(document).values()).count(None) == 6


def test_a_running_pod_past_the_limits_still_holds_its_gpu(ask):
    items = heavy.running_sidecars(limits.CONTAINERS)
    items[0]["metadata"]["ownerReferences"] = [api.reference("Job", "acme-job")]
    [row] = [
        row for row in ask(items, "capacity")[0]["rows"] if (row["node"], row["resource"]) == ("plugin-0", api.GPU)
    ]
    assert (row["reserved"], row["free"]) == (5, 3)
    entries = ask(items, "top", "-n", "acme")[0]["gpus"]
    assert [entry["kind"] for entry in entries] == ["card"] + ["unresolved"] * limits.UNLISTED_RESOURCES
    ends = {end["pod"]: end for end in ask(items, "describe", "node", "plugin-0")[0]["drain"]["ends"]}
    assert (ends["heavy"]["fits_elsewhere"], ends["holder-0"]["fits_elsewhere"]) == (None, True)
    assert "more than 256 containers" in ends["heavy"]["notes"][-1]


@pytest.mark.parametrize(
    "expression", ["[1][1] == 1", f"'{'a' * 10_000}'.matches('.*.*b')", "!" * 9000 + "true"], ids=len
)
def test_a_selector_that_fails_or_would_take_long_is_unknown(ask, expression):
    items = dra.waiting("heavy", dra.request(selectors=dra.selectors(expression)))
    assert reasons(ask(items, "why")[0])["acme/heavy"] == "other"
    document, warnings = ask(items, "capacity", "--redact")
    assert sorted(fits(document).values(), key=str) == [4, 8, None]
    assert "isn't understood" in warnings


@pytest.mark.parametrize("amount", ["1e99", "9" * 30 + "Ei", str(2**63 - 1)])
def test_a_huge_quantity_fits_nowhere(ask, tmp_path, amount):
    items = [api.pod("gpus", amount), api.pod("cpus", 1, limits={"cpu": amount, "memory": amount})]
    assert reasons(ask(items, "why")[0]).items() >= {"acme/gpus": "too-large", "acme/cpus": "cpu-or-memory"}.items()
    saved = str(tmp_path / "saved.json")
    assert max(row["largest_request"] for row in ask(items, "capacity", "--save", saved)[0]["pending"]) >= 2**63 - 1
    assert main.run(["why", "--from", saved, "--redact", "-o", "yaml"]) == 0


def plant_a_bug(monkeypatch, judge, method):
    """Makes a method fail when its last argument, a pod's spec or a device request, has a toleration."""
    real = getattr(judge, method)

    def buggy(*arguments):
        if arguments[-1].tolerations:
            raise ZeroDivisionError
        return real(*arguments)

    monkeypatch.setattr(judge, method, buggy)


def test_a_bug_in_judging_a_claim_costs_one_row(ask, monkeypatch):
    plant_a_bug(monkeypatch, claim_supply.ClaimSupply, "matching")
    check_only_its_row_is_unknown(ask, heavy.claim_tolerations(1), "acme/heavy-00000", "ZeroDivisionError")


def test_a_bug_in_judging_a_pod_costs_one_row(ask, monkeypatch):
    plant_a_bug(monkeypatch, node_filter.NodeFilter, "tolerated")
    [waiting] = heavy.tolerations(1)
    waiting["spec"]["containers"][0]["resources"]["limits"][api.GPU] = 9
    check_only_its_row_is_unknown(ask, [waiting], "acme/heavy", "ZeroDivisionError")
    running = api.pod("heavy", 1, "plugin-0", spec={"tolerations": [{"key": "key"}]})
    ends = ask([running], "describe", "node", "plugin-0")[0]["drain"]["ends"]
    assert {end["pod"]: end["fits_elsewhere"] for end in ends} == {"heavy": None, "holder-0": True}
