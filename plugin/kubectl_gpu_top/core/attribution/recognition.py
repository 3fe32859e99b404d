"""Recognises a pod as an inference server, and chooses the one port on which it may be contacted.

A stray request can hang a training job or wake a sleeping model, so whatever is in doubt gets no port.
"""

import dataclasses
import itertools
import re

from kubectl_gpu_top.core.attribution import launches
from kubectl_gpu_top.core.attribution.launches import Launch
from kubectl_gpu_top.core.facts import command_lines, engines, gangs, objects, resources, serving
from kubectl_gpu_top.core.facts.command_lines import UNKNOWN, Command
from kubectl_gpu_top.core.facts.servers import Endpoint

_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_INDEX_LABELS = (_GROUP_INDEX, "apps.kubernetes.io/pod-index", "batch.kubernetes.io/job-completion-index")
_METRICS_ANNOTATIONS = ("prometheus.kserve.io/", "prometheus.io/")
_PLAIN_PATH = re.compile(r"(/[A-Za-z0-9_-]{1,40}){0,4}/metrics/?")
_RENDEZVOUS_PORTS = frozenset({29500, 29400, 23456, 6379})
_RENDEZVOUS_SETTINGS = (
    *("MASTER_PORT", "PET_MASTER_PORT", "PET_RDZV_ENDPOINT", "VLLM_NIXL_SIDE_CHANNEL_PORT"),
    *("--master-port", "--dist-init-addr", "--nccl-init-addr", "--nccl-port", "--rdzv-endpoint"),
    *("--data-parallel-rpc-port", "--disaggregation-bootstrap-port"),
)
_PROXY_PORTS = frozenset({8012, 8013, 8112, 9088, 15020})  # Knative's queue-proxy, and Istio's merged metrics
_TLS_SETTINGS = ("--ssl-certfile", "--ssl-cert-file", "LLAMA_ARG_SSL_CERT_FILE", "NIM_SSL_CERT_PATH")
_OFF = ("false", "0", "-1", "off", "no", "disabled")
_MOST_CONTAINERS = 20


def find(pod: objects.Pod) -> Endpoint | None:
    """Returns the server that a pod runs, if any. The pod must not have been trimmed."""
    containers = pod.spec.containers[:_MOST_CONTAINERS]
    annotation = pod.metadata.annotations.get(serving.ANNOTATION)
    if not containers:
        return None
    started = [(container, command_lines.commands(container)) for container in containers]
    found = [launch for container, commands in started for launch in _launches(pod, container, commands)]
    if annotation is not None:
        return _by_annotation(pod, annotation, started, found)
    holders = {container.name for container in containers if _holds_gpus(container)}
    found = [launch for launch in found if launch.container.name in holders or not holders]
    if not found or holders - {launch.container.name for launch in found}:
        return None
    if any(launches.trains(commands) for _, commands in started):
        return None
    return _endpoint(pod, found, chosen_port=None)


def _holds_gpus(container: objects.Container) -> bool:
    return bool(container.resources.claims) or any(map(resources.classify, resources.container_request(container)))


def _launches(pod: objects.Pod, container: objects.Container, commands: list[Command]) -> list[Launch]:
    """Adds the containers that only join a Ray cluster, which are servers if their pod's labels say so."""
    if found := launches.find(container, commands):
        return found
    joins = next((c for c in commands if c.starts("ray start") or c.program == "multi-node-serving.sh"), None)
    labels = pod.metadata.labels
    if joins and serving.RAY_LABEL in labels:
        key = "vllm" if re.search("ray-llm|vllm", container.image or "") else "ray"
        return [Launch(key, engines.ALL["ray"], container, joins)]
    image = joins and launches.by_image(container.image)
    if joins and image and "--head" not in joins.flags and (_is_in_tail(pod) or serving.KSERVE_LABEL in labels):
        return [Launch(*image, container, Command([*joins.words, "--headless"], joins.environment))]
    return []


def _by_annotation(
    pod: objects.Pod, annotation: str, started: list[tuple[objects.Container, list[Command]]], found: list[Launch]
) -> Endpoint:
    """Takes the engine and the port from the annotation. What the command shows to be harmful still counts."""
    name, _, port_text = annotation.strip().lower().rpartition(":")
    key, port = engines.key_for(name or port_text), _port(port_text)
    servers = {launch.container.name for launch in found}
    container, commands = max(
        started, key=lambda pair: (port in _declared_ports(pair[0]), pair[0].name in servers, _holds_gpus(pair[0]))
    )
    if key is None or port is None:
        return Endpoint(key or (found[0].key if found else engines.UNNAMED), container.name, why_not="bad-annotation")
    # A sidecar may forward the request, so the servers of other containers count if this one has none.
    found = [launch for launch in found if launch.container is container] or found
    found = [launch for launch in found if _port(launch.command.setting(*launch.engine.port_settings)) == port] or found
    if found:
        return _endpoint(pod, [dataclasses.replace(launch, key=key) for launch in found], port)
    words = [word for command in commands for word in command.words]
    command = Command(["", *words], commands[-1].environment if commands else {})
    engine = dataclasses.replace(engines.ALL[key], model_settings=())  # Its own script may name the model.
    return _endpoint(pod, [Launch(key, engine, container, command)], port)


def _endpoint(pod: objects.Pod, found: list[Launch], chosen_port: int | None) -> Endpoint:
    leaders = [launch for launch in found if not _is_headless(launch.command)]
    launch = (leaders or found)[0]
    # One template may serve all pods of a group, and then the pod's index says which part it plays.
    goes_by_index = len(leaders) < len(found) or UNKNOWN in (launch.command.setting("--node-rank") or "")
    index = _index(pod)
    if not leaders or _is_in_tail(pod) or (goes_by_index and index not in (None, "0")):
        return Endpoint(launch.key, launch.container.name, why_not="worker", is_worker=True)
    port = chosen_port or _own_port(pod, launch)
    why_not = next(filter(None, (_why_not(pod, each, port, bool(chosen_port)) for each in leaders)), None)
    if not chosen_port and len({(each.container.name, _own_port(pod, each)) for each in leaders}) > 1:
        why_not = "several"
    elif not chosen_port and goes_by_index and index is None:
        why_not = why_not or "unclear"
    return Endpoint(
        launch.key,
        launch.container.name,
        port=None if why_not else port,
        path=_path(pod, launch, port),
        why_not=why_not,
        is_prefill=_is_prefill(pod, launch.command),
        max_running=_max_running(launch),
    )


def _max_running(launch: Launch) -> int | None:
    """Returns the limit on requests at once: None if the engine's default holds, and 0 if it can't be seen."""
    engine, command = engines.ALL[launch.key], launch.command  # A wrapper passes the engine's flags on.
    given = command.setting(*engine.limit_settings)
    if given is None:
        return 0 if _may_have_more_flags(launch) else None
    limit, admitted = gangs.number(given) or 0, command.setting(*engine.admission_settings)
    if admitted is not None:
        return min(limit, gangs.number(admitted) or 0)
    return min(limit, engine.default_admission or limit)


def _why_not(pod: objects.Pod, launch: Launch, port: int | None, is_chosen: bool) -> str | None:
    """Returns the code in `no_contact.py` of the first reason not to contact the server."""
    engine, command = launch.engine, launch.command
    if engine.path is None:
        return "no-metrics"
    if _is_on(command, engine.sleep_settings):
        return "sleeps"
    if engine.model_settings and not command.setting(*engine.model_settings):
        return "router"
    may_have_more_flags = _may_have_more_flags(launch)
    if engine.sleep_settings and may_have_more_flags and not is_chosen:
        return "unclear"
    if _has_metrics_off(launch, may_be_on=is_chosen or may_have_more_flags):
        return "no-system-port" if engine.metrics_on == engine.port_settings else "metrics-off"
    if engine.shares_api_port and command.setting(*_TLS_SETTINGS):
        return "tls"
    if port is None:
        return "host-network" if pod.spec.host_network else "no-port"
    addresses = (command.setting(name) or "" for name in _RENDEZVOUS_SETTINGS)
    if port in _RENDEZVOUS_PORTS or port in (_port(address.rpartition(":")[2]) for address in addresses):
        return "rendezvous"
    proxies = (container for container in pod.spec.containers if container.name == "queue-proxy")
    is_proxied = any(port in _PROXY_PORTS | _declared_ports(proxy) for proxy in proxies)
    return "queue-proxy" if is_proxied else None


def _has_metrics_off(launch: Launch, may_be_on: bool) -> bool:
    engine, command = launch.engine, launch.command
    if _is_on(command, engine.metrics_off) or (command.setting(*engine.metrics_unless_false) or "").lower() in _OFF:
        return True
    return bool(engine.metrics_on) and not may_be_on and not _is_on(command, engine.metrics_on)


def _may_have_more_flags(launch: Launch) -> bool:
    """Tells whether a file, or a variable that is no flag's value, may add to the flags that can be seen."""
    words = launch.command.words
    if launch.engine.takes_model_first and words[1:2] == ["serve"]:
        words = words[2:]  # A variable in the first place is the model.
    return "--config" in launch.command.flags or any(
        word.startswith(UNKNOWN) and (not before.startswith("-") or "=" in before or before in launch.engine.metrics_on)
        for before, word in itertools.pairwise(words)
    )


def _own_port(pod: objects.Pod, launch: Launch) -> int | None:
    """Returns the port of the server's argument, or of a metrics annotation, or else a default that the pod uses."""
    argument = launch.command.setting(*launch.engine.port_settings)
    if port := _port(argument):
        return port
    others = (each for each in (*pod.spec.containers, *pod.spec.init_containers) if each is not launch.container)
    declared = _declared_ports(launch.container)
    foreign = _PROXY_PORTS.union(*map(_declared_ports, others)) - declared
    annotated = (_port(pod.metadata.annotations.get(prefix + "port")) for prefix in _METRICS_ANNOTATIONS)
    if port := next((port for port in annotated if port and port not in foreign), None):
        return port
    if argument is not None or pod.spec.host_network:
        return None
    used = declared | _probed_ports(launch.container)
    return next((port for port in launch.engine.default_ports if port in used), None)


def _path(pod: objects.Pod, launch: Launch, port: int | None) -> str:
    """Returns the engine's path, unless a metrics annotation gives a plain one for the same port."""
    annotations = pod.metadata.annotations
    for prefix in () if launch.engine.has_fixed_path else _METRICS_ANNOTATIONS:
        path = annotations.get(prefix + "path", "")
        if _PLAIN_PATH.fullmatch(path) and _port(annotations.get(prefix + "port")) == port:
            return path
    return launch.engine.path or "/metrics"


def _declared_ports(container: objects.Container) -> set[int]:
    return {port.container_port for port in container.ports or () if port.protocol in ("", "TCP")}


def _probed_ports(container: objects.Container) -> set[int]:
    probes = (container.readiness_probe, container.liveness_probe, container.startup_probe)
    return {port for probe in probes if probe and probe.http_get and (port := _port(str(probe.http_get.port)))}


def _port(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) < 65536 else None


def _is_on(command: Command, settings: tuple[str, ...]) -> bool:
    value = command.setting(*settings)
    return value is not None and value.lower() not in _OFF


def _is_headless(command: Command) -> bool:
    return "--headless" in command.flags or bool(_port(command.setting("--node-rank")))


def _index(pod: objects.Pod) -> str | None:
    return next(filter(None, map(pod.metadata.labels.get, _INDEX_LABELS)), None)


def _is_in_tail(pod: objects.Pod) -> bool:
    """Tells whether the pod is in a LeaderWorkerSet's group, and not its leader."""
    return pod.metadata.labels.get(_GROUP_INDEX, "0") != "0"


def _is_prefill(pod: objects.Pod, command: Command) -> bool:
    roles = (pod.metadata.labels.get("llm-d.ai/role"), command.setting("--disaggregation-mode"))
    produces = "kv_producer" in (command.setting("--kv-transfer-config") or "")
    return "prefill" in roles or produces or "--is-prefill-worker" in command.flags
