"""Autoscalers are read where the user may list them, and are unknown elsewhere."""

import msgspec
import pytest
import yaml

from kubectl_gpu_top.core.facts import scalers
from kubectl_gpu_top.core.facts.servers import Endpoint
from kubectl_gpu_top.kube import api, kubeconfig, scaler_reader
from tests.connection import server
from tests.core import build

HPA = {
    "metadata": {"namespace": "ml", "name": "auto"},
    "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "chat"}, "minReplicas": 6},
}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (server.Reply({"metadata": {}, "items": [HPA]}), [scalers.Scaler("ml", "auto", "Deployment", "chat", 6)]),
        (server.refusal(403, 'User "ada" cannot list resource "horizontalpodautoscalers"'), None),
    ],
)
def test_only_the_namespaces_of_servers_are_asked_and_a_refusal_is_no_error(tmp_path, reply, expected):
    pods = [msgspec.structs.replace(build.pod("ml/chat"), server=Endpoint("vllm", "main")), build.pod("other/train")]
    with server.running(server.ApiServer()) as running:
        running.intercept = lambda request: reply
        (path := tmp_path / "config").write_text(yaml.safe_dump(server.kubeconfig(running.cluster)))
        client = api.connect(kubeconfig.Connection(kubeconfig=str(path)))
        assert scaler_reader.read(client, build.facts(pods=pods), None) == expected
    assert [request.path for request in running.requests] == [
        "/apis/autoscaling/v2/namespaces/ml/horizontalpodautoscalers"
    ]
