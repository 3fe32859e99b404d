"""The reader of DRA selectors agrees with CEL's logic where it answers, and no text makes it fail."""

import warnings

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kubectl_gpu_top.core.facts import limits
from kubectl_gpu_top.core.facts.dra import api_objects, cel
from tests.fuzz.seeded import seeded
from tests.sim import dra

CARD = dra.card(0, capacity={"memory": {"value": "40Gi"}})
CARD["attributes"] |= {"cuda": {"version": "10.0.0"}, "index": {"int": 2}, "healthy": {"bool": True}}
DEVICE = cel.subject(dra.DRIVER, msgspec.convert(CARD, api_objects.SliceDevice))
NAME, INDEX, CUDA = map(dra.attribute, ("productName", "index", "cuda"))
MEMORY = f"device.capacity['{dra.DRIVER}'].memory"

# Selectors, each with its verdict on the card. None is an error in CEL.
TEXTS = st.text("NVIDA 10&|!/#~*.(", max_size=4) | st.sampled_from(["NVIDIA A100", "NVIDIA", "A100"])
ATOMS = st.one_of(
    TEXTS.map(lambda text: (f"{NAME} == '{text}'", text == "NVIDIA A100")),
    TEXTS.map(lambda text: (f'{NAME}.contains("{text}")', text in "NVIDIA A100")),
    st.integers(-3, 5).map(lambda number: (f"{INDEX} <= {number}", number >= 2)),
    st.lists(st.integers(0, 3), max_size=3).map(lambda numbers: (f"{INDEX} in {numbers}", 2 in numbers)),
    st.integers(-3, 3).map(lambda index: (f"[true, false][{index}]", {0: True, 1: False}.get(index))),
    st.integers(39, 41).map(lambda size: (f"{MEMORY}.isLessThan(quantity('{size}Gi'))", size > 40)),
    st.integers(9, 11).map(lambda major: (f"{CUDA}.compareTo(semver('{major}.0.0')) != 0", major != 10)),
    st.sampled_from(
        [
            (dra.attribute("healthy"), True),
            (f"has({dra.attribute('absent')})", False),
            (f"{dra.attribute('absent')} == 1", None),
            (f"{NAME}[0] == 'N'", None),
            (f"'A100' in {NAME}", None),
            (NAME, None),
            (INDEX, None),
        ]
    ),
)


def negated(part):
    text, verdict = part
    return f"!({text})", None if verdict is None else not verdict


def joined(sign, blank, left, right):
    decisive, verdicts = sign == "||", (left[1], right[1])
    verdict = decisive if decisive in verdicts else None if None in verdicts else not decisive
    return f"({left[0]}){blank}{sign}{blank}({right[0]})", verdict


SIGNS, BLANKS = st.sampled_from(["&&", "||"]), st.sampled_from(["", " ", "\n\t", " // it's && false\n"])
SELECTORS = st.recursive(
    ATOMS, lambda parts: parts.map(negated) | st.builds(joined, SIGNS, BLANKS, parts, parts), max_leaves=8
)

WORDS = st.sampled_from(
    [
        *("device", NAME, INDEX, CUDA, MEMORY, "true", "0", "99", "-1", "1e999", "1u", "0x1", "null", "None", "..."),
        *(
            "''",
            "'('",
            "'.*.*b'",
            "'**'",
            "'1e99'",
            "'1.x'",
            "b'a'",
            "f'{1}'",
            "'\\d'",
            "'''",
            "\0",
            "\ud800",
            "\u0663",
        ),
    ]
)
CALLS = st.sampled_from(["matches", "contains", "compareTo", "lowerAscii", "isLessThan", "has", "quantity", "semver"])
FORMS = st.sampled_from(
    ["{0}[{1}]", "{0}.{2}({1})", "{0}.{2}()", "{2}({0})", "{0}.{2}", "[{0}, {1}]", "-{0}", "!{0}", "({0})", "{0}{1}"]
) | st.sampled_from(["==", "<", "in", "&&", "||", "?", "is", "if", "*", "//"]).map("{{0}} {} {{1}}".format)
NONSENSE = st.recursive(WORDS, lambda parts: st.builds(str.format, FORMS, parts, parts, CALLS), max_leaves=8)
REPEATED = st.builds(
    lambda wrap, count, middle: wrap[0] * count + middle + wrap[1] * count,
    st.sampled_from([("(", ")"), ("[", "]"), ("!", ""), ("-", ""), ("", ".a"), ("", "[0]"), ("", ".lowerAscii()")]),
    st.sampled_from([90, 240, 490, 3000, 100_000]),
    NONSENSE,
)


@seeded
@given(SELECTORS)
def test_a_selector_gets_the_verdict_that_its_parts_give(selector):
    expression, verdict = selector
    assert cel.selects(expression, DEVICE) is verdict
    assert cel.selects(expression, cel.subject(dra.DRIVER)) in (verdict, None)


@seeded
@given(NONSENSE | REPEATED | st.text(max_size=20))
@example("[1][1] == 1")
@example("f'{1if 1 else 2}'")
@example("0x1.isLessThan(2)")
def test_any_text_is_true_false_or_unknown_and_prints_nothing(expression):
    with warnings.catch_warnings(record=True) as printed:
        warnings.simplefilter("always")
        assert type(cel.selects(expression, DEVICE)) in (bool, type(None))
    assert not printed
    assert cel.steps(expression) <= limits.SELECTOR_STEPS


@pytest.mark.parametrize(("length", "verdict"), [(limits.MATCHED_LENGTH, False), (limits.MATCHED_LENGTH + 1, None)])
def test_only_text_as_short_as_an_attribute_is_searched(length, verdict):
    assert cel.selects(f"'{'a' * length}'.matches('.*.*b')", DEVICE) is verdict
