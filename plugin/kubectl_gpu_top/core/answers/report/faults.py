"""Turns the incidents of `audit` into items: one for each cause, whatever its effects."""

from collections.abc import Iterator, Sequence

from kubectl_gpu_top.core import text
from kubectl_gpu_top.core.answers import findings, incidents
from kubectl_gpu_top.core.answers.checks import coverage
from kubectl_gpu_top.core.answers.report import ledger
from kubectl_gpu_top.core.answers.report.ledger import Ledger, Share
from kubectl_gpu_top.core.answers.report.model import Item
from kubectl_gpu_top.core.facts.cluster import Cluster


def items(cluster: Cluster, book: Ledger, found: Sequence[findings.Finding]) -> Iterator[Item]:
    """Yields the incidents that are more than `info`, worst first.

    An `info` finding asks for nothing today, or is waste. A node that was only not read is among the unseen.
    """
    for incident in incidents.gather(found):
        if any(member.severity != "info" and member.code != coverage.CODE for member in incident.members):
            yield _item(cluster, incident, _shares_at_stake(book, incident))


def _shares_at_stake(book: Ledger, incident: incidents.Incident) -> list[Share]:
    """Returns the shares of the devices that the findings name. A critical finding that names none has its node's."""
    on_node = [share for share in book.on_node.get(incident.lead.node, ()) if share.is_selected]
    devices = {member.device for member in incident.members} - {None}
    named = [share for share in on_node if devices & {share.gpu.device, findings.card_name(share.gpu.device)}]
    if named or incident.severity != "critical":
        return named
    return [share for share in on_node if not devices or (share.grant and share.grant.holder in incident.lead.pods)]


def _item(cluster: Cluster, incident: incidents.Incident, shares: list[Share]) -> Item:
    lead = incident.lead
    is_card = bool(lead.uuid) or any(lead.device == share.gpu.device for share in shares if share.gpu.device)
    has_uncounted_cards = incident.severity == "critical" and not (shares or lead.device)
    is_charged_elsewhere = bool(shares) and not ledger.uncharged(shares)
    item = Item(
        category="fault",
        severity=incident.severity,
        namespace=None,
        name=f"{lead.node}/{lead.device}" if is_card and lead.device else lead.node,
        kind="GPU" if is_card and lead.device else "Node",
        node=lead.node,
        gpus=ledger.cards(shares),
        hourly_cost=None if has_uncounted_cards else ledger.charge(shares),
        owner=None,
        summary=_summary(incident) + ("; its cost is in another item" if is_charged_elsewhere else ""),
    )
    concerned = {pod for member in incident.members for pod in member.pods}
    item.basis.incident, item.basis.nodes = incident, [lead.node]
    item.basis.pods = [pod for pod in cluster.pods_on.get(lead.node, ()) if "/".join(pod.metadata.key) in concerned]
    return item


def _summary(incident: incidents.Incident) -> str:
    message = incident.lead.message
    if message.startswith(("the ", "a ", "an ", "no ", "driver ")):  # Others may begin with a name.
        message = message[0].upper() + message[1:]
    effects = list(dict.fromkeys(effect.title for effect in incident.effects if effect.code != coverage.CODE))
    return f"{message} (also: {text.some(effects, 2)})" if effects else message
