import os

import click
import pytest

from kubectl_gpu_top.cli import flags
from kubectl_gpu_top.core.probe_runs import settings


@pytest.mark.parametrize(
    ("default", "arguments", "variables", "image"),
    [
        (None, "", {}, None),
        ("baked:1", "", {}, "baked:1"),
        ("baked:1", "--image mine:1", {}, "mine:1"),
        ("baked:1", "", {"GPU_TOP_IMAGE": "mine:1"}, "mine:1"),
        ("baked:1", "--image mine:1 --stock-image python:3", {}, "mine:1"),
        ("baked:1", "--stock-image python:3", {}, None),
        ("baked:1", "", {"GPU_TOP_STOCK_IMAGE": "python:3"}, None),
    ],
)
def test_a_default_image_yields_to_whatever_the_user_chose(monkeypatch, default, arguments, variables, image):
    monkeypatch.setattr(settings, "DEFAULT_IMAGE", default)
    monkeypatch.setattr(os, "environ", variables)
    values = flags.probe_settings(click.Command("top", params=list(flags.PROBE)).make_context("top", arguments.split()))
    assert flags.build(settings.Options, values).image == image
