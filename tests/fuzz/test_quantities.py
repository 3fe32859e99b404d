"""Quantities and durations agree with exact arithmetic, and nothing else passes for one."""

import math
from fractions import Fraction

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kubectl_gpu_top.core.facts import quantities
from tests.fuzz.seeded import seeded

FACTORS = (
    {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
    | {letter: Fraction(1000) ** power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
    | {f"{letter}{power}": Fraction(10) ** power for letter in "eE" for power in (-9, 0, 3, 18)}
)
UNITS = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
NEARLY = st.text("0123456789.+-eEKkMimshdw _\n\u0663", max_size=8) | st.text(max_size=8)


@seeded
@given(st.integers(0, 10**19), st.text("0123456789", max_size=30), st.sampled_from(sorted(FACTORS)))
@example(1, "0" * 29 + "1", "")
def test_a_quantity_is_its_exact_value_rounded_up(whole, decimals, suffix):
    number = f"{whole}.{decimals}" if decimals else str(whole)
    assert quantities.count(number + suffix) == math.ceil(Fraction(number) * FACTORS[suffix])


@seeded
@given(NEARLY | st.integers() | st.floats())
def test_anything_is_a_count_or_unknown_and_a_count_reads_back_as_itself(value):
    if (count := quantities.count(value)) is not None:
        assert count >= 0
        assert str(value).isascii()
        assert count >= 10**30 or quantities.count(str(count)) == count


@seeded
@given(st.lists(st.tuples(st.decimals(0, 10**6, places=2), st.sampled_from(sorted(UNITS))), min_size=1, max_size=4))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = "".join(f"{number}{unit}" for number, unit in parts)
    exact = sum(Fraction(number) * UNITS[unit] for number, unit in parts)
    assert quantities.duration_seconds(text) == pytest.approx(float(exact))


@seeded
@given(NEARLY)
def test_any_text_is_a_finite_duration_with_a_unit_or_is_refused_by_name(text):
    try:
        seconds, complaint = quantities.duration_seconds(text), None
    except ValueError as error:
        seconds, complaint = None, str(error)
    if complaint:
        assert repr(text) in complaint
    else:
        assert math.isfinite(seconds)
        assert text.lstrip("+-") == "0" or text[-1].isalpha()
