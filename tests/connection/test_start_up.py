"""What the client loads before its first request, which every run waits for."""

import subprocess
import sys

from tests.connection import server

# Prints the modules at the first connection. Nothing is loaded in the background, which would race with that.
AT_FIRST_REQUEST = """
import os, sys
from kubectl_gpu_top.cli import main, preload
preload.start = lambda _: None
sys.addaudithook(lambda event, _: event == "socket.connect" and (print(*sys.modules, flush=True), os._exit(0)))
main.main()
"""
LIBRARIES = {"jinja2", "jsonpath", "oauthlib", "pydantic", "requests", "rich.console", "tabulate"}
OUR_PARTS = ("core.privacy", "core.answers.jobs", "core.attribution.join", "core.attribution.inspections", "files")


def python(script, *arguments, env):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return set(subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.split())


def test_the_first_request_waits_for_nothing_that_only_the_result_needs(api, write_config, clean_environment):
    path = write_config("config", server.kubeconfig(api.cluster, {"token": "t"}))
    loaded = python(AT_FIRST_REQUEST, "--kubeconfig", path, env=clean_environment)
    assert "kubectl_gpu_top.kube.official" in loaded
    assert loaded & (LIBRARIES | {f"kubectl_gpu_top.{name}" for name in OUR_PARTS}) == set()


def test_what_a_table_needs_is_loaded_while_a_run_waits(clean_environment):
    script = "import sys; from kubectl_gpu_top.cli import preload; preload.start('table').join(); print(*sys.modules)"
    assert {"tabulate", "kubectl_gpu_top.core.attribution.join"} <= python(script, env=clean_environment)


def test_the_whole_kubernetes_package_still_loads_after_its_loader_alone(clean_environment):
    script = (
        "from kubectl_gpu_top.kube import official\n"
        "for whole in (False, True): print(f'{whole}:{bool(official.loader(whole).OAuth2Session)}')"
    )
    assert python(script, env=clean_environment) == {"False:False", "True:True"}
