"""Settings that make a card slower or less safe than it was built to be. What all its peers have is taken as meant."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from gpu_probe import wire
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.attribution.inspections import base, by_card

_CODE = "gpu-config"
_UNSET = wire.Settings()
_TOLERANCE = 0.98
_ECC_REMEDY = "Turn ECC on (nvidia-smi -e 1), then drain the node and reboot."
_CLOCK_REMEDY = "Unless it is meant, restore the default (nvidia-smi -rac, -rgc and -rmc)."
_CORRUPT = model.Fault(_CODE, "warning", "InfoROM corrupt")


@dataclass(frozen=True)
class _Limit:
    name: str
    unit: str
    of_card: Callable[[wire.Device], float | None]
    default: Callable[[wire.Settings], float | None]
    remedy: str


def _clock(name: str, position: int) -> _Limit:
    def pick(clocks: list[int] | None) -> int | None:
        return clocks[position] if clocks and position < len(clocks) else None

    return _Limit(
        name,
        "MHz",
        lambda card: pick((card.settings or _UNSET).application_clocks_mhz),
        lambda settings: pick(settings.default_clocks_mhz),
        _CLOCK_REMEDY,
    )


_LIMITS = (
    _Limit(
        "power limit",
        "W",
        lambda card: card.power_limit_watts,
        lambda settings: settings.power_default_watts,
        "Unless it is meant, restore the default (nvidia-smi -pl). If that is set already, look for a cap in the BMC.",
    ),
    _clock("application clock", 0),
    _clock("memory clock", 1),
)


def _ecc(card: wire.Device) -> bool | None:
    return (card.settings or _UNSET).ecc


def _run(machine: base.Machine, peers: base.Peers) -> base.Outcome:
    def judge(card: wire.Device) -> base.Outcome:
        if (settings := card.settings) is None:
            return by_card.unread(machine, card)
        defects, doubts = list(_of_ecc(card, settings, machine, peers)), [by_card.IN_PART] * settings.incomplete
        for limit in _LIMITS:
            own, default = limit.of_card(card), limit.default(settings)
            if own is None or default is None or own >= _TOLERANCE * default:
                continue
            compared = by_card.Comparison(machine, peers, limit.of_card)
            defects.append(_lowered(card, limit, own, default, compared))
            if compared.of_peers(card) is None and not defects[-1].fault.is_serious:
                doubts.append(f"its {limit.name} is below the default; to tell if that is meant, {base.FEW_PEERS}")
        defects += _held(card, settings)
        ecc = {True: "ECC on", False: "ECC off", None: "no ECC"}[settings.ecc]
        watts = f", {card.power_limit_watts:g} W" if card.power_limit_watts else ""
        return base.unchecked(doubts[0], defects) if doubts else base.Outcome(ecc + watts, defects)

    return by_card.together(map(judge, by_card.cards(machine)))


def _of_ecc(
    card: wire.Device, settings: wire.Settings, machine: base.Machine, peers: base.Peers
) -> Iterator[base.Defect]:
    if settings.ecc is not None and settings.ecc_pending not in (None, settings.ecc):
        fault = model.Fault(_CODE, "warning", "ECC change pending")
        evidence = f"ECC is {_on(settings.ecc)}, and will be {_on(not settings.ecc)}"
        remedy = "Drain the node and reboot, or take the change back (nvidia-smi -e)."
        yield base.Defect(fault, card, "a change of ECC mode waits for a reboot", evidence, remedy)
    elif settings.ecc is False:
        compared = by_card.Comparison(machine, peers, _ecc)
        others_have_it, is_default = any(compared.usual(card)), settings.ecc_default
        if others_have_it or is_default:
            is_meant = is_default is False or (compared.of_peers(card) is False and not others_have_it)
            fault = model.Fault(_CODE, "info" if is_meant else "warning", "ECC off")
            said = ["off", *([] if is_default is None else [f"the default is {_on(is_default)}"])]
            if who := compared.who_has(card, others_have_it):
                said.append(f"{who} it {_on(others_have_it)}")
            yield base.Defect(fault, card, "ECC is off, so memory errors go unnoticed", "; ".join(said), _ECC_REMEDY)


def _lowered(
    card: wire.Device, limit: _Limit, own: float, default: float, compared: by_card.Comparison[float]
) -> base.Defect:
    usual = max(compared.usual(card), default=own)
    fault = model.Fault(_CODE, "warning" if own < _TOLERANCE * usual else "info", f"low {limit.name}")
    evidence = f"{own:g} {limit.unit}; the default is {default:g} {limit.unit}"
    if who := compared.who_has(card, usual):
        evidence += f", and {who} {usual:g} {limit.unit}"
    return base.Defect(fault, card, f"the {limit.name} is below its default", evidence, limit.remedy)


def _held(card: wire.Device, settings: wire.Settings) -> Iterator[base.Defect]:
    """Newer drivers tell no application clocks. They say only that some setting holds the clock, not whose it is."""
    is_held = "applications_clocks" in ((card.health and card.health.throttle_reasons) or ())
    now, most = settings.clocks_mhz, settings.max_clocks_mhz
    if is_held and not settings.application_clocks_mhz and now and most and now[0] < _TOLERANCE * most[0]:
        fault, evidence = model.Fault(_CODE, "info", "clock held"), f"{now[0]} of {most[0]} MHz"
        yield base.Defect(fault, card, "a clock setting holds the card below its maximum", evidence, _CLOCK_REMEDY)


def _on(value: bool) -> str:
    return "on" if value else "off"


def _inforom(machine: base.Machine, peers: base.Peers) -> base.Outcome:
    def judge(card: wire.Device) -> base.Outcome:
        if card.inforom is None:
            return by_card.unread(machine, card)
        if card.inforom.state != "corrupt":
            return base.Outcome("its checksum is right" if card.inforom.state == "valid" else "no InfoROM to check")
        evidence = f"its checksum is wrong (NVML error 14); serial {card.serial or 'unknown'}"
        remedy = "Have the supplier reflash or replace the card. Until then, distrust its records of memory errors."
        return base.Outcome(evidence, [base.Defect(_CORRUPT, card, "the card's InfoROM is corrupt", evidence, remedy)])

    return by_card.together(map(judge, by_card.cards(machine)))


# Each gives the kind of card within which it is compared, and the value.
_Trait = Callable[[wire.Device], tuple[Hashable, str] | None]


def _switch(name: str) -> _Trait:
    return lambda card: None if (value := getattr(card.settings, name, None)) is None else (None, _on(value))


def _firmware(card: wire.Device) -> tuple[Hashable, str] | None:
    part, version = (card.settings or _UNSET).part_number, card.inforom and card.inforom.version
    return (part, version) if part and version else None


_TRAITS: dict[str, _Trait] = {
    "persistence mode": _switch("persistence"),
    "GSP firmware": _switch("gsp"),
    "InfoROM version": _firmware,
}


def _drift(machine: base.Machine, peers: base.Peers) -> base.Outcome:
    comparisons = {name: by_card.Comparison(machine, peers, trait) for name, trait in _TRAITS.items()}

    def judge(card: wire.Device) -> base.Outcome:
        if card.settings is None:
            return by_card.unread(machine, card)
        defects, alike = [], []
        for name, compared in comparisons.items():
            own = _TRAITS[name](card)
            if own and (usual := next((each for each in compared.usual(card) if each[0] == own[0]), None)):
                alike.append(name)
                if usual != own:
                    fault = model.Fault(_CODE, "info", f"{name} differs")
                    evidence = f"{own[1]}; {compared.who_has(card, usual)} {usual[1]}"
                    defects.append(base.Defect(fault, card, f"the card's {name} differs from its like", evidence))
        return base.Outcome(f"as usual: {', '.join(alike)}", defects) if alike else base.without_majority(peers)

    return by_card.together(map(judge, by_card.cards(machine)))


INSPECTIONS = [
    base.Inspection(_CODE, _CODE, _run),
    base.Inspection(f"{_CODE}-inforom", _CODE, _inforom),
    base.Inspection(f"{_CODE}-drift", _CODE, _drift),
]
