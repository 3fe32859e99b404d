"""A DRM client's statistics read back as written, and a utilisation is always a percentage."""

from hypothesis import given
from hypothesis import strategies as st

from gpu_probe.gpus.drm import fdinfo
from tests.fuzz.seeded import seeded

COUNTERS = st.integers(0, 2**64 - 1)
ENGINES = st.builds(fdinfo.Engine, COUNTERS, st.none() | COUNTERS, st.integers(1, 8))
NAMES = st.sampled_from(["gfx", "render", "video-enhance", "enc_1", "ccs"])
UNITS = {"": 1, " KiB": 1 << 10, " MiB": 1 << 20}
REGIONS = st.dictionaries(
    st.sampled_from(["vram", "vram1", "local0"]), st.tuples(st.integers(0, 1 << 40), st.sampled_from(list(UNITS)))
)
KEYS = ["client-id", "pdev", "engine-gfx", "engine-capacity-gfx", "cycles-gfx", "total-cycles-gfx", "memory-vram"]
VALUES = st.sampled_from(["", "0", "-1", "5 KiB", "7 ns", "9" * 400, "9" * 5000]) | st.text(max_size=4)
TEXTS = st.lists(st.builds("drm-{}:\t{}\n".format, st.sampled_from(KEYS), VALUES), max_size=6).map("".join)


@seeded
@given(COUNTERS, st.dictionaries(NAMES, ENGINES), REGIONS, st.booleans(), st.randoms(use_true_random=False))
def test_statistics_read_back_in_any_order_and_only_the_cards_own_memory_counts(number, engines, regions, pci, random):
    lines = ["pos:\t0", f"drm-client-id:\t{number}", "drm-resident-gtt:\t5 MiB", "drm-client-name:\t12"]
    lines += ["drm-pdev:\t0000:03:00.0"] * pci
    for name, engine in engines.items():
        lines += [f"drm-engine-capacity-{name}:\t{engine.capacity}"] * (engine.capacity > 1)
        if engine.clock is None:
            lines += [f"drm-engine-{name}:\t{engine.busy} ns"]
        else:
            lines += [f"drm-cycles-{name}:\t{engine.busy}", f"drm-total-cycles-{name}:\t{engine.clock}"]
    for region, (amount, unit) in regions.items():
        lines += [f"drm-resident-{region}:\t{amount}{unit}", f"drm-total-{region}: \t{amount + 1}{unit}"]
    random.shuffle(lines)
    memory = sum(amount * UNITS[unit] for amount, unit in regions.values()) if regions else None
    assert fdinfo.parse("\n".join(lines)) == fdinfo.Client(number, "0000:03:00.0" if pci else None, memory, engines)


@seeded
@given(ENGINES, ENGINES, st.floats(0, 1e6))
def test_utilisation_is_a_percentage_even_when_counters_wrap_or_stand_still(before, after, seconds):
    percent = fdinfo.busy_percent(before, after, seconds)
    assert 0 <= percent <= 100
    assert percent == 0 or after.busy > before.busy


@seeded
@given(TEXTS)
def test_any_text_gives_figures_that_can_be_computed_with(text):
    client = fdinfo.parse(f"drm-client-id:\t1\n{text}")
    assert not (client.pci_address or "").startswith("drm-")
    assert 0 <= (client.memory_bytes or 0) < 1 << 96
    for engine in client.engines.values():
        assert 0 <= fdinfo.busy_percent(fdinfo.Engine(0, 0), engine, 1.0) <= 100
