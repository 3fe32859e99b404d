"""Reports a kubelet that refuses GPU pods. `core/facts/admission.py` has the rule, since it also closes the node."""

from kubectl_gpu_top.core import shell, text
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base
from kubectl_gpu_top.core.facts import admission

CODE = "refuses-pods"
_FAULT = model.Fault(CODE, "critical", admission.REFUSES_PODS)
_REMEDY = "Read its device plugin's log, and restart the plugin. If a card is lost, drain and reboot the node."
_FOR_LOST_CARD = "A card is lost, so drain and reboot the node. If that recurs, have the card replaced."


def _run(facts: base.NodeFacts) -> base.Result:
    snapshot, node = facts.cluster.snapshot, facts.node.metadata.name
    if snapshot.source in ("local", "exec"):
        return base.inapplicable("the node's pods were not read")
    if not snapshot.knows_pods(None):
        return base.unchecked("not all of the node's pods were read")
    refused = facts.cluster.refused_on.get(node)
    if not refused:
        return base.Result("no recent GPU pod shows that the kubelet refuses them")
    latest = refused[-1]
    message = f"the kubelet refused {text.plural(len(refused), 'GPU pod')} at admission, and has started none since"
    evidence = f"{'/'.join(latest.metadata.key)}: {' '.join(latest.status.message.split())}"
    cure = _FOR_LOST_CARD if admission.CARD_LOST.search(latest.status.message) else _REMEDY
    remedy = f"Keep pods away with {shell.command('kubectl cordon {}', node)}. {cure}"
    return base.failed(base.Defect(_FAULT, None, message, evidence, remedy, pods=[]))


CHECK = base.Check(CODE, CODE, _REMEDY, _run, needs_all_pods=True, is_always_shown=True)
