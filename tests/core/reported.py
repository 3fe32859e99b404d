"""What `report` says of a snapshot."""

from kubectl_gpu_top.core.answers import prices, waste
from kubectl_gpu_top.core.answers.report import gather
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.facts.cluster import Cluster

ONE_AN_HOUR = prices.Table((prices.Price("", 1.0, "a test"),))  # So a cost is a count of cards.


def report(facts, table=ONE_AN_HOUR, **chosen):
    selection = Selection(**chosen)
    return gather.build(Cluster(selection.narrow_snapshot(facts), facts), selection, waste.Rules(), table)


def listed(facts, **chosen):
    return [(item.category, item.name, item.hourly_cost) for item in report(facts, **chosen).items]


def unseen(facts, **chosen):
    return {problem.code: problem.reason for problem in report(facts, **chosen).unseen}
