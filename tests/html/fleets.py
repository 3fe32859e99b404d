"""Clusters that give the report something to show."""

import dataclasses
import random

from gpu_probe import wire
from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import checklist, findings
from kubectl_gpu_top.core.facts import snapshot
from tests.core import build, racks

H100 = "NVIDIA H100 80GB HBM3"
FAILED = snapshot.Probe(problem=errors.Problem("the image can't be pulled", "Check --image."))


def mixed(model=H100, team="vision", intruder="miner", **fields):
    """node-1: busy, wasted, unmeasured, free with an intruder, lost, and wasted at an unknown price. node-2 failed."""
    ids = [f"GPU-{index}" for index in range(6)]
    cards = [build.card(each, index, model) for index, each in enumerate(ids[:4])]
    cards += [build.card(ids[4], 4, error="GPU is lost", lost=True), build.card(ids[5], 5, "Prototype 9")]
    readings = [
        build.reading(ids[0], build.process("ml/busy", busy=100), busy=100),
        wire.Reading(ids[2]),
        build.reading(ids[3], build.process(None, name=intruder, pid=7, busy=9), busy=9),
    ]
    held = {"ml/busy": ids[0], "ml/idle": ids[1], "dark/opaque": ids[2], "lab/new": ids[5]}
    report = build.report(cards, readings, [build.holding(*each) for each in held.items()], offered=ids)
    pods = [build.pod(key, {build.GPU: "1"}, labels={"team": team}) for key in held]
    nodes = [build.node(offers={build.GPU: "6"}), build.node("node-2")]
    return build.facts({"node-1": build.steady(report), "node-2": FAILED}, pods, nodes, **fields)


def large(size):
    """Eight cards a node, seven of them held. Every hundredth node failed."""
    nodes, pods, probes = [], [], {}
    for number in range(size):
        name, key = f"node-{number}", f"team-{number % 7}/train-{number}"
        ids = [f"GPU-{number}-{index}" for index in range(8)]
        nodes.append(build.node(name, {build.GPU: "8"}))
        pods.append(build.pod(key, {build.GPU: "7"}, node=name))
        busy = number * 37 % 101
        readings = [build.reading(each, build.process(key, busy=busy), busy=busy) for each in ids[:7]]
        cards = [build.card(each, index) for index, each in enumerate(ids)]
        report = build.report(cards, readings, [build.holding(key, *ids[:7])], offered=ids)
        probes[name] = FAILED if number % 100 == 99 else report
    return build.facts(probes, pods, nodes)


def troubled(size):
    """One node lacks a card. A quarter have an old driver, a third an idle holder, and some bad memory or heat."""
    facts = racks.rack(nodes=size)
    racks.remove_cards(facts, 6, 1)
    for number in range(size):
        report = racks.report(facts, number)
        for card in report.devices:
            card.driver_version = "535.1" if number % 4 == 1 else card.driver_version
            card.health = wire.Health(ecc_uncorrected=0, remap_pending=False, throttle_reasons=[])
        report.devices[0].health.ecc_uncorrected = 2 * (number % 20 == 2)
        report.devices[3].health.remap_pending = number % 13 == 2
        report.devices[5].health.throttle_reasons = ["sw_thermal"] * (number % 11 == 4)
        if number % 3 == 0:
            report.sample.readings[0] = build.reading(report.devices[0].id)
    return facts


def chaotic(size, name="node-{}"):
    """An audit with 34 checks, in which a third of the nodes fail some, at length and each in a way of its own."""
    chance, checks, found = random.Random(1), [], []
    for node in map(name.format, range(size)):
        is_faulty = chance.random() < 1 / 3
        for number in range(34):
            check = checklist.Check(
                node=node, check=f"a-rather-long-check-{number}", result="passed", reason="", code=""
            )
            if is_faulty and chance.random() < 0.06:
                check.result, check.severity = "failed", chance.choice(["critical", "warning"])
                words = f"fault {number} " + "with many words " * 30
                found.append(
                    findings.Finding(
                        code="ecc",
                        severity=check.severity,
                        node=node,
                        **dict.fromkeys(("message", "evidence", "remedy", "title"), words),
                    )
                )
            checks.append(check)
    result = racks.audited(racks.rack())
    result = dataclasses.replace(result, findings=sorted(found, key=findings.urgency), unchecked=["a doubt " * 90] * 20)
    result.checks = checks
    return result
