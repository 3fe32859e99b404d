"""A report in a sound frame is refused with a remedy, or else no command crashes on it."""

import copy
import json
from random import Random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_probe import framing, wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.probe_runs import report_reader
from kubectl_gpu_top.files import snapshots
from tests.core import build
from tests.fuzz import later_steps
from tests.fuzz.seeded import seeded

INTEGERS = [0, 1, -1, 2**31, 2**32 - 1, 2**64 - 1, 10**29]
NUMBERS = [*INTEGERS, 0.5, 1e-320, 1e18, 1e29, -1e29]
TEXTS = ["", " ", "0", "/", "::", ".", "\x1b[2J", "\n", "²", "[/]", "x" * 5000, "9" * 5000]


def places(value):
    """Yields the container and the key of each value in a document."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def change_one_value(document, random):
    """Most changes keep the value's type, since the schema refuses the others at once."""
    everywhere = list(places(document))
    container, key = random.choice(everywhere)
    value = container[key]
    if random.random() < 0.1:
        del container[key]
    elif isinstance(value, bool):
        container[key] = not value
    elif isinstance(value, int | float):
        container[key] = random.choice(INTEGERS if isinstance(value, int) else NUMBERS)
    elif isinstance(value, str):
        others = [parent[name] for parent, name in everywhere if isinstance(parent[name], str)]
        container[key] = random.choice(random.choice([TEXTS, others]))
    elif isinstance(value, list):
        container[key] = random.choice([[], value[1:], value[::-1], value + copy.deepcopy(value)])


@seeded
@given(seed=st.integers())
def test_a_report_with_odd_values_is_refused_or_crashes_no_command(tmp_path_factory, seed):
    random, facts = Random(seed), snapshots.demo()
    probe = random.choice([probe for probe in facts.probes.values() if probe.report])
    document = json.loads(msgspec.json.encode(probe.report))
    for _ in range(random.randint(1, 12)):
        change_one_value(document, random)
    try:
        [report] = report_reader.Reader().feed(b"".join(framing.encode(document)))
    except errors.GpuTopError as error:
        remedy = error.problem.remedy
        assert remedy
        return
    probe.add(report)
    later_steps.run_commands(facts, tmp_path_factory.getbasetemp(), random)


def read_back(sample):
    return report_reader.Reader().feed(b"".join(framing.encode(wire.Report("1", sample))))


@pytest.mark.parametrize(
    "fields",
    [
        {"span_seconds": 1e308},
        {"readings": [wire.Reading("a", memory_used_bytes=10**400)]},
        {"holdings": [wire.Holding("ml", "a", "main", [wire.DeviceIds(build.GPU, 1, {build.A: 0})])]},
    ],
)
def test_a_number_that_no_probe_writes_is_refused(fields):
    with pytest.raises(errors.GpuTopError, match="impossible number"):
        read_back(wire.Sample(0.0, **fields))


@pytest.mark.parametrize("name", ['a":1e+308', ":1e+308", 'a\\":1e+308'])
def test_a_process_cannot_have_its_nodes_report_refused_by_its_name(name):
    sample = wire.Sample(0.0, readings=[wire.Reading("a", processes=[wire.Process(1, name=name)])])
    assert [report.sample for report in read_back(sample)] == [sample]
