"""NVLink errors, judged by their growth: a total may be from any time since the driver was loaded."""

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.inspections import base, by_card, nvlink

_GRAVE = model.Fault("nvlink", "critical", "NVLink errors")
_GROWING = model.Fault("nvlink", "warning", "NVLink errors")
_EARLIER = model.Fault("nvlink", "info", "earlier NVLink errors")
_GRAVE_CRC_PER_SECOND = 100  # DCGM's limit
_WATCH = "Audit with --duration while a job loads the links, to see whether they still grow."
_NOT_READ = "link counters were not read: only audit and --save take them, with this version's probe"


def _run(machine: base.Machine, peers: base.Peers) -> base.Outcome:
    cards = by_card.cards(machine)
    outcome = by_card.together((_judge(machine, card) for card in cards), nvlink.NO_NVIDIA)
    sent = [card.nvlink_counters.sent_bytes for card in cards if card.nvlink_counters]
    if outcome.checked and (moved := [each.growth for each in sent if each and each.growth is not None]):
        outcome.reason += f", with {sum(moved) / 2**30:.3g} GiB sent" if any(moved) else ", but the links were idle"
    return outcome


def _judge(machine: base.Machine, card: wire.Device) -> base.Outcome:
    if card.partitioned:
        return base.inapplicable(nvlink.IN_MIG)
    counted = card.nvlink_counters
    if nvlink.working(card) == 0 and not (counted and counted.growing):
        return base.Outcome("no NVLink in use")
    if counted is None:
        outcome = by_card.unread(machine, card)
        return base.unchecked(_NOT_READ) if outcome.reason == base.NOT_READ else outcome
    errors = counted.errors
    seconds = max((each.seconds for each in errors.values()), default=0)
    if grown := {kind: each.growth for kind, each in errors.items() if each.growth}:
        is_grave = "recovery" in grown or grown.get("crc", 0) >= _GRAVE_CRC_PER_SECOND * max(seconds, 1)
        links = f"link{'s' * (len(counted.growing) > 1)} {', '.join(map(str, counted.growing))}"
        evidence = f"{_listed(grown)} errors in {seconds:.0f}s, on {links}"
        message = "the card's NVLinks keep retraining" if "recovery" in grown else "the card's NVLinks have new errors"
        return base.Outcome(evidence, [base.Defect(_GRAVE if is_grave else _GROWING, card, message, evidence)])
    defects = []
    if totals := {kind: each.total for kind, each in errors.items() if each.total}:
        evidence = f"{_listed(totals)} errors since the counters were reset"
        defects.append(base.Defect(_EARLIER, card, "the card's NVLinks have had errors", evidence, _WATCH))
    if not errors or counted.incomplete:
        return base.unchecked(by_card.IN_PART, defects)
    if any(each.growth is None for each in errors.values()):
        return base.unchecked("a counter was reset in the window" if seconds else base.NO_WINDOW, defects)
    return base.Outcome(f"no new errors in {seconds:.0f}s", defects)


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {kind.replace('crc', 'CRC')}" for kind, count in counts.items())


INSPECTIONS = [base.Inspection("nvlink-errors", "nvlink", _run)]
