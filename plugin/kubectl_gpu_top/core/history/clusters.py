"""Tells apart the clusters whose series one server holds. Pods and nodes of the same name must not be merged."""

from collections.abc import Mapping, Sequence

from kubectl_gpu_top.core import errors, shell

_NAMES = (
    *("cluster", "cluster_name", "clusterName", "cluster_id", "clusterID", "exported_cluster"),
    *("k8s_cluster", "k8s_cluster_name", "kube_cluster", "kube_cluster_name"),
    *("kubernetes_cluster", "kubernetes_cluster_name"),
)
# Google's cluster names are unique only within these two. Either alone may mean something else, such as a rack.
_GOOGLE = ("project_id", "location")
LABELS = (*_NAMES, *_GOOGLE)
_MOST_LISTED = 20


def refuse_several(server: str, devices: Sequence[Mapping[str, str]]) -> None:
    is_google = all(label in device for device in devices for label in _GOOGLE)
    for label in LABELS if is_google else _NAMES:
        names = _names(label, devices)
        if len(names) > 1:
            listed = ", ".join(f"{label}={name!r}" for name in names[:_MOST_LISTED])
            more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
            example = shell.command("--prometheus-match {}={}", label, names[0] or names[1])
            raise errors.GpuTopError(
                f"{server} has GPUs of {len(names):,} clusters: {listed}{more}", f"Choose one, as with {example}."
            )


def _names(label: str, devices: Sequence[Mapping[str, str]]) -> list[str]:
    """Series without the label are a cluster too, unless a card is seen both ways, as when the label was added."""
    names = {device.get(label, "") for device in devices}
    labelled_cards = {device["UUID"] for device in devices if device.get(label)}
    if any(device["UUID"] in labelled_cards for device in devices if not device.get(label)):
        names.remove("")
    return sorted(names)


def beside(devices: Sequence[Mapping[str, str]], series: list[dict[str, str]]) -> list[dict[str, str]]:
    """The series that are of the devices' cluster. One without GPUs may have pods of the same names."""
    for label in LABELS:
        of_devices = {device.get(label, "") for device in devices}
        of_series = {labels.get(label, "") for labels in series}
        only_one_side_names_it = of_series == {""} or (of_devices == {""} and len(of_series) == 1)
        if not only_one_side_names_it and (label in _NAMES or of_devices != {""}):
            series = [labels for labels in series if labels.get(label, "") in of_devices]
    return series
