"""Plants hostile text in objects by walking their types, so that a field which is added later is covered too."""

import random
import re

import msgspec
from msgspec import inspect

from gpu_probe import wire
from gpu_probe.progress import ranks
from kubectl_gpu_top.core.facts import backlog, backlog_objects, gangs, objects, scalers, servers, snapshot
from kubectl_gpu_top.core.facts.dra import api_objects
from kubectl_gpu_top.core.privacy import labels

# Each planted text has these around it. No pseudonym or message of ours has their first two letters.
MARK, OPEN, CLOSE = "zq", "zqa", "zqz"
LONG = 30_000
HOSTILE = [
    *("$(id)", "`id`", ";id #", "'$(id)'", '"|id', "&&id", "\\", "*", "{0.x}%s"),
    *("\x1b[2J", "\x1b]0;title\x07", "\x9b31m", "\r\n", "\n", "\t", "\0", "\x7f", "\u202e", "\u2028", "漢\u0301"),
    *(";=1+1", '",@SUM(1)', "<script>", "<!channel>", "[x](//x)", "|", "[/red]", "a, b/c.d"),
    *("", "-", "."),  # These leave a valid name.
]
STARTS = ["", "", "", "", "--", "=", "+", "@"]
# The API server and the probe limit these in length. A file can still hold any character there.
SHORT_FIELDS = {
    objects.Metadata: {"name", "namespace", "uid", "labels"},
    objects.Container: {"name"},
    objects.ContainerStatus: {"name"},
    objects.Resources: {"requests", "limits"},
    objects.PodSpec: {"node_name", "node_selector", "scheduling_gates", "overhead", "resource_claims"},
    objects.Pod: {"status", "needs"},
    servers.Reading: {"models"},
    scalers.Scaler: {"namespace", "name"},
    wire.Process: {"name", "cmdline", "namespace", "pod", "pod_uid", "container_id"},
    api_objects.ExactRequest: {"device_class_name"},
    api_objects.DeviceRequest: {"device_class_name"},
    backlog.Quota: {"name", "namespace", "hard", "used"},
    backlog.QueueEntry: {"name", "namespace"},
    backlog.Event: {"namespace"},
}
SHORT_IN_SNAPSHOTS = {"scheduler_name", "queue", "autoscaler"}  # Trimming has validated these.
KEYS_TO_ADD = {
    "annotations": sorted(labels.ANNOTATIONS),
    "labels": sorted(gangs.NAME_KEYS | gangs.ROLE_KEYS | gangs.NUMBER_KEYS | {"team", "kueue.x-k8s.io/queue-name"}),
    "limits": [f"nvidia.com/mig-{MARK}", f"gpu.intel.com/{MARK}"],
    "node_selector": ["nvidia.com/gpu.product", "kubernetes.io/os", "node.kubernetes.io/instance-type"],
}
NAMES_TO_EXTEND = ["nvidia.com/gpu.", "nvidia.com/mig-", "gpu.intel.com/", "beta.amd.com/gpu.", "dcgm", ""]
TENANTS_TYPES = (
    *(objects.Pod, objects.Object, objects.Vmi, api_objects.ResourceClaim, backlog.Backlog),
    *(wire.Process, wire.Frame, servers.Reading, scalers.Scaler),
)
TENANTS_KINDS = {kind.name: kind.type for kind in backlog_objects.KINDS} | {
    "Pod": objects.Pod,
    "ResourceClaim": api_objects.ResourceClaim,
    "VirtualMachineInstance": objects.Vmi,
}


class Planter:
    """Equal texts get the same treatment, so that objects still refer to each other."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rate = (0.15, 0.05, 0.4)[seed % 3]
        self._replacements = {}
        self._also_short = set()

    def dump(self, document):
        for item in document["items"]:
            if kind := TENANTS_KINDS.get(item["kind"]):
                item.update(self._walk(item, inspect.type_info(kind), is_tenants=True))
        return document

    def snapshot(self, facts):
        self._also_short = SHORT_IN_SNAPSHOTS
        document = msgspec.json.decode(msgspec.json.encode(facts))
        return self._walk(document, inspect.type_info(snapshot.Snapshot), is_tenants=False)

    def xml(self, document):
        """An XML document can't hold most control characters, even as references."""

        def replace(element):
            text = re.sub(r"[\0-\x08\x0b-\x1f]", "", self.text(element[1]))
            return f"><![CDATA[{text}]]></"

        return re.sub(r">([^<>]+)</", replace, document)

    def hostile(self, is_short=False):
        if self.random.random() < 0.15:
            return OPEN + "w" * (50 if is_short else LONG) + CLOSE
        return self.random.choice(STARTS) + OPEN + self.random.choice(HOSTILE) + CLOSE

    def text(self, old, is_short=False):
        if old not in self._replacements:
            self._replacements[old] = self._extended(old, is_short) if self._now_and_then() else old
        new = self._replacements[old]
        return new[:253] if is_short else new

    def _extended(self, old, is_short):
        return self.random.choice([old, "", self.random.choice(NAMES_TO_EXTEND)]) + self.hostile(is_short)

    def _now_and_then(self):
        return self.random.random() < self.rate

    def _walk(self, value, kind, is_tenants, field="", is_short=False):
        """A value of None is made from nothing."""
        if isinstance(kind, inspect.UnionType):
            members = [member for member in kind.types if not isinstance(member, inspect.NoneType)]
            if len(members) > 1:  # A quantity, which the API server checks.
                return value or "1"
            kind = members[0]
        if isinstance(kind, inspect.StructType | inspect.DataclassType):
            return self._record(value, kind, is_tenants or kind.cls in TENANTS_TYPES, is_short)
        if isinstance(kind, inspect.ListType):
            items = [*(value or []), *([None] if is_tenants and self._now_and_then() else [])]
            planted = (self._walk(item, kind.item_type, is_tenants, field, is_short) for item in items)
            return [item for item in planted if item is not None]
        if isinstance(kind, inspect.DictType):
            return self._mapping(dict(value or {}), kind, is_tenants, field, is_short)
        if isinstance(kind, inspect.StrType) and is_tenants:
            return self.text(value, is_short) if value else self._extended("", is_short)
        return value

    def _record(self, value, kind, is_tenants, is_short):
        if kind.cls is wire.Rank and self._now_and_then():
            return self._rank()
        if kind.cls is wire.Progress or (value is None and any(field.required for field in kind.fields)):
            return value  # The probe words a process's progress by itself.
        if kind.cls is servers.Endpoint:  # Trimming words all of it but these.
            return value and value | {"container": self.text(value["container"], True), "path": self.hostile(True)}
        record, short_fields = dict(value or {}), SHORT_FIELDS.get(kind.cls, set()) | self._also_short
        for field in kind.fields:
            old = record.get(field.encode_name)
            if old is not None or (is_tenants and self._now_and_then()):
                stays_short = is_short or field.name in short_fields
                if (new := self._walk(old, field.type, is_tenants, field.name, stays_short)) is not None:
                    record[field.encode_name] = new
        if kind.cls is wire.Process:  # Most have the same name, which would give them all a single chance.
            record["name"], record["cmdline"] = self.hostile(is_short=True), self.hostile(is_short=True)
        if kind.cls is wire.Frame:
            record["file"], record["function"] = self.hostile(), self.hostile()
        if kind.cls is scalers.Scaler:  # Only a few kinds are ever stored.
            record["target_kind"], record["scaled_object"] = value["target_kind"], self.hostile()
        if kind.cls is servers.Reading:
            record["models"] = [*record.get("models", []), self.hostile(is_short=True)]
        return record

    def _mapping(self, given, kind, is_tenants, field, is_short):
        if is_tenants:
            given = {self.text(key, is_short=True): value for key, value in given.items()}
            for key in [*KEYS_TO_ADD.get(field, []), self._extended("", is_short=True)]:
                if self._now_and_then():
                    given[key] = None
        planted = {key: self._walk(value, kind.value_type, is_tenants, field, is_short) for key, value in given.items()}
        return {key: value for key, value in planted.items() if value is not None}

    def _rank(self):
        """What the probe makes of a hostile environment."""
        values = [self.hostile(), "0", "3", "-1", "1048575", "1048576", "9" * 30]
        names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "SLURM_JOB_ID")
        environment = "".join(f"{name}={self.random.choice(values)}\0" for name in names)
        return msgspec.to_builtins(ranks.parse(environment.encode()))
