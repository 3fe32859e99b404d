"""Whatever a server answers, it gives believable figures that can be saved, or a reason."""

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpu_top.core.facts import server_metrics, server_series, servers
from tests.fuzz.seeded import seeded_with

LABELS = ["model_name", "model", "priority", "dp_rank", "tp_rank", "mode", "__name__"]
VALUES = st.floats().map(str) | st.integers(-1, 99).map(str) | st.sampled_from(["9" * 400, "1 " + "9" * 400, ""])
SCRAPS = st.binary(max_size=4) | st.sampled_from([b"{", b"}", b'"', b"\\", b",", b"=", b" # ", b"\r", b"\n"])


@st.composite
def replies(draw):
    engine = draw(st.sampled_from(sorted(server_series.BY_ENGINE)))
    known = [series for choices in server_series.BY_ENGINE[engine] for series in choices]
    body = b""
    for series in draw(st.lists(st.sampled_from([*known, server_series.Series("other")]), max_size=8)):
        labels = draw(st.dictionaries(st.sampled_from(LABELS), st.text(max_size=3), max_size=2))
        pairs = [*labels.items(), *filter(None, [series.where])]
        label_text = ",".join(f'{name}="{value}"' for name, value in pairs)
        body += f"{series.name}{{{label_text}}} {draw(VALUES)}\n".encode()
    for scrap in draw(st.lists(SCRAPS, max_size=3)):
        at = draw(st.integers(0, len(body)))
        body = body[:at] + scrap + body[at:]
    return engine, body


def reading_or_problem(engine, body):
    try:
        return server_metrics.parse(engine, body, 0)
    except server_metrics.BadReplyError as error:
        return error.problem


@seeded_with(examples_in_ci=300)
@given(replies())
def test_any_reply_gives_believable_figures_or_a_reason(reply):
    result = reading_or_problem(*reply)
    assert msgspec.json.decode(msgspec.json.encode(result), type=type(result)) == result
    if isinstance(result, servers.Reading):
        assert all(0 <= value < 1e20 for value in msgspec.structs.astuple(result) if isinstance(value, float))
        assert (result.kv_cache_fraction or 0) <= 1
    else:
        assert result.code in {"not-metrics", "no-metrics"}
