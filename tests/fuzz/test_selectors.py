"""Selectors mean what they mean to kubectl, and a mistyped one is refused rather than matching nothing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpu_top.core.facts import selectors
from tests.fuzz.seeded import seeded

KEYS = st.sampled_from(["team", "index", "a", "example.com/in", "notin.x"])
VALUES = st.sampled_from(["", "ml", "ML", "7", "10", "007", "a-b_c.d"])
LABELS = st.dictionaries(KEYS, VALUES)
BLANKS = st.sampled_from(["", " ", " \t"])


@st.composite
def terms(draw):
    """A term's text, and whether a set of labels satisfies it."""
    key, value, gap, bound = draw(KEYS), draw(VALUES), draw(BLANKS), draw(st.integers(0, 12))
    values = draw(st.lists(VALUES, min_size=1, max_size=3))
    listed = f"{gap}({gap}{f'{gap},{gap}'.join(values)}{gap})"
    meanings = {
        key: lambda found: found is not None,
        f"!{gap}{key}": lambda found: found is None,
        f"{key}{gap}={gap}{value}": lambda found: found == value,
        f"{key}{gap}=={gap}{value}": lambda found: found == value,
        f"{key}{gap}!={gap}{value}": lambda found: found != value,
        f"{key} in{listed}": lambda found: found in values,
        f"{key} notin{listed}": lambda found: found not in values,
        f"{key}{gap}>{gap}{bound}": lambda found: (found or "").isdigit() and int(found) > bound,
        f"{key}{gap}<{gap}{bound}": lambda found: (found or "").isdigit() and int(found) < bound,
    }
    text = draw(st.sampled_from(list(meanings)))
    return gap + text + gap, lambda labels: meanings[text](labels.get(key))


@seeded
@given(st.lists(terms(), max_size=3), st.lists(LABELS, min_size=1, max_size=4))
def test_a_selector_matches_when_all_its_terms_do(drawn, objects):
    selector = selectors.Selector(",".join(text for text, _ in drawn))
    for labels in objects:
        assert selector.matches(labels) == all(holds(labels) for _, holds in drawn)


@seeded
@given(terms(), BLANKS, st.sampled_from([",", ",,a", ",a in (b c)", ",a in (b", ",a in (\u00e9)", ",a>x", ",=b", ")"]))
def test_a_malformed_ending_is_refused(term, gap, ending):
    with pytest.raises(ValueError, match="is not a label selector"):
        selectors.Selector(term[0] + ending + gap)


@seeded
@given(st.lists(KEYS | VALUES | st.sampled_from([*"!=<>(), \n", " in ", "9" * 5000]), max_size=6).map("".join), LABELS)
def test_any_text_is_refused_by_name_or_means_the_same_when_repeated(text, labels):
    try:
        selector, complaint = selectors.Selector(text), None
    except ValueError as error:
        selector, complaint = None, str(error)
    if complaint:
        assert repr(text) in complaint
    elif text.strip():
        assert selectors.Selector(f"{text},{text}").matches(labels) == selector.matches(labels)
