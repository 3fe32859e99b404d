"""Tells apart the clusters whose series one server holds. Pods and nodes of the same name must not be merged."""

from collections.abc import Mapping, Sequence

from kubectl_gpu_top.core import errors, shell, text

_NAME_LABELS = (
    *("cluster", "cluster_name", "clusterName", "cluster_id", "clusterID", "exported_cluster"),
    *("k8s_cluster", "k8s_cluster_name", "kube_cluster", "kube_cluster_name"),
    *("kubernetes_cluster", "kubernetes_cluster_name"),
)
# Google's cluster names are unique only within these two. Either alone may mean something else, such as a rack.
_GOOGLE_LABELS = ("project_id", "location")
LABELS = (*_NAME_LABELS, *_GOOGLE_LABELS)
_MOST_LISTED = 20


def refuse_several(server: str, devices: Sequence[Mapping[str, str]]) -> None:
    """Raises an error if the devices, each given by its labels, are in more than one cluster."""
    is_google = all(label in device for device in devices for label in _GOOGLE_LABELS)
    for label in LABELS if is_google else _NAME_LABELS:
        names = _cluster_names(label, devices)
        if len(names) > 1:
            listed = text.some([f"{label}={name!r}" for name in names], _MOST_LISTED)
            example = shell.command("--prometheus-match {}={}", label, names[0] or names[1])
            raise errors.GpuTopError(
                f"{server} has GPUs of {len(names):,} clusters: {listed}", f"Choose one, as with {example}."
            )


def _cluster_names(label: str, devices: Sequence[Mapping[str, str]]) -> list[str]:
    """Returns the values of a label that names clusters.

    Series without the label are a cluster too, unless a card is seen both ways, as when the label was added.
    """
    names = {device.get(label, "") for device in devices}
    labelled_cards = {device["UUID"] for device in devices if device.get(label)}
    if any(device["UUID"] in labelled_cards for device in devices if not device.get(label)):
        names.remove("")
    return sorted(names)


def in_same_cluster(devices: Sequence[Mapping[str, str]], series: list[dict[str, str]]) -> list[dict[str, str]]:
    """Keeps the series from the devices' cluster. A cluster without GPUs may have pods of the same names."""
    for label in LABELS:
        device_values = {device.get(label, "") for device in devices}
        series_values = {labels.get(label, "") for labels in series}
        only_one_side_names_it = series_values == {""} or (device_values == {""} and len(series_values) == 1)
        if not only_one_side_names_it and (label in _NAME_LABELS or device_values != {""}):
            series = [labels for labels in series if labels.get(label, "") in device_values]
    return series
