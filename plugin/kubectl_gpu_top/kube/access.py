"""Asks the API server what the user may do."""

from concurrent import futures

import msgspec

from kubectl_gpu_top.kube import api, background


class _Verdict(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Verdict


def allowed(client: api.Api, verb: str, resource: str, namespace: str | None = None) -> bool:
    """Tells whether the user has a right. `resource` is written as for `kubectl auth can-i`, such as `pods/log`."""
    name, _, subresource = resource.partition("/")
    name, _, group = name.partition(".")
    attributes = {"verb": verb, "group": group, "resource": name, "subresource": subresource, "namespace": namespace}
    body = {"spec": {"resourceAttributes": attributes}}
    return client.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body, _Review).status.allowed


class Reviews:
    """Asks about rights in the background, and about each only once."""

    def __init__(self, client: api.Api) -> None:
        self._client = client
        self._verdicts: dict[tuple[str, str, str | None], futures.Future[bool]] = {}

    def ask(self, verb: str, resource: str, namespace: str | None) -> futures.Future[bool]:
        right = verb, resource, namespace
        if right not in self._verdicts:
            self._verdicts[right] = background.start(lambda: allowed(self._client, *right))
        return self._verdicts[right]
