"""A rotated log loses no report, or the result says how much of the window is missing."""

import itertools

from kubectl_gpu_top.probing import thread_pools
from tests.probing import steps
from tests.probing.fake import exchange


def drop_the_first_stream(cluster, after_reports, away_seconds):
    streams = itertools.count()

    def pieces(request):
        yield from itertools.islice(request.forward().pieces, after_reports)
        cluster.clock.sleep(away_seconds)
        raise exchange.CutError

    cluster.rule = lambda r: exchange.Reply(pieces(r)) if r.log_of == 0 and next(streams) == 0 else None


def test_a_stream_that_drops_after_a_rotation_loses_and_repeats_nothing(cluster, run):
    node = cluster.add_node(log_lines=23)
    drop_the_first_stream(cluster, 7, 0)
    result = run(*steps.window(10))
    assert result.outcomes == {node: "ok"}
    assert result.document["rows"][0]["window_seconds"] == 10


def test_reports_that_were_rotated_away_meanwhile_are_counted(cluster, run):
    node = cluster.add_node(log_lines=23)
    drop_the_first_stream(cluster, 2, 6)
    result = run(*steps.window(10), status=3)
    missing = 10 - result.document["rows"][0]["window_seconds"]
    assert missing >= 1
    said = f"{missing:g}s of the 10s window is missing: the probe's log was rotated before it was read"
    assert result.outcomes[node].startswith(said)
    assert f"{node}: {said}" in result.stderr


def test_on_more_nodes_than_connections_each_rotated_log_is_named_and_the_image_is_not_blamed(cluster, run):
    shortened, emptied = cluster.add_node(log_lines=13), cluster.add_node()
    cluster.rule = lambda request: exchange.Reply([b"GPU-TOP/2 end 5 0badcafe\n"]) if request.log_of == 1 else None
    others = cluster.add_nodes(thread_pools.MAX_FOLLOWED - 1)
    result = run(*steps.window(3), status=3)
    assert result.statuses == {shortened: "partial", emptied: "failed"} | dict.fromkeys(others, "ok")
    assert "of the 3s window is missing" in result.outcomes[shortened]
    assert all("containerLogMaxSize" in result.outcomes[node] for node in (shortened, emptied))
    assert "--image" not in result.stderr
