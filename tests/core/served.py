"""A cluster with one inference server, and what the commands that judge idleness say of it."""

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.answers import audit, describe, pod_use, prices, showback, waste, wasted_pods
from kubectl_gpu_top.core.answers.alerts import notices
from kubectl_gpu_top.core.answers.selection import Selection
from kubectl_gpu_top.core.answers.servers import rows as server_rows
from kubectl_gpu_top.core.attribution import join
from kubectl_gpu_top.core.facts import cluster, servers
from kubectl_gpu_top.render import waste as waste_rows
from tests.alerts import due
from tests.core import build
from tests.core.build import GPU, A

NAME, KEY = "ml/chat", ("ml", "chat")
DAY = 86400


def scrapes(requests):
    """`requests` says when it had some: `never`, `earlier` or `now`. A server may also be `stuck` or `unread`."""
    if requests == "unread":
        return servers.Scrapes(problem=errors.Problem("you may not read it"))
    counts = {"never": (0, 0), "earlier": (7, 7), "now": (7, 9), "stuck": (7, 7)}[requests]
    return servers.Scrapes(
        [
            servers.Reading(
                build.NOW.timestamp() + offset,
                running=int(requests in ("now", "stuck")),
                waiting=0,
                generated_tokens=100 * count,
                steps=100 * count,
                finished_requests=count,
            )
            for offset, count in zip((-60, 0), counts, strict=True)
        ]
    )


def server(name=NAME, age=9 * DAY, is_worker=False, **fields):
    pod = build.pod(name, {GPU: "1"}, created=-age, **fields)
    pod.server = servers.Endpoint("vllm", "main", None if is_worker else 8000, is_worker=is_worker)
    return pod


def in_use(device, owner=NAME, busy=100, **fields):
    return build.reading(device, build.process(owner, 70000, busy, **fields), busy=busy)


def cluster_of(requests, pods, readings, holdings):
    """The first pod is the one that was asked."""
    cards = [build.card(reading.device_id, index) for index, reading in enumerate(readings)]
    probe = build.steady(build.report(cards, readings, holdings))
    return build.facts(probe, pods, servers={pods[0].metadata.uid: scrapes(requests)})


def facts(requests, busy, **fields):
    return cluster_of(requests, [server(**fields)], [in_use(A, busy=busy)], [build.holding(NAME, A)])


class Answers:
    def __init__(self, snapshot):
        whole, everything, rules, table = cluster.Cluster(snapshot), Selection(), waste.Rules(), prices.Table()
        view = join.view(whole)
        self.server, *_ = server_rows.find(whole, view, everything, table)
        self.rows = waste.find(whole, view, everything, rules, table)
        self.footer = waste_rows.build(self.rows, None, None, "USD").footer + waste_rows.unread_servers(snapshot)
        holders = [(grant.namespace, grant.pod) for gpu in view.gpus for grant in gpu.grants]
        may_name = wasted_pods.only_waste(self.rows, holders)
        self.named = list(filter(may_name, self.rows))
        self.named_groups = list(filter(may_name, waste.grouped(whole, self.rows, "workload")))
        self.waste_alerts = due.subjects(notices.Maker(whole).of_waste(self.rows))
        self.bill = showback.bill(whole, view, everything, "namespace", rules, table)
        audited = audit.run(whole, everything)
        self.idle_grants = [finding for finding in audited.findings if finding.code == "idle-grant"]
        news = due.findings(snapshot, "info")
        self.audit_alerts = [finding for finding in news if finding.code == "idle-grant"]
        self.use = pod_use.judge_pods(whole, view, rules, table)[KEY]
        self.page = describe.pods_page(whole, everything, rules)
