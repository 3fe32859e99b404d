"""Finds settings that make a card slower or less safe than it was built to be. What all peers have is meant."""

from collections.abc import Callable
from dataclasses import dataclass

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.checks import base, by_card
from kubectl_gpu_top.core.attribution.checks.machines import Machine
from kubectl_gpu_top.core.attribution.checks.peers import TOO_FEW, CardComparison, Peers

_CODE = "gpu-config"
_UNREAD = wire.Settings()
_TOLERANCE = 0.98
_REMEDY = "Unless this is intended, set the card up as the others are."
_CLOCK_REMEDY = "Unless this is intended, restore the default (nvidia-smi -rac, -rgc and -rmc)."


@dataclass(frozen=True)
class _Limit:
    """A setting that slows the card down if it is below its default."""

    name: str
    unit: str
    read: Callable[[wire.Device], float | None]
    read_default: Callable[[wire.Settings], float | None]
    remedy: str


def _clock_limit(name: str, position: int) -> _Limit:
    def pick(clocks: list[int] | None) -> int | None:
        return clocks[position] if clocks and position < len(clocks) else None

    return _Limit(
        name,
        "MHz",
        lambda card: pick((card.settings or _UNREAD).application_clocks_mhz),
        lambda settings: pick(settings.default_clocks_mhz),
        _CLOCK_REMEDY,
    )


_LIMITS = (
    _Limit(
        "power limit",
        "W",
        lambda card: card.power_limit_watts,
        lambda settings: settings.power_default_watts,
        "Unless this is intended, restore the default (nvidia-smi -pl). "
        "If that is set already, look for a cap in the BMC.",
    ),
    _clock_limit("application clock", 0),
    _clock_limit("memory clock", 1),
)


def _check_settings(machine: Machine, peers: Peers) -> base.Result:
    return by_card.judge_nvidia_cards(machine, lambda card: _judge_settings(card, machine, peers), _describe_settings)


def _judge_settings(card: wire.Device, machine: Machine, peers: Peers) -> base.Result:
    if (settings := card.settings) is None:
        return by_card.unread(machine, card)
    why_unknown = by_card.PARTLY_REFUSED if settings.incomplete else None
    defects = []
    if ecc_defect := _find_ecc_change(card, settings) or _find_ecc_off(card, settings, machine, peers):
        defects.append(ecc_defect)
    for limit in _LIMITS:
        value, default = limit.read(card), limit.read_default(settings)
        if value is not None and default is not None and value < _TOLERANCE * default:
            comparison = CardComparison(machine, peers, limit.name, limit.read)
            defects.append(_lowered_limit(card, limit, value, default, comparison))
            if comparison.usual_among_peers(card) is None and not defects[-1].fault.is_serious:
                why_unknown = why_unknown or f"its {limit.name} is below the default, which may be intended: {TOO_FEW}"
    if held_clock := _find_held_clock(card, settings):
        defects.append(held_clock)
    return base.unchecked(why_unknown, defects) if why_unknown else base.Result(defects=defects)


def _describe_settings(card: wire.Device) -> str:
    ecc = {True: "ECC on", False: "ECC off", None: "no ECC"}[(card.settings or _UNREAD).ecc]
    return f"{ecc}, {card.power_limit_watts:g} W" if card.power_limit_watts else ecc


def _find_ecc_change(card: wire.Device, settings: wire.Settings) -> base.Defect | None:
    if settings.ecc is None or settings.ecc_pending in (None, settings.ecc):
        return None
    return base.Defect(
        model.Fault(_CODE, "warning", "ECC change pending"),
        card,
        "a change of ECC mode waits for a reboot",
        f"ECC is {_on_or_off(settings.ecc)}, and will be {_on_or_off(not settings.ecc)}",
        "Drain the node and reboot, or take the change back (nvidia-smi -e).",
    )


def _find_ecc_off(card: wire.Device, settings: wire.Settings, machine: Machine, peers: Peers) -> base.Defect | None:
    if settings.ecc is not False:
        return None
    comparison = CardComparison(machine, peers, "ECC", lambda other: (other.settings or _UNREAD).ecc)
    others_have_it, default = any(comparison.usual(card)), settings.ecc_default
    if not (others_have_it or default):
        return None
    is_meant = default is False or (comparison.usual_among_peers(card) is False and not others_have_it)
    evidence = "off" if default is None else f"off; the default is {_on_or_off(default)}"
    if who_has := comparison.who_has(card, others_have_it):
        evidence += f"; {who_has} it {_on_or_off(others_have_it)}"
    return base.Defect(
        model.Fault(_CODE, "info" if is_meant else "warning", "ECC off"),
        card,
        "ECC is off, so memory errors go unnoticed",
        evidence,
        "Turn ECC on (nvidia-smi -e 1), then drain the node and reboot.",
    )


def _lowered_limit(
    card: wire.Device, limit: _Limit, value: float, default: float, comparison: CardComparison[float]
) -> base.Defect:
    usual = max(comparison.usual(card), default=value)
    fault = model.Fault(_CODE, "warning" if value < _TOLERANCE * usual else "info", f"low {limit.name}")
    evidence = f"{value:g} {limit.unit}; the default is {default:g} {limit.unit}"
    if who_has := comparison.who_has(card, usual):
        evidence += f", and {who_has} {usual:g} {limit.unit}"
    return base.Defect(fault, card, f"the {limit.name} is below its default", evidence, limit.remedy)


def _find_held_clock(card: wire.Device, settings: wire.Settings) -> base.Defect | None:
    """Finds a lowered clock on newer drivers, which tell only that some setting holds it, and not which."""
    is_held = "applications_clocks" in ((card.health and card.health.throttle_reasons) or ())
    now, most = settings.clocks_mhz, settings.max_clocks_mhz
    if not (is_held and not settings.application_clocks_mhz and now and most and now[0] < _TOLERANCE * most[0]):
        return None
    fault, evidence = model.Fault(_CODE, "info", "clock held"), f"{now[0]} of {most[0]} MHz"
    return base.Defect(fault, card, "a clock setting holds the card below its maximum", evidence, _CLOCK_REMEDY)


def _on_or_off(value: bool) -> str:
    return "on" if value else "off"


def _check_inforom(machine: Machine, peers: Peers) -> base.Result:
    def judge(card: wire.Device) -> base.Result:
        if card.inforom is None:
            return by_card.unread(machine, card)
        if card.inforom.state != "corrupt":
            return base.PASSED
        fault = model.Fault(_CODE, "warning", "InfoROM corrupt")
        evidence = f"its checksum is wrong (NVML error 14); serial {card.serial or 'unknown'}"
        return base.failed(base.Defect(fault, card, "the card's InfoROM is corrupt", evidence))

    def describe(card: wire.Device) -> str:
        return "the InfoROM is intact" if card.inforom and card.inforom.state == "valid" else "no InfoROM to check"

    return by_card.judge_nvidia_cards(machine, judge, describe)


# A trait is a part number, if it is comparable only among cards that have the same, and then the value in words.
_Trait = tuple[str | None, str]
_SWITCH_TRAITS: dict[bool | None, _Trait] = {True: (None, "on"), False: (None, "off")}


def _inforom_version(card: wire.Device) -> _Trait | None:
    part, version = (card.settings or _UNREAD).part_number, card.inforom and card.inforom.version
    return (part, version) if part and version else None


_TRAITS: dict[str, Callable[[wire.Device], _Trait | None]] = {
    "persistence mode": lambda card: _SWITCH_TRAITS.get((card.settings or _UNREAD).persistence),
    "GSP firmware": lambda card: _SWITCH_TRAITS.get((card.settings or _UNREAD).gsp),
    "InfoROM version": _inforom_version,
}


def _check_drift(machine: Machine, peers: Peers) -> base.Result:
    comparisons = {name: CardComparison(machine, peers, name, read) for name, read in _TRAITS.items()}

    def comparable_traits(card: wire.Device) -> dict[str, tuple[_Trait, _Trait]]:
        """Returns the card's own value and the usual one, for each trait that has both."""
        pairs: dict[str, tuple[_Trait, _Trait]] = {}
        for name, read in _TRAITS.items():
            if trait := read(card):
                for usual in comparisons[name].usual(card):
                    if usual[0] == trait[0]:
                        pairs.setdefault(name, (trait, usual))
        return pairs

    def judge(card: wire.Device) -> base.Result:
        if card.settings is None:
            return by_card.unread(machine, card)
        pairs = comparable_traits(card)
        defects = [
            _differing_trait(card, name, f"{trait[1]}; {comparisons[name].who_has(card, usual)} {usual[1]}")
            for name, (trait, usual) in pairs.items()
            if trait != usual
        ]
        return base.Result(defects=defects) if pairs else base.without_majority(peers)

    return by_card.judge_nvidia_cards(
        machine, judge, lambda card: f"same as the other cards: {', '.join(comparable_traits(card))}"
    )


def _differing_trait(card: wire.Device, name: str, evidence: str) -> base.Defect:
    message = f"the card's {name} differs from other cards of this model"
    return base.Defect(model.Fault(_CODE, "info", f"{name} differs"), card, message, evidence)


SETTINGS = base.Check(_CODE, _CODE, _REMEDY, base.with_peers(_check_settings))
INFOROM = base.Check(
    f"{_CODE}-inforom",
    _CODE,
    "Have the supplier reflash or replace the card. Until then, distrust its records of memory errors.",
    base.with_peers(_check_inforom),
)
DRIFT = base.Check(f"{_CODE}-drift", _CODE, _REMEDY, base.with_peers(_check_drift))
