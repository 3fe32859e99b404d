"""Finds which parts of a window have data."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from kubectl_gpu_top.core.history import grids


@dataclass
class Extent:
    requested_start: int
    requested_end: int
    data_start: int
    gaps: list[tuple[int, int]]  # In these spans after `data_start`, no node has a series.
    late_nodes: dict[str, int]  # These nodes' data begin later than the others', at the time given.


def find(survey: grids.Grid, steps_by_node: Mapping[str, set[int]], data_start: int, slack_seconds: int) -> Extent:
    """Finds the start of the data and their gaps. Up to `slack_seconds` without a sample is the wait for a scrape."""
    steps = sorted(set().union(*steps_by_node.values()))
    between = (
        (survey.time(step), survey.time(next_step - 1))
        for step, next_step in itertools.pairwise([*steps, survey.steps])
    )
    starts = {node: survey.time(min(node_steps) - 1) for node, node_steps in sorted(steps_by_node.items())}
    return Extent(
        survey.start,
        survey.end,
        data_start if data_start - survey.start > slack_seconds else survey.start,
        [(start, end) for start, end in between if end - start > slack_seconds],
        {node: start for node, start in starts.items() if start - data_start > slack_seconds},
    )
