"""What the client loads before its first request, which every run waits for."""

import subprocess
import sys

from tests.connection import server

PRINT_MODULES_AT_FIRST_REQUEST = """
import os, sys
from kubectl_gpu_top.cli import main
sys.addaudithook(lambda event, _: event == "socket.connect" and (print(*sys.modules, flush=True), os._exit(0)))
main.main()
"""
SLOW_LIBRARIES = {"jinja2", "jsonpath", "kubernetes", "textual"}


def test_the_first_request_waits_for_no_slow_library_that_it_does_not_need(api, write_config, clean_environment):
    path = write_config("config", server.kubeconfig(api.cluster, {"as": "joan"}))
    command = [sys.executable, "-c", PRINT_MODULES_AT_FIRST_REQUEST, "--kubeconfig", str(path)]
    loaded = subprocess.run(command, env=clean_environment, capture_output=True, text=True, check=True).stdout.split()
    assert "urllib3" in loaded
    assert SLOW_LIBRARIES.isdisjoint(loaded)
    assert "kubectl_gpu_top.core.attribution.join" not in loaded
