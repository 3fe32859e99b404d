"""Reads the conditions that health monitors write on a Node about its GPUs.

Anyone may invent a type, so its name is read by Kubernetes' conventions. EKS's `AcceleratedHardwareReady` names a
good state, and reports trouble by `False`. GKE, AKS, node-problem-detector and NVSentinel name the trouble, as in
`XidCriticalError`, `GPUMissing` and `GpuMemWatch`, and report it by `True`.
"""

import re

from kubectl_gpu_top.core.facts import objects

_ABOUT_GPUS = re.compile(r"(?i:gpu|xid|nvidia|nvlink|nvswitch|accelerat|dcgm|fabricmanager)|^IBLink")
_GOOD_STATE = re.compile(r"(?<!Not)(?<!Un)(Ready|Healthy|Available|Passed|OK|Ok)$")
# These tell how the node is set up, and neither of their values is trouble.
_PLAIN_FACT = re.compile(
    r"(?<!Not)(?<!Un)(Installed|Loaded|Running|Enabled|Configured|Initialized|Validated|Supported|Succeeded|Completed?"
    r"|InProgress|(GPU|Gpu)s?Present)$"
)
# EKS writes the first form, NVSentinel the second, and GKE the third.
XID_MENTION = re.compile(r'(?i:(?<!s)xid)[ :-]{0,2}\d{1,3}(?!\d)|ErrorCode:\d{1,3}\b|"\d{1,3}": ?true')
# Each part of a GPU, by the name that our checks give it, with the words for it in a condition's type.
_TOPICS = {
    "Xid": re.compile("Xid|XID"),
    "Nvlink": re.compile("N[Vv][Ll]ink|N[Vv][Ss]witch|Fabric|SXID|SXid"),
    "Mem": re.compile("Mem|ECC|Ecc|Remap"),
    "Thermal": re.compile("Thermal|Power|Throttl"),
    "Pcie": re.compile("PCI|Pci"),
    "Missing": re.compile("Missing|Count|Fallen|Bus"),
    "IBLink": re.compile("IBLink"),
}
_PUBLIC_TYPE = re.compile(
    r"Ready|AcceleratedHardwareReady|XidCriticalError|GPUMissing|(GPU)?XIDErrors|NVLinkStatusInactive|IBLinkFlapping"
    r"|GPUClockThrottling|UnhealthyNvidia(DevicePlugin|DCGMServices)|SysLogs(S?XIDError|GPUFallenOff)"
    r"|Gpu(Mem|Nvlink|Pcie|Thermal|Power|Inforom|Driver|Sm|Mcu|Pmu|Nvswitch(Non)?[Ff]atal)Watch"
)


def is_about_gpus(condition: objects.Condition) -> bool:
    return bool(_ABOUT_GPUS.search(condition.type)) and not _PLAIN_FACT.search(condition.type)


def reports_trouble(condition: objects.Condition) -> bool:
    """Tells whether the monitor found something wrong. With the status `Unknown`, it could not look."""
    return condition.status == ("False" if _GOOD_STATE.search(condition.type) else "True")


def xid_codes(condition: objects.Condition) -> list[int]:
    """Lists the Xids that the condition's reason and message name."""
    mentions = XID_MENTION.findall(f"{condition.reason}; {condition.message}")
    return sorted({int(re.sub(r"\D", "", mention)) for mention in mentions})


def topics(condition_type: str) -> list[str]:
    """Lists the parts of a GPU that a condition is about. One about its health in general has none."""
    return [topic for topic, words in _TOPICS.items() if words.search(condition_type)]


def redacted_type(condition_type: str, pseudonym: str) -> str:
    """Keeps a well-known type. Any other gets the pseudonym, with the words by which it is read in the same way."""
    if _PUBLIC_TYPE.fullmatch(condition_type):
        return condition_type
    if not is_about_gpus(objects.Condition(condition_type)):
        return pseudonym
    ending = "Healthy" if _GOOD_STATE.search(condition_type) else "Problem"
    return f"{pseudonym}-Gpu{''.join(topics(condition_type))}{ending}"
