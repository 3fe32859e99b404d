"""`servers` reads the same metrics from each live source, and a saved file has them."""

import json

from kubectl_gpu_top.probing import install
from tests.pod_ports import server

WINDOW = ("--duration", "1s", "--interval", "1s", "-o", "json")


def running(result):
    return {each["name"]: each["requests_running"] for each in json.loads(result.stdout)["servers"]}


def test_api_only_reads_servers_and_its_file_gives_the_same_without_a_cluster(ml, config, gpu_top, tmp_path):
    file = tmp_path / "saved.json"
    live = gpu_top("servers", "--api-only", "--save", file, *WINDOW, env={"KUBECONFIG": config()})
    assert running(live) == running(gpu_top("servers", "--from", file, "-o", "json")) == {"a": 3}
    assert len(ml.contacts) == 2


def test_the_command_says_when_it_forwarded_ports(ml, config, gpu_top):
    ml.rights = {"portforward"}
    result = gpu_top("servers", "--api-only", *WINDOW, env={"KUBECONFIG": config()})
    assert "Reached 1 pod through pods/portforward" in result.stderr


def test_exec_reads_servers_with_rights_in_one_namespace(ml, config, gpu_top):
    ml.nodes, ml.lists_all_pods = None, False
    ml.scripts["a", "main"] = server.with_exec.fails("executable file not found in $PATH")
    assert running(gpu_top("servers", "--exec", *WINDOW, env={"KUBECONFIG": config()})) == {"a": 3}


def test_the_installation_has_one_role_that_reaches_ports_and_binds_it_to_nobody():
    objects = install.objects("gpu-top", {})
    reaching = [each for each in objects if "pods/proxy" in str(each) or "pods/portforward" in str(each)]
    assert [each["metadata"]["name"] for each in reaching] == ["gpu-top-server-reader"]
    assert "gpu-top-server-reader" not in [each["roleRef"]["name"] for each in objects if "roleRef" in each]
