"""Reads a past window from Prometheus."""

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from kubectl_gpu_top.core import errors, shell
from kubectl_gpu_top.core.attribution import model
from kubectl_gpu_top.core.facts.cluster import natural
from kubectl_gpu_top.core.history import clusters, extent, grids, holdings, past_use, pod_owners, promql
from kubectl_gpu_top.kube import api
from kubectl_gpu_top.services import prometheus

_FINAL_SLOTS = 3  # a missed scrape or two at the end doesn't make a holder leave
_LOOKBACK_SECONDS = 300  # Prometheus's own, for a value at one moment
_NAMES_PER_QUERY = 40  # keeps URLs within what proxies accept
_Key = tuple[str, ...]
_Survey = list[tuple[prometheus.Labels, dict[int, float]]]


def at_url(
    url: str, token: str | None, ca_file: str | None, timeout_seconds: float, tenant: str | None, match: dict[str, str]
) -> prometheus.Client:
    server = prometheus.Direct(url, token, ca_file, timeout_seconds)
    return prometheus.Client(server.url, server.get, timeout_seconds, tenant, match)


def behind_service(server: api.Api, address: str, tenant: str | None, match: dict[str, str]) -> prometheus.Client:
    """`address` is service/NAMESPACE/NAME:PORT, and then any path prefix."""
    _, namespace, name, *prefix = address.rstrip("/").split("/")
    base = "/".join([f"/api/v1/namespaces/{namespace}/services/{name}/proxy", *prefix])

    def get(path: str, query: Mapping[str, str], headers: Mapping[str, str]) -> tuple[int, bytes]:
        deadline = time.monotonic() + server.timeout_seconds
        try:
            return 200, server.get_proxied(
                base + path, query, headers, lambda response: prometheus.read_body(response, address, deadline)
            )
        except api.ApiError as error:
            is_forwarded = f" answered HTTP {error.status} " in error.message
            if (is_forwarded and error.status != 403) or b"no org id" in error.body:
                return error.status, error.body
            if error.status == 401:
                remedy = "Log in again. If it is Prometheus that wants a token, give its URL: the proxy passes none on."
            elif error.lacks_rights:
                remedy = f"Ask for the right to get services/proxy in namespace {namespace}."
            else:
                services = shell.command("kubectl get service -n {}", namespace)
                remedy = f"Check the name and port with {services}, or give Prometheus's URL."
            raise errors.GpuTopError(f"can't reach {address}: {error.message}", remedy) from error

    return prometheus.Client(address, get, server.timeout_seconds, tenant, match)


def read(
    client: prometheus.Client, end: float, seconds: float, label_keys: list[str], with_bill: bool
) -> past_use.History:
    """A window that starts before the data is shortened to them. A bill costs three more queries."""
    asked = grids.plan(end, seconds)
    survey = sorted(client.over(promql.devices(asked.step_seconds), asked), key=lambda series: max(series[1]))
    if not survey:
        raise _no_series(client)
    devices = {_key(labels): holdings.device(labels) for labels, _ in survey}
    device_labels = [labels for labels, _ in survey]
    clusters.refuse_several(client.name, device_labels)
    scrape_seconds = _scrape_seconds(client, survey, asked)
    slot = grids.slot_seconds(scrape_seconds)
    steps_by_node: dict[str, set[int]] = defaultdict(set)
    for labels, values in survey:
        steps_by_node[devices[_key(labels)].node].update(values)
    covered = extent.of(asked, steps_by_node, _data_start(client, survey, asked), _FINAL_SLOTS * slot)
    grid = grids.plan(end, min(seconds, asked.end - covered.data_start), scrape_seconds, len(devices))
    held = _holdings(client, grid, devices, with_bill)

    final = grids.Grid(grid.end, _FINAL_SLOTS, slot, slot)
    reporting = {_key(labels): at for labels, at in _latest(client.over(promql.devices(slot), final))}
    for labels, shares in client.over(promql.shares(slot), final):
        if holding := held.get(_holding_key(labels)):
            holding.final_share = shares.get(reporting.get(_key(labels), -1))

    namespaces = sorted({each.namespace for each in held.values()} - {""})
    metrics = (*pod_owners.METRICS, *(["kube_pod_labels"] if label_keys else []))
    owned = (client.label_sets(each, grid.start, grid.end) for each in _selectors(metrics, namespaces))
    owners = pod_owners.Owners(clusters.beside(device_labels, list(itertools.chain.from_iterable(owned))))
    parts = list(held.values())
    if relabelled := owners.relabelled(label_keys) & {(holding.namespace, holding.pod) for holding in parts}:
        owners.date_labels(_label_steps(client, grid, relabelled, device_labels))
        if with_bill:
            parts = [part for holding in parts for part in _by_labels(holding, owners, label_keys)]
    created = _creation_times(client, namespaces, grid.end, device_labels)
    nodes = _nodes(set(steps_by_node), {devices[key].node for key in reporting if key in devices})
    cards = _cards(client, grid, devices) if with_bill else []
    warnings = sorted(client.warnings)
    return past_use.History(
        client.name, client.tenant, client.match, grid, covered, parts, owners, nodes, warnings, created, cards
    )


def _no_series(client: prometheus.Client) -> errors.GpuTopError:
    whose = f" for tenant {client.tenant}" if client.tenant else ""
    remedy = "Check that it scrapes dcgm-exporter, or try a longer --since. Without Prometheus, waste probes the nodes."
    if client.match:
        whose += f" with {promql.matchers(client.match)}"
        remedy = "Check --prometheus-match. A run without it lists the clusters, if there are several."
    names = " or ".join(promql.UTIL.scales)
    return errors.GpuTopError(f"{client.name} has no DCGM series{whose}, such as {names}, in this window", remedy)


def _of_pods(
    client: prometheus.Client, queries: Iterable[promql.Query], grid: grids.Grid, device_labels: list[prometheus.Labels]
) -> _Survey:
    """kube-state-metrics' series, from the cluster that the devices are in."""
    series = [pair for query in queries for pair in client.over(query, grid)]
    kept = {frozenset(labels.items()) for labels in clusters.beside(device_labels, [labels for labels, _ in series])}
    return [(labels, values) for labels, values in series if frozenset(labels.items()) in kept]


def _creation_times(
    client: prometheus.Client, namespaces: list[str], end: int, device_labels: list[prometheus.Labels]
) -> dict[tuple[str, str], float]:
    queries = (promql.latest(selector, _LOOKBACK_SECONDS) for selector in _selectors(["kube_pod_created"], namespaces))
    series = _of_pods(client, queries, grids.Grid(end, 1, 1, 1), device_labels)
    return {pod_owners.pod_of(labels): values[0] for labels, values in sorted(series, key=lambda pair: pair[1][0])}


def _label_steps(
    client: prometheus.Client, grid: grids.Grid, pods: set[tuple[str, str]], device_labels: list[prometheus.Labels]
) -> _Survey:
    selectors = _selectors(["kube_pod_labels"], sorted({name for _, name in pods}), "pod")
    queries = (promql.latest(selector, grid.step_seconds) for selector in selectors)
    return [pair for pair in _of_pods(client, queries, grid, device_labels) if pod_owners.pod_of(pair[0]) in pods]


def _by_labels(holding: holdings.Holding, owners: pod_owners.Owners, keys: list[str]) -> list[holdings.Holding]:
    """A part for each value that the pod had, so that each team is billed for its own time."""
    steps_by_values = defaultdict(set)
    for step in holding.slots:
        steps_by_values[tuple(map(owners.labels(holding.namespace, holding.pod, step).get, keys))].add(step)
    return [holding.during(steps) for steps in steps_by_values.values()] if len(steps_by_values) > 1 else [holding]


def _holdings(
    client: prometheus.Client, grid: grids.Grid, devices: Mapping[_Key, holdings.Device], with_peak_memory: bool
) -> dict[_Key, holdings.Holding]:
    held: dict[_Key, holdings.Holding] = {}
    for field, query in promql.readings(grid, with_peak_memory).items():
        for labels, values in client.over(query, grid):
            if field == "slots" and _key(labels) in devices:
                holder = labels.get("holder_ns", ""), _required(labels, "holder")
                held[_holding_key(labels)] = holdings.Holding(devices[_key(labels)], *holder)
            if holding := held.get(_holding_key(labels)):
                setattr(holding, field, values)
    for field, metric in (("device_utilization", promql.UTIL), ("device_used_mebibytes", promql.MEMORY_USED)):
        split = {_key(labels): steps for labels, steps in client.over(promql.split_by_pod(grid, metric), grid)}
        if not split:
            continue
        for labels, values in client.over(promql.of_the_device(grid, metric), grid):
            if (holding := held.get(_holding_key(labels))) and (steps := split.get(_key(labels))):
                # A split is seen at the end of a slot, so not in the one in which the last pod leaves.
                setattr(holding, field, {at: value for at, value in values.items() if at in steps or at - 1 in steps})
    holdings.settle(held.values())
    return held


def _cards(client: prometheus.Client, grid: grids.Grid, devices: Mapping[_Key, holdings.Device]) -> list[holdings.Card]:
    cards: dict[str, holdings.Card] = {}
    for each in devices.values():
        cards.setdefault(each.uuid, holdings.Card(each.uuid, each.model)).nodes.add(each.node)
    for labels, slots in client.over(promql.cards(grid), grid):
        if card := cards.get(_required(labels, "UUID")):
            card.slots = slots
    for labels, loads in client.over(promql.unheld_load(grid), grid):
        if (device := devices.get(_key(labels))) and device.card_fraction:
            card = cards[device.uuid]
            card.unheld_load = (card.unheld_load or 0) + device.card_fraction * sum(loads.values()) / 100
    return list(cards.values())


def _data_start(client: prometheus.Client, survey: _Survey, grid: grids.Grid) -> int:
    """To a slot, unless it is within the first step."""
    if not (first := min(min(values) for _, values in survey)):
        return grid.start
    slot = grid.slot_seconds
    fine = grids.Grid(grid.time(first), grid.step_seconds // slot, slot, slot)
    return fine.time(min((min(values) for _, values in client.over(promql.devices(slot), fine)), default=0) - 1)


def _required(labels: prometheus.Labels, name: str) -> str:
    """A label that the query asked for. Skipping a series without it would pass for a complete answer."""
    if not labels.get(name):
        raise errors.GpuTopError(f"a series in Prometheus's reply lacks the label {name}", prometheus.NOT_PROMETHEUS)
    return labels[name]


def _key(labels: prometheus.Labels) -> _Key:
    return _required(labels, "UUID"), labels.get("GPU_I_ID", ""), labels.get("GPU_I_PROFILE", "")


def _holding_key(labels: prometheus.Labels) -> _Key:
    return *_key(labels), labels.get("holder_ns", ""), _required(labels, "holder")


def _latest(survey: _Survey) -> list[tuple[prometheus.Labels, int]]:
    return sorted(((labels, max(values)) for labels, values in survey), key=lambda series: series[1])


def _scrape_seconds(client: prometheus.Client, survey: _Survey, grid: grids.Grid) -> float:
    """Of the slowest job, from one device's latest samples. A shorter slot would see gaps between scrapes."""
    intervals = [0.0]
    for job, (labels, step) in {labels.get("job", ""): (labels, step) for labels, step in _latest(survey)}.items():
        one = f"job={promql.quoted(job)},UUID={promql.quoted(labels['UUID'])}"
        for name in promql.NAMES:
            series = client.sample_times(f"{name}{{{one}}}", grid.time(step), max(2 * grid.step_seconds, 1800))
            if gaps := [later - earlier for times in series for earlier, later in itertools.pairwise(times)]:
                intervals.append(statistics.median_low(gaps))
                break
    return max(intervals)


def _selectors(metrics: Iterable[str], names: list[str], label: str = "namespace") -> Iterator[str]:
    for first in range(0, len(names), _NAMES_PER_QUERY):
        some = promql.one_of(names[first : first + _NAMES_PER_QUERY])
        for metric in metrics:
            yield f'{metric}{{{label}=~{some},exported_{label}=""}}'
            yield f"{metric}{{exported_{label}=~{some}}}"


def _nodes(seen: set[str], reporting: set[str]) -> list[model.NodeStatus]:
    reason, remedy = "no readings at the end of the window", "If the node still exists, check its dcgm-exporter."
    return [
        model.NodeStatus(name=name, status="ok")
        if name in reporting
        else model.NodeStatus(name=name, status="skipped", reason=reason, remedy=remedy)
        for name in sorted(seen, key=natural)
    ]
