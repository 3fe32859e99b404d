"""The API server's paths, selectors and rights."""

import contextlib
import json
import re

from kubectl_gpu_top.core.facts import selectors
from tests.probing.fake import exchange, store, words

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/v[12](?:/namespaces/(?P<namespace>[^/]+)(?=/))?"
    r"/(?P<plural>\w+)(?:/(?P<name>[^/]+))?(?P<log>/log)?"
)
_VERBS = {"POST": "create", "PATCH": "patch", "DELETE": "delete"}


class Rest:
    def __init__(self, objects, kubelets):
        self._objects, self._kubelets = objects, kubelets
        self._rights = set()

    def grant(self, user, namespace, rules):
        """For `--as USER`; without that flag, all is allowed. `rules` is like {"pods,events": "list,watch"}."""
        for resources, verbs in rules.items():
            self._rights |= {
                (user, verb, each, namespace) for each in resources.split(",") for verb in verbs.split(",")
            }

    def answer(self, request):
        try:
            return self._route(request, request.headers["Impersonate-User"])
        except store.RefusedError as error:
            return exchange.refusal(error.code, str(error))

    def _allows(self, user, verb, resource, namespace):
        return user is None or any((user, verb, resource, scope) in self._rights for scope in (namespace, None))

    def _route(self, request, user):
        if request.path == "/version":
            return exchange.document({"gitVersion": "v1.34.0", "minor": "34"})
        if request.path == "/apis":
            return exchange.document({"groups": []})
        group, namespace, plural, name, log = _PATH.fullmatch(request.path).groups()
        resource, body = f"{plural}.{group}" if group else plural, json.loads(request.body or "{}")
        if plural == "selfsubjectaccessreviews":
            return self._review(user, **body["spec"]["resourceAttributes"])
        verb = _VERBS.get(request.method) or ("get" if name else "watch" if "watch" in request.query else "list")
        verb = "deletecollection" if verb == "delete" and name is None else verb
        if not self._allows(user, verb, resource + (log or ""), namespace):
            raise store.RefusedError(403, words.lacks_right(user, verb, resource + (log or ""), namespace))
        if verb == "create":
            return exchange.document(self._objects.create(resource, body, "dryRun" in request.query), 201)
        if name is None:
            return self._collection(verb, resource, namespace, request.query)
        each = self._objects.get(resource, namespace, name)
        if log:
            return exchange.Reply(
                self._kubelets.log(each, "follow" in request.query, request.query.get("sinceSeconds"))
            )
        if verb == "delete":
            self._objects.delete(resource, each, orphan="propagationPolicy" not in body)
        return exchange.document(self._objects.patch(resource, each, body) if verb == "patch" else each)

    def _review(self, user, verb, group, resource, subresource, namespace):
        name = resource + (f".{group}" if group else "") + (f"/{subresource}" if subresource else "")
        return exchange.document({"status": {"allowed": self._allows(user, verb, name, namespace)}}, 201)

    def _collection(self, verb, resource, namespace, query):
        by_label = selectors.Selector(query.get("labelSelector", ""))

        def wanted(each):
            labels = each["metadata"].get("labels", {})
            fields = {"spec.nodeName": each.get("spec", {}).get("nodeName", ""), "type": each.get("type")}
            fields["metadata.name"] = each["metadata"]["name"]
            return (
                namespace in (None, each["metadata"].get("namespace"))
                and by_label.matches(labels)
                and _selects(query.get("fieldSelector"), fields)
            )

        if "watch" in query:
            return exchange.Reply(self._objects.watch(resource, int(query["resourceVersion"]), wanted))
        metadata = {"resourceVersion": str(self._objects.revision)}  # first, so that a watch misses nothing
        items = list(filter(wanted, self._objects.list(resource)))
        for each in items if verb == "deletecollection" else ():
            with contextlib.suppress(store.RefusedError):  # the garbage collector was quicker
                self._objects.delete(resource, each)
        return exchange.document({"metadata": metadata, "items": items})


def _selects(selector, values):
    return not selector or all(values.get(key) == value for key, value in (t.split("=") for t in selector.split(",")))
