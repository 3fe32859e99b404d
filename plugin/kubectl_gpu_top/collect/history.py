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

_FINAL_SLOTS = 3  # A missed scrape or two at the end doesn't make a holder leave.
_LOOKBACK_SECONDS = 300  # Prometheus itself looks this far back for a value at one moment.
_NAMES_PER_QUERY = 40  # This keeps URLs within what proxies accept.
_Key = tuple[str, ...]
_SeriesList = list[tuple[prometheus.Labels, dict[int, float]]]  # Each series has its labels and its values by step.


def at_url(
    url: str, token: str | None, ca_file: str | None, timeout_seconds: float, tenant: str | None, match: dict[str, str]
) -> prometheus.Client:
    """Returns a client for the Prometheus at a URL."""
    server = prometheus.Direct(url, token, ca_file, timeout_seconds)
    return prometheus.Client(server.url, server.get, timeout_seconds, tenant, match)


def behind_service(server: api.Api, address: str, tenant: str | None, match: dict[str, str]) -> prometheus.Client:
    """Returns a client that goes through the API server's proxy to service/NAMESPACE/NAME:PORT[/PREFIX]."""
    _, namespace, name, *prefix = address.rstrip("/").split("/")
    base = "/".join([f"/api/v1/namespaces/{namespace}/services/{name}/proxy", *prefix])

    def get(path: str, query: Mapping[str, str], headers: Mapping[str, str]) -> tuple[int, bytes]:
        deadline = time.monotonic() + server.timeout_seconds
        try:
            return 200, server.get_proxied(
                base + path, query, headers, lambda response: prometheus.read_body(response, address, deadline)
            )
        except api.ApiError as error:
            if (error.is_foreign and error.status != 403) or b"no org id" in error.body:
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
    """Reads the window, shortened to the data if it starts before them. A bill costs three more queries."""
    asked = grids.plan(end, seconds)
    survey = sorted(client.over(promql.devices(asked.step_seconds), asked), key=lambda series: max(series[1]))
    if not survey:
        raise _no_series(client)
    devices = {_device_key(labels): holdings.device(labels) for labels, _ in survey}
    device_labels = [labels for labels, _ in survey]
    clusters.refuse_several(client.name, device_labels)

    scrape_seconds = _scrape_seconds(client, survey, asked)
    slot = grids.slot_seconds(scrape_seconds)
    steps_by_node: dict[str, set[int]] = defaultdict(set)
    for labels, values in survey:
        steps_by_node[devices[_device_key(labels)].node].update(values)
    covered = extent.find(asked, steps_by_node, _data_start(client, survey, asked), _FINAL_SLOTS * slot)
    grid = grids.plan(end, min(seconds, asked.end - covered.data_start), scrape_seconds, len(devices))

    by_key = _read_holdings(client, grid, devices, with_bill)
    reporting = _read_final_shares(client, grids.Grid(grid.end, _FINAL_SLOTS, slot, slot), by_key)
    all_holdings = list(by_key.values())
    pods = {(held.namespace, held.pod) for held in all_holdings}
    owners = _read_owners(client, grid, pods, label_keys, device_labels)
    if with_bill and owners.relabelled(label_keys) & pods:
        all_holdings = [part for held in all_holdings for part in _split_by_labels(held, owners, label_keys)]
    return past_use.History(
        source=client.name,
        tenant=client.tenant,
        match=client.match,
        grid=grid,
        extent=covered,
        holdings=all_holdings,
        owners=owners,
        created=_creation_times(client, _namespaces(pods), grid.end, device_labels),
        nodes=_node_statuses(set(steps_by_node), {devices[key].node for key in reporting if key in devices}),
        cards=_read_cards(client, grid, devices) if with_bill else [],
        warnings=sorted(client.warnings),  # These come last, since any query can add one.
    )


def _read_final_shares(
    client: prometheus.Client, final_slots: grids.Grid, by_key: Mapping[_Key, holdings.Holding]
) -> set[_Key]:
    """Notes who held each device when it last reported, and returns the devices that still report."""
    slot = final_slots.slot_seconds
    survey = client.over(promql.devices(slot), final_slots)
    last_steps = {_device_key(labels): step for labels, step in _last_steps(survey)}
    for labels, shares in client.over(promql.shares(slot), final_slots):
        if holding := by_key.get(_holding_key(labels)):
            holding.final_share = shares.get(last_steps.get(_device_key(labels), -1))
    return set(last_steps)


def _read_owners(
    client: prometheus.Client,
    grid: grids.Grid,
    pods: set[tuple[str, str]],
    label_keys: list[str],
    device_labels: list[prometheus.Labels],
) -> pod_owners.Owners:
    """Reads the pods' workloads from kube-state-metrics, and their labels if any are asked for."""
    metrics = (*pod_owners.METRICS, *(["kube_pod_labels"] if label_keys else []))
    selectors = _selectors(metrics, _namespaces(pods))
    series = [labels for selector in selectors for labels in client.label_sets(selector, grid.start, grid.end)]
    owners = pod_owners.Owners(clusters.in_same_cluster(device_labels, series))
    if relabelled := owners.relabelled(label_keys) & pods:
        owners.date_labels(_label_steps(client, grid, relabelled, device_labels))
    return owners


def _namespaces(pods: set[tuple[str, str]]) -> list[str]:
    return sorted({namespace for namespace, _ in pods if namespace})


def _no_series(client: prometheus.Client) -> errors.GpuTopError:
    whose = f" for tenant {client.tenant}" if client.tenant else ""
    remedy = "Check that it scrapes dcgm-exporter, or try a longer --since. Without Prometheus, waste probes the nodes."
    if client.match:
        whose += f" with {promql.matchers(client.match)}"
        remedy = "Check --prometheus-match. A run without it lists the clusters, if there are several."
    names = " or ".join(promql.UTIL.scales)
    return errors.GpuTopError(f"{client.name} has no DCGM series{whose}, such as {names}, in this window", remedy)


def _read_pod_series(
    client: prometheus.Client, queries: Iterable[promql.Query], grid: grids.Grid, device_labels: list[prometheus.Labels]
) -> _SeriesList:
    """Returns those series of kube-state-metrics that are from the devices' cluster."""
    series = [pair for query in queries for pair in client.over(query, grid)]
    in_cluster = clusters.in_same_cluster(device_labels, [labels for labels, _ in series])
    kept = {frozenset(labels.items()) for labels in in_cluster}
    return [(labels, values) for labels, values in series if frozenset(labels.items()) in kept]


def _creation_times(
    client: prometheus.Client, namespaces: list[str], end: int, device_labels: list[prometheus.Labels]
) -> dict[tuple[str, str], float]:
    """Returns when each pod that exists at the end was created, by namespace and name."""
    queries = (promql.latest(selector, _LOOKBACK_SECONDS) for selector in _selectors(["kube_pod_created"], namespaces))
    series = _read_pod_series(client, queries, grids.Grid(end, 1, 1, 1), device_labels)
    return {pod_owners.pod_key(labels): values[0] for labels, values in sorted(series, key=lambda pair: pair[1][0])}


def _label_steps(
    client: prometheus.Client, grid: grids.Grid, pods: set[tuple[str, str]], device_labels: list[prometheus.Labels]
) -> _SeriesList:
    """Returns the pods' series of `kube_pod_labels`, with the steps in which each was there."""
    selectors = _selectors(["kube_pod_labels"], sorted({name for _, name in pods}), "pod")
    queries = (promql.latest(selector, grid.step_seconds) for selector in selectors)
    series = _read_pod_series(client, queries, grid, device_labels)
    return [(labels, steps) for labels, steps in series if pod_owners.pod_key(labels) in pods]


def _split_by_labels(holding: holdings.Holding, owners: pod_owners.Owners, keys: list[str]) -> list[holdings.Holding]:
    """Splits a holding by the values that its pod's labels had, so that each team is billed for its own time."""
    steps_by_values = defaultdict(set)
    for step in holding.slots:
        steps_by_values[tuple(map(owners.labels(holding.namespace, holding.pod, step).get, keys))].add(step)
    return [holding.during(steps) for steps in steps_by_values.values()] if len(steps_by_values) > 1 else [holding]


def _read_holdings(
    client: prometheus.Client, grid: grids.Grid, devices: Mapping[_Key, holdings.Device], with_peak_memory: bool
) -> dict[_Key, holdings.Holding]:
    held: dict[_Key, holdings.Holding] = {}
    for field, query in promql.readings(grid, with_peak_memory).items():
        for labels, values in client.over(query, grid):
            if field == "slots" and _device_key(labels) in devices:
                holder = labels.get("holder_ns", ""), _required_label(labels, "holder")
                held[_holding_key(labels)] = holdings.Holding(devices[_device_key(labels)], *holder)
            if holding := held.get(_holding_key(labels)):
                setattr(holding, field, values)
    _read_device_wide_values(client, grid, held)
    holdings.compare_sharers(held.values())
    return held


def _read_device_wide_values(
    client: prometheus.Client, grid: grids.Grid, held: Mapping[_Key, holdings.Holding]
) -> None:
    """Adds the whole device's load and memory for the steps in which the exporter split them by pod."""
    for field, metric in (("device_utilization", promql.UTIL), ("device_used_mebibytes", promql.MEMORY_USED)):
        split = {_device_key(labels): steps for labels, steps in client.over(promql.split_by_pod(grid, metric), grid)}
        if not split:
            continue
        for labels, values in client.over(promql.device_wide(grid, metric), grid):
            if (holding := held.get(_holding_key(labels))) and (steps := split.get(_device_key(labels))):
                # A split is seen at the end of a slot, so not in the one in which the last pod leaves.
                setattr(holding, field, {at: value for at, value in values.items() if at in steps or at - 1 in steps})


def _read_cards(
    client: prometheus.Client, grid: grids.Grid, devices: Mapping[_Key, holdings.Device]
) -> list[holdings.CardHistory]:
    """Reads when each physical card reported, and what work it did without a holder."""
    cards: dict[str, holdings.CardHistory] = {}
    for part in devices.values():
        cards.setdefault(part.uuid, holdings.CardHistory(part.uuid, part.model)).nodes.add(part.node)
    for labels, slots in client.over(promql.cards(grid), grid):
        if card := cards.get(_required_label(labels, "UUID")):
            card.slots = slots
    for labels, loads in client.over(promql.unheld_load(grid), grid):
        if (device := devices.get(_device_key(labels))) and device.card_fraction:
            card = cards[device.uuid]
            card.unheld_load = (card.unheld_load or 0) + device.card_fraction * sum(loads.values()) / 100
    return list(cards.values())


def _data_start(client: prometheus.Client, survey: _SeriesList, grid: grids.Grid) -> int:
    """Returns when the data begin, exact to a slot. Data that begin in the first step begin with the window."""
    if not (first := min(min(values) for _, values in survey)):
        return grid.start
    slot = grid.slot_seconds
    fine = grids.Grid(grid.time(first), grid.step_seconds // slot, slot, slot)
    return fine.time(min((min(values) for _, values in client.over(promql.devices(slot), fine)), default=0) - 1)


def _required_label(labels: prometheus.Labels, name: str) -> str:
    """Returns a label that the query asked for. Skipping a series without it would pass for a complete answer."""
    if not labels.get(name):
        raise errors.GpuTopError(f"a series in Prometheus's reply lacks the label {name}", prometheus.NOT_PROMETHEUS)
    return labels[name]


def _device_key(labels: prometheus.Labels) -> _Key:
    return _required_label(labels, "UUID"), labels.get("GPU_I_ID", ""), labels.get("GPU_I_PROFILE", "")


def _holding_key(labels: prometheus.Labels) -> _Key:
    return *_device_key(labels), labels.get("holder_ns", ""), _required_label(labels, "holder")


def _last_steps(survey: _SeriesList) -> list[tuple[prometheus.Labels, int]]:
    """Returns each series' labels and last step, with the series that ended first in front."""
    return sorted(((labels, max(values)) for labels, values in survey), key=lambda series: series[1])


def _scrape_seconds(client: prometheus.Client, survey: _SeriesList, grid: grids.Grid) -> float:
    """Measures the scrape interval of the slowest job. A shorter slot would see gaps between scrapes."""
    intervals = [0.0]
    for job, (labels, step) in {labels.get("job", ""): (labels, step) for labels, step in _last_steps(survey)}.items():
        one_device = f"job={promql.quoted(job)},UUID={promql.quoted(labels['UUID'])}"
        for name in promql.NAMES:
            series = client.sample_times(f"{name}{{{one_device}}}", grid.time(step), max(2 * grid.step_seconds, 1800))
            if gaps := [later - earlier for times in series for earlier, later in itertools.pairwise(times)]:
                intervals.append(statistics.median_low(gaps))
                break
    return max(intervals)


def _selectors(metrics: Iterable[str], names: list[str], label: str = "namespace") -> Iterator[str]:
    """Yields selectors for the series whose label has one of the names, also where a scrape renamed the label."""
    for first in range(0, len(names), _NAMES_PER_QUERY):
        pattern = promql.one_of(names[first : first + _NAMES_PER_QUERY])
        for metric in metrics:
            yield f'{metric}{{{label}=~{pattern},exported_{label}=""}}'
            yield f"{metric}{{exported_{label}=~{pattern}}}"


def _node_statuses(seen: set[str], reporting: set[str]) -> list[model.NodeStatus]:
    reason, remedy = "no readings at the end of the window", "If the node still exists, check its dcgm-exporter."
    return [
        model.NodeStatus(name=name, status="ok")
        if name in reporting
        else model.NodeStatus(name=name, status="skipped", reason=reason, remedy=remedy)
        for name in sorted(seen, key=natural)
    ]
