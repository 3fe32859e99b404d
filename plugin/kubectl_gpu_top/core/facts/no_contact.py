"""Explains why a recognised server is not contacted, and what would change that."""

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.facts import engines, serving
from kubectl_gpu_top.core.facts.servers import Endpoint

_ANNOTATE = f"Annotate its pods with {serving.ANNOTATION}: {{key}}:PORT."
_SEE_CARDS = "See its cards with kubectl gpu-top pods."
# Each code of `Endpoint.why_not` has a reason and a remedy.
WORDS = {
    "worker": ("it only lends its GPUs to its group's leader", "Look at the leader."),
    "no-metrics": ("{title} has no metrics", _SEE_CARDS),
    "metrics-off": ("its metrics are turned off", "{switch}"),
    "no-system-port": ("Dynamo's metrics are turned off", "Set DYN_SYSTEM_PORT in its environment."),
    "sleeps": ("a request for metrics would wake its model", "Start it without --sleep-idle-seconds."),
    "router": ("it is a router, where a request may load a model", "Start it with one model, by --model."),
    "unclear": ("its flags depend on values that its pod doesn't show", _ANNOTATE),
    "several": ("its pod runs several servers, and one would not speak for all", _ANNOTATE),
    "tls": ("it serves its metrics over TLS, which is not read", _SEE_CARDS),
    "no-port": ("its pod doesn't say which port has its metrics", _ANNOTATE),
    "host-network": ("on the node's network, its default port may be another program's", _ANNOTATE),
    "rendezvous": ("its port is one where ranks meet, and a request could hang them", "Serve it on another port."),
    "queue-proxy": ("its port is Knative's, which would count the request", "Name the server's own port."),
    "bad-annotation": (
        f"its annotation {serving.ANNOTATION} is not ENGINE:PORT",
        f"Give one of {', '.join(engines.ALL)} and a port from 1 to 65535, as in vllm:8000.",
    ),
}


def explain(endpoint: Endpoint) -> errors.Problem:
    """Returns the reason and the remedy for an endpoint without a port."""
    code = endpoint.why_not if endpoint.why_not in WORDS else "no-port"
    engine = engines.ALL.get(endpoint.engine)
    key, title = (endpoint.engine, engine.title) if engine else ("ENGINE", "its engine")
    reason, remedy = (words.format(key=key, title=title, switch=_switch(engine)) for words in WORDS[code])
    return errors.Problem(code=code, reason=reason, remedy=remedy)


def _switch(engine: engines.Engine | None) -> str:
    if engine and engine.metrics_on:
        return f"Start it with {engine.metrics_on[0]}."
    if engine and engine.metrics_off:
        return f"Start it without {engine.metrics_off[0]}."
    if engine and engine.metrics_unless_false:
        return f"Start it with {engine.metrics_unless_false[0]}=true."
    if engine and engine.metrics_remedy:
        return engine.metrics_remedy
    return f"Check the port of its metrics: the annotation {serving.ANNOTATION}: ENGINE:PORT names another."
