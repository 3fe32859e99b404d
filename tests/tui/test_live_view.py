"""The live view, driven by its keys on an 80x24 screen."""

import asyncio
import gc
import json
import signal
import subprocess

import pytest
from textual import events

from kubectl_gpu_top.collect import feeds
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import selection
from kubectl_gpu_top.files import snapshots
from kubectl_gpu_top.tui import app, frames, tabs
from tests.conftest import COMMAND
from tests.core import build
from tests.core.build import GPU, A, B, card, holding, pod, process, reading, report
from tests.sim import nvml

PODS = [pod("ml/train", {GPU: "1"}), pod("web/serve", {GPU: "1"}), pod("dev/x")]


def facts(busy=20):
    hostile = process("dev/x", pid=7, name="[red]\x1b[2J")
    readings = [
        reading(A, process("ml/train", busy=busy), busy=busy),
        reading(B, process("web/serve", busy=90), hostile, busy=90),
    ]
    return build.facts(report([card(A), card(B, 1)], readings, [holding("ml/train", A), holding("web/serve", B)]), PODS)


async def settle(pilot):
    """A plain pause takes a process that was kept from the CPU for an idle one. A round passes each message one hop."""
    for _ in range(10):
        await pilot.pause(0)
    await pilot.pause()


def screen_after(*keys, next_frame=None, resized_to=None):
    builder = frames.Builder(selection.Selection())
    view = app.LiveView(next_frame or (lambda: builder.build(facts())), 3600, "test")

    async def drive():
        async with view.run_test(size=(80, 24)) as pilot:
            while not (view.frame.summary or view.frame.trouble):
                await pilot.pause(0.01)
            await settle(pilot)
            if resized_to:
                await pilot.resize_terminal(resized_to, 24)
                await settle(pilot)
            for key in keys:
                await pilot.press(key)
                await settle(pilot)
                while not view.is_ready:
                    await pilot.pause(0.01)
                await settle(pilot)
            return "\n".join(strip.text for strip in view.screen._compositor.render_strips())

    return asyncio.run(drive())


def test_the_first_screen_has_the_pods_their_bars_and_the_keys():
    screen = screen_after()
    assert all(word in screen for word in ("train", "serve", "━┄┄┄┄  20%", "no grant", "q quit", "2 allocated"))


@pytest.mark.parametrize(
    ("key", "word"),
    [("2", "CARDS"), ("3", "GRANTED"), ("4", "PROBE"), ("5", "ungranted-use"), ("tab", "CARDS"), ("?", "sort by")],
)
def test_each_view_and_the_help_has_its_key(key, word):
    assert word in screen_after(key)


def test_s_sorts_by_utilisation_first():
    screen = screen_after("s")
    assert screen.index("serve") < screen.index("train")


@pytest.mark.parametrize("keys", [("n", "n"), ("/", *"TRAIN", "enter")], ids=["namespace", "search"])
def test_filters_narrow_the_rows_until_escape(keys):
    assert "serve" not in screen_after(*keys)
    assert "serve" in screen_after(*keys, "escape")


def test_keys_that_arrive_together_with_the_slash_are_searched_for():
    builder = frames.Builder(selection.Selection())
    view = app.LiveView(lambda: builder.build(facts()), 3600, "test")

    async def paste():
        async with view.run_test(size=(80, 24)) as pilot:
            await settle(pilot)
            for character in "/ml/s":
                view.post_message(events.Key("slash" if character == "/" else character, character))
            await settle(pilot)
            return view.query_one("Input").value

    assert asyncio.run(paste()) == "ml/s"


def test_the_detail_follows_the_cursor_and_shows_a_hostile_name_as_text():
    assert A in screen_after("j", "k", "enter")
    screen = screen_after("j", "enter")
    assert B in screen
    assert r"[red]\x1b[2J" in screen


def long_names():
    """More rows than a screen has, each with a note that takes a line of its own."""
    node = "gke-production-us-central1-h100-highgpu-pool-a-1a2b3c4d-x7k2"
    keys = [f"{'team' * 15}/{'llama-' * 9}worker-{rank}" for rank in range(16)]
    uuids = [f"{A[:-2]}{rank:02}" for rank in range(16)]
    readings = [reading(uuid, process(key, pid=100 + n)) for n, (uuid, key) in enumerate(zip(uuids, keys, strict=True))]
    reported = report([card(uuid, number) for number, uuid in enumerate(uuids)], readings)
    found = build.facts({node: reported}, [pod(key, node=node) for key in keys], [build.node(node, {GPU: "16"})])
    return frames.Builder(selection.Selection()).build(found)


@pytest.mark.parametrize(("view", "width"), [("1", 100), ("2", 100), ("3", 120)])
def test_long_names_keep_their_ends_and_the_cursor_stays_on_the_screen(view, width):
    last = "worker-9 " if view == "2" else "worker-15 "
    screen = screen_after(view, "G", next_frame=long_names, resized_to=width)
    assert (last in screen, "shortened names" in screen) == (True, True)


def test_a_wider_terminal_brings_columns_back():
    assert "left out" in screen_after()
    assert "left out" not in screen_after(resized_to=160)


def test_a_feed_that_fails_shows_why_and_no_readings():
    def fail():
        raise errors.GpuTopError("the server is gone")

    assert "no data: the server is gone" in screen_after(next_frame=fail)


def test_a_trend_has_a_step_per_frame_and_marks_what_is_unknown():
    builder = frames.Builder(selection.Selection())
    last = [builder.build(facts(busy)) for busy in (0, None, 100)][-1]
    assert "▁·█" in map(str.strip, last.page(tabs.GPUS).lines()[0].cells)


def test_a_hidden_tab_of_a_small_cluster_keeps_its_trend():
    builder = frames.Builder(selection.Selection())
    last = [builder.build(facts(busy)) for busy in (0, 50, 100)][-1]
    assert "▁▅█" in map(str.strip, last.page(tabs.PODS).lines(namespace="ml")[0].cells)


def test_a_large_cluster_builds_only_the_shown_tab_and_a_trend_marks_the_frames_between():
    builder, idle_nodes = frames.Builder(selection.Selection()), [build.node(f"idle-{n}") for n in range(100)]
    for busy, tab in ((0, tabs.PODS), (50, tabs.GPUS), (100, tabs.PODS)):
        snapshot = facts(busy)
        snapshot.nodes += idle_nodes
        frame = builder.build(snapshot)
        page = frame.page(tab)
        assert list(frame.built) == [tab]
    assert "▁·█" in map(str.strip, page.lines(namespace="ml")[0].cells)


def test_findings_that_stay_on_the_screen_are_in_each_new_frame():
    builder = frames.Builder(selection.Selection())
    for busy in (20, 30):
        assert "ungranted-use" in [line.row["code"] for line in builder.build(facts(busy)).page(tabs.FINDINGS).lines()]


def test_search_finds_what_only_the_detail_shows():
    page = frames.Builder(selection.Selection()).build(facts()).page(tabs.GPUS)
    assert [line.cells[3] for line in page.lines(search=A.lower())] == ["train"]


def test_a_silent_node_loses_its_readings():
    heard = feeds.NodeState(report([card()]), report_at=100)
    assert heard.probe(104, 2).report
    stale = heard.probe(130, 2)
    assert (stale.report, stale.problem.reason) == (None, "stale: no report for 30s")


def test_tui_in_a_pipe_points_to_watch(gpu_top):
    result = gpu_top("tui", "--demo")
    assert (result.returncode, "top --watch" in result.stderr) == (2, True)


def test_watch_ends_when_its_reader_does(clean_environment):
    command = f"'{COMMAND}' --demo --watch --interval 0.5s -o csv | head -n 30"
    lines = subprocess.run(
        command, shell=True, env=clean_environment, capture_output=True, text=True, timeout=60, check=True
    ).stdout.splitlines()
    assert (len(lines), sum(line.startswith("node,") for line in lines)) == (30, 1)


def test_watch_follows_this_machines_readings_and_saves_the_last(clean_environment, tmp_path):
    (gpu,) = nvml.cards(1)
    nvml.install(tmp_path, nvml.Driver(cards=[gpu], discover=False))
    flags = [
        "--local",
        "--driver-root",
        tmp_path,
        "--kubelet-root",
        tmp_path,
        "-w",
        "--interval",
        "0.5s",
        "--save",
        tmp_path / "last.json",
    ]
    with subprocess.Popen([COMMAND, *flags], env=clean_environment, stdout=subprocess.PIPE, text=True) as client:
        assert any(" 0% " in line for line in client.stdout)
        gpu.utilization = 77
        nvml.install(tmp_path, nvml.Driver(cards=[gpu], discover=False))
        assert any(" 77% " in line for line in client.stdout)
        client.send_signal(signal.SIGINT)
        client.communicate(timeout=60)  # closing its pipe would be a second way to end it
    assert json.loads((tmp_path / "last.json").read_text())["source"] == "local"


def test_a_frame_leaves_nothing_that_only_the_cycle_collector_frees():
    """It runs once in many frames, and each frame's leavings would hold on to a whole snapshot."""
    builder, sample = frames.Builder(selection.Selection()), snapshots.demo()
    builder.build(sample).page(tabs.FINDINGS)
    gc.collect()
    gc.disable()
    try:
        frame = builder.build(sample)
        for tab in tabs.TABS:
            frame.page(tab).layout(80)
        del frame, builder
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize(("keys", "collections"), [((), 1), (("j",), 0)])
def test_a_full_collection_waits_until_nobody_is_at_the_keys(monkeypatch, keys, collections):
    made = []
    monkeypatch.setattr(gc, "collect", lambda: made.append(None))
    monkeypatch.setattr(app, "_AWAY_SECONDS", 1e9)
    view = app.LiveView(frames.Frame, 3600, "test")

    async def drive():
        async with view.run_test(size=(80, 24)) as pilot:
            await pilot.press(*keys)
            for _ in range(100):
                view.on_arrived(app.Arrived(frames.Frame()))

    asyncio.run(drive())
    assert len(made) == collections
