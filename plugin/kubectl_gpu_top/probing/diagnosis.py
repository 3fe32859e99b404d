"""Says why a probe can't run, from what the cluster says about it."""

import re

from kubectl_gpu_top.core import errors, shell
from kubectl_gpu_top.core.facts import objects
from kubectl_gpu_top.core.probe_runs import namespace_defaults, report_reader
from kubectl_gpu_top.kube import api
from kubectl_gpu_top.probing import install, policy, probe_spec

API_ONLY = "Without probes, --exec reads the GPUs of your own pods, and --api-only shows what the API knows."
REFUSED = "refused"  # This code marks a problem in which admission stopped the probe, so that it never reached a node.
_NO_RUNTIME_CLASS = "Leave out --runtime-class, or pass --runtime-class='' if the namespace records one."
_ELSEWHERE = "or choose another with --probe-namespace."
_OUR_POLICY = rf"-{policy.PROBE_ONLY}' .*denied request: "
_OTHER_VERSION = re.compile(_OUR_POLICY + r"only the probe of kubectl gpu-top (\S+ \(code \w+\))")
_REFUSALS = (
    (
        _OUR_POLICY + "a variable is not allowed",
        "the admission policy refuses a variable that the cluster adds to pods",
        "Exempt the namespace from the webhook that adds it.",
    ),
    (
        _OUR_POLICY + policy.TOO_LONG,
        "the admission policy refuses so long a run",
        "Shorten --duration, --interval or --timeout. For longer periods, use waste --prometheus or history.",
    ),
    (
        _OUR_POLICY,
        "the admission policy refuses the probe",
        "It fixes the image, --driver-root and --runtime-class, so leave out such flags. Else have an administrator "
        f"upgrade the chart, or run this with your version and those flags: {install.APPLY}.",
    ),
    (
        r"violates PodSecurity",
        "Pod Security forbids privileged pods in namespace {namespace}",
        f"Make a namespace that allows them ({install.APPLY}), {_ELSEWHERE}",
    ),
    (
        r"(exceeded|failed) quota",
        "a ResourceQuota in namespace {namespace} refuses the probe",
        "Raise it, " + _ELSEWHERE,
    ),
    (
        r"(minimum|maximum) \S+ usage per|limit to request ratio",
        "a LimitRange in namespace {namespace} refuses the probe",
        "The probe requests nothing, so that it fits on full nodes. Relax the LimitRange, " + _ELSEWHERE,
    ),
    (
        r"RuntimeClass .* not found",
        "the runtime class does not exist",
        "See kubectl get runtimeclass. " + _NO_RUNTIME_CLASS,
    ),
    (
        r"(?i)service ?account .*not found",
        "the service account does not exist",
        "Create it, or correct --service-account.",
    ),
    (r'namespaces "[^"]*" not found', "namespace {namespace} does not exist", "Create it, " + _ELSEWHERE),
    (
        r"security context constraint",
        "OpenShift's security context constraints refuse the probe",
        "Give a service account the privileged SCC, and pass it as --service-account.",
    ),
)
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
_START_FAILURES = (
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "StartError",
    "ContainerCannotRun",
)
_ADDED_SELECTOR = (
    "The cluster added a node selector that this node doesn't match. On OpenShift, run {annotate} "
    "(kubectl gpu-top manifests sets it). Else see the runtime class's scheduling, and the namespace's "
    "scheduler.alpha.kubernetes.io/node-selector."
)
_CHECK_IMAGE = "Check that the image is built for the node's processor, and that any --image is this project's probe."


def is_known_refusal(message: str) -> bool:
    """Tells whether a refusal holds for any creator of the pod. Another may let the Job controller in."""
    return any(re.search(pattern, message) for pattern, _, _ in _REFUSALS)


def is_final(message: str) -> bool:
    """Tells whether the Job controller's failure to create a pod is a refusal, and not the server's passing trouble."""
    return bool(re.search(r"forbidden|denied|invalid|webhook", message))


def missing_runtime(message: str) -> errors.Problem | None:
    if not re.search(r"no runtime for|failed to find runtime handler|RuntimeHandler .* not supported", message):
        return None
    return errors.Problem(
        f"the node lacks the runtime class's handler: {_short(message)}", _NO_RUNTIME_CLASS, code="start-failed"
    )


def refusal(message: str, namespace: str) -> errors.Problem:
    """Turns the API server's refusal of a probe into a cause and a remedy."""
    if admitted := _OTHER_VERSION.search(message):
        reason = (
            f"this cluster admits only kubectl gpu-top {admitted[1]}, and you have {policy.code_version()}: install "
            f"the cluster's version, or have an administrator upgrade the chart or run this with yours: {install.APPLY}"
        )
        return errors.Problem(reason, code=REFUSED)
    detail = re.sub(r'^(Error creating: )?(\S+ "[^"]*" is (forbidden|invalid): )?', "", message)
    for pattern, reason, remedy in _REFUSALS:
        if re.search(pattern, message):
            return errors.Problem(f"{reason.format(namespace=namespace)}: {detail}", f"{remedy} {API_ONLY}", REFUSED)
    remedy = (
        f"If an admission policy names the probe image, pass that as --image. Else have namespace {namespace} exempted,"
    )
    return errors.Problem(f"the cluster refuses the probe: {detail}", f"{remedy} {_ELSEWHERE} {API_ONLY}", REFUSED)


def suspended(namespace: str) -> errors.Problem:
    reason = f"a queue such as Kueue suspends new Jobs in namespace {namespace}, so the probe would never start"
    return errors.Problem(reason, f"Exempt the namespace from the queue, {_ELSEWHERE} {API_ONLY}", REFUSED)


def state(pod: objects.Pod) -> objects.ContainerState:
    """Returns the state of our container. A webhook may have added others."""
    states = (status.state for status in pod.status.container_statuses if status.name == probe_spec.CONTAINER)
    return next(states, None) or objects.ContainerState()


def cannot_start(pod: objects.Pod, run: probe_spec.Run) -> errors.Problem | None:
    """Returns why this pod's probe will never start, or None if it still may."""
    current = state(pod)
    detail = current.waiting or current.terminated or objects.StateDetail()
    if detail.reason in _PULL_FAILURES:
        image = run.options.image or run.options.stock_image
        reason = f"can't pull {image} ({detail.reason}): {_short(detail.message)}"
        return errors.Problem(reason, _pull_remedy(detail.message, run), code="pull-failed")
    if detail.reason in _START_FAILURES:
        reason = f"the probe's container can't start: {_short(detail.message)}"
        return errors.Problem(reason, _start_remedy(detail.message, run), code="start-failed")
    if pod.status.phase == "Failed" and (current.terminated is None or detail.reason == "ContainerStatusUnknown"):
        return _refused_by_kubelet(pod.status, run.namespace)
    return None


def _refused_by_kubelet(status: objects.PodStatus, namespace: str) -> errors.Problem:
    if status.reason == "OutOfpods":
        remedy = "Remove a pod from it, or raise its maxPods."
        return errors.Problem("the node has no free pod slot (OutOfpods)", remedy, code="no-pod-slot")
    remedy = "See kubectl describe node."
    if status.reason in ("NodeAffinity", "MatchNodeSelector"):  # The probe has no selector of its own.
        annotate = shell.command("kubectl annotate --overwrite namespace {} openshift.io/node-selector=", namespace)
        remedy = _ADDED_SELECTOR.format(annotate=annotate)
    reason = f"the kubelet refused the probe ({status.reason}): {_short(status.message)}"
    return errors.Problem(reason, remedy, code="start-failed")


def _pull_remedy(message: str, run: probe_spec.Run) -> str:
    field, flag = ("image", "--image") if run.options.image else ("stock_image", "--stock-image")
    if re.search(r"short[- ]name", message):
        remedy = f"The node's runtime refuses short names: give {flag} with its registry, as in docker.io/library/NAME."
    elif run.options.image:
        remedy = "Check --image, and pass --image-pull-secret for a private registry."
    else:
        remedy = "Name a mirror with --stock-image, or build the probe image (docs/probes.md) and pass --image."
    if run.options.origins.get(field) == "namespace":
        remedy += (
            f" This image is from the annotation {namespace_defaults.ANNOTATIONS[field]} of namespace {run.namespace}."
        )
    elif run.options.namespace_unread:
        remedy += f" Namespace {run.namespace} may record the right image, but you may not get namespaces."
    return remedy


def _start_remedy(message: str, run: probe_spec.Run) -> str:
    if "not a shared or slave mount" in message:
        return "The node's / is a private mount: run mount --make-rshared / there, now and at each boot."
    return _CHECK_IMAGE if run.options.image else "Check that --stock-image has python3, 3.10 or later, with glibc."


def unreadable_log(failure: errors.GpuTopError) -> errors.Problem:
    """Explains why a probe's log could not be fetched."""
    if isinstance(failure, api.OutOfFilesError):
        return failure.problem
    remedy = failure.problem.remedy
    if isinstance(failure, api.ApiError) and not (remedy and failure.status in (401, 403)):
        remedy = "Check that kubectl logs works for this node: it needs the kubelet's port 10250."
    return errors.Problem(f"can't read the probe's log: {failure}", remedy, code="log-unread")


def ended_early(pod: objects.Pod, log: report_reader.Reader) -> errors.Problem:
    """Explains a probe that ended without its final report."""
    detail = state(pod).terminated or objects.StateDetail()
    status = detail.exit_code
    if detail.reason == "OOMKilled":
        remedy = "Check the node's memory, and try again."
        return errors.Problem("the probe ran out of memory (OOMKilled)", remedy, code="out-of-memory")
    if status and status > 128:
        reason = f"the probe was killed by signal {status - 128}"
        remedy = "Check the node for memory pressure, or a security agent that ends privileged pods."
    elif status == 0 and log.is_cut_off:
        reason = f"the probe finished, but {log.why_unfinished()}"
        remedy = "Check that kubectl logs gives whole logs on this node, and any proxy in between."
    else:
        reason, remedy = f"the probe ended with status {status}, and {log.why_unfinished()}", _CHECK_IMAGE
    return errors.Problem(reason, remedy, code="ended-early")


def _short(message: str) -> str:
    """Keeps the end of a runtime's error, where the cause is."""
    message = re.sub(r"\S+:\d+->", "", message)  # The node's own address would keep equal failures apart.
    return message if len(message) <= 200 else "... " + message[-200:].split(" ", 1)[-1]
