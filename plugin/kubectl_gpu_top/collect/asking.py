"""Runs nvidia-smi in one container, unless that would only fail again or add to the commands that hang in it."""

import hashlib
import math
import re

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.core.attribution.checks import device_access
from kubectl_gpu_top.core.facts import objects, smi
from kubectl_gpu_top.files import hung_commands
from kubectl_gpu_top.kube import api, exec

# How long one run leaves a container alone after each kind of failure.
_BACKOFF_SECONDS = {"hung": 300, "refused": 30, "no-smi": 30}
_ASK_FOR_EXEC = "Ask for the edit role in its namespace, or for get and create on pods/exec."
_TRY_IT = "Try kubectl exec POD -- nvidia-smi -q -x."
_CHECK_DRIVER = "Check its driver and its node, which may hang."
_MISSING = errors.Problem(
    "no nvidia-smi in the container",
    "Add utility to its NVIDIA_DRIVER_CAPABILITIES; on GKE, add /usr/local/nvidia/bin to its PATH.",
    "no-smi",
)
_GKE_COMMAND = ["/usr/local/nvidia/bin/nvidia-smi", *smi.COMMAND[1:]]  # GKE mounts it there, and leaves PATH alone.

Answer = list[smi.DeviceReading] | errors.Problem


class SmiRunner:
    """Runs nvidia-smi, and remembers which containers to leave alone. Each may be asked from its own thread."""

    def __init__(self, client: api.Api) -> None:
        self._client = client
        self._backoffs: dict[str, tuple[float, errors.Problem]] = {}
        self._without_terminal: set[str] = set()

    def ask(self, pod: objects.Pod, container: str, limits: exec.Limits) -> Answer:
        """Returns the container's GPUs with their readings, or the reason why there are none."""
        clock, name = self._client.clock, f"{pod.metadata.uid}/{container}/{_container_id(pod, container)}"
        if (backoff := self._backoffs.get(name)) and clock.monotonic() < backoff[0]:
            return backoff[1]
        record = hung_commands.Record(f"{self._client.target.server} {name}")
        if seconds := record.rest_left(clock.now()):
            reason = "an earlier nvidia-smi could not be ended in it, so no other is started"
            return errors.Problem(
                f"{reason} for {math.ceil(seconds / 60)} min, or until it restarts", _CHECK_DRIVER, code="hung"
            )
        try:
            answer = self._read(pod, container, limits)
            record.forget()
        except errors.GpuTopError as error:
            answer = _explain(error)
            if isinstance(error, exec.TooSlowError | exec.TooLongError) and error.left_running:
                record.note(clock.now())
        if isinstance(answer, errors.Problem) and answer.code in _BACKOFF_SECONDS:
            self._backoffs[name] = clock.monotonic() + _BACKOFF_SECONDS[answer.code], answer
        return answer

    def _read(self, pod: objects.Pod, container: str, limits: exec.Limits) -> Answer:
        """Runs nvidia-smi from the PATH, and else from where GKE mounts it."""
        for command in (smi.COMMAND, _GKE_COMMAND):
            result = self._run(pod, container, command, limits)
            if result.failure is None:
                return _parsed(result.stdout, pod, container)
            printed = (result.stderr or result.stdout)[:1000].decode(errors="replace")
            if device_access.NVML_ERROR in printed:
                return device_access.PROBLEM
            if not re.search(r"executable file.* not found|nvidia-smi.*[Nn]o such file", f"{result.failure} {printed}"):
                why = result.failure if printed.startswith("<?xml") else printed or result.failure
                return errors.Problem(f"nvidia-smi failed: {' '.join(why.split())[:160]}", _TRY_IT, code="smi-failed")
        return _MISSING

    def _run(self, pod: objects.Pod, container: str, command: list[str], limits: exec.Limits) -> exec.Result:
        """Runs a command with a terminal, or without one if an admission policy forbids interactive commands."""
        if pod.metadata.uid not in self._without_terminal:
            try:
                return exec.run(self._client, *pod.metadata.key, container, command, limits, terminal=True)
            except api.ApiError as error:
                if error.lacks_rights or error.status not in (400, 403, 422):
                    raise
        result = exec.run(self._client, *pod.metadata.key, container, command, limits, terminal=False)
        self._without_terminal.add(pod.metadata.uid)
        return result


def _container_id(pod: objects.Pod, container: str) -> str:
    """Returns the runtime's name for the container, which changes when it restarts."""
    return next(status.container_id for status in pod.statuses if status.name == container)


def _only_the_xml(output: bytes) -> bytes:
    """Drops the text around the XML. A terminal mixes in stderr, where a library such as HAMi's writes its log."""
    document, end, _ = output[max(0, output.find(b"<?xml")) :].rpartition(b"</nvidia_smi_log>")
    return document + end or output


def _explain(error: errors.GpuTopError) -> errors.Problem:
    if isinstance(error, exec.TooSlowError):
        return errors.Problem(f"nvidia-smi gave {error}", _CHECK_DRIVER, "hung")
    if isinstance(error, exec.TooLongError):
        return errors.Problem(f"nvidia-smi printed more than {smi.MAX_BYTES >> 20} MiB", _TRY_IT, "hung")
    if isinstance(error, api.ApiError) and error.lacks_rights:
        return errors.Problem("you may not exec into it", _ASK_FOR_EXEC, "refused")
    if isinstance(error, api.ApiError) and error.status != 401:
        return errors.Problem(f"exec was refused: {error}", _TRY_IT, None if error.is_retryable else "refused")
    return error.problem


def _parsed(output: bytes, pod: objects.Pod, container: str) -> Answer:
    """Parses nvidia-smi's output, and credits the processes that it could name to this container."""
    tag = hashlib.sha256(f"{pod.metadata.uid}/{container}".encode()).hexdigest()[:16]
    try:
        devices = smi.parse(_only_the_xml(output), tag)
    except ValueError as error:
        return errors.Problem(f"nvidia-smi's output is not usable: {error}", _TRY_IT, code="smi-failed")
    container_id = _container_id(pod, container).rpartition("/")[2]
    for process in (process for _, reading in devices for process in reading.processes or ()):
        if pod.spec.host_pid:  # The process may be anyone's.
            process.name = None
        elif process.name:  # nvidia-smi found it in the container's /proc.
            process.pod_uid, process.container_id = pod.metadata.uid, container_id or None
    return devices
