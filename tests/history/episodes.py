"""More stretches of the same Prometheus, months before the small cluster's twelve hours."""

import json
from datetime import datetime

A100 = "NVIDIA A100-SXM4-80GB"
BLANK = 9223372036854775794
MIXED_END, DAILY_END = "2025-12-01T12:00:00+00:00", "2025-11-20T00:00:00+00:00"
TEAMS_END = "2025-12-10T12:00:00+00:00"
CLUSTERS_END = "2025-12-20T12:00:00+00:00"
ODD_CLUSTER = 'a"}\\ or {.*'
OLD = {"util": ("DEV_GPU_UTIL", 1), "engine": ("PROF_GR_ENGINE_ACTIVE", 0.01), "encoder": ("DEV_ENC_UTIL", 1)}
OLD |= {"used": ("DEV_FB_USED", 1), "free": ("DEV_FB_FREE", 1)}
NEW = {"util": ("DEV_GPU_UTIL_RATIO", 0.01), "engine": ("PROF_GR_ENGINE_UTIL_RATIO", 0.01)}
NEW |= {"encoder": ("DEV_ENC_UTIL_RATIO", 0.01), "decoder": ("DEV_DEC_UTIL_RATIO", 0.01)}
NEW |= {"used": ("DEV_FB_USED_BYTES", 2**20), "free": ("DEV_FB_FREE_BYTES", 2**20)}


def _recorder(lines, until, scrape_seconds, whole):
    end = int(datetime.fromisoformat(until).timestamp())

    def record(uuid, holder, names=OLD, minutes=whole, labels=None, **readings):
        """`minutes` are before the end. Readings are in percent and MiB, or functions of the time."""
        labels = {"UUID": uuid, "gpu": "0", "modelName": A100, "job": "dcgm", "instance": "a"} | (labels or {})
        labels.setdefault("Hostname" if names is OLD else "hostname", "gpu-1")
        labels |= {"namespace": "gpu-operator", "pod": "nvidia-dcgm-exporter-x7k2p"}
        if holder:
            labels |= {"exported_namespace": uuid, "exported_pod": holder}
        text = ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
        for reading, value in readings.items():
            name, scale = names[reading]
            for at in range(end - round(minutes[0] * 60) + 7, end - round(minutes[1] * 60), scrape_seconds):
                lines.append(f"DCGM_FI_{name}{{{text}}} {(value(at) if callable(value) else value) * scale} {at}\n")

    return record


def mixed():
    """Two hours of exporters old and new, and one earlier hour. A namespace is named after its card."""
    lines = []
    record = _recorder(lines, MIXED_END, 30, (120, 0))
    half = {"used": 40500, "free": 40500}
    record("earlier", "job", minutes=(300, 240), util=50)
    record("new", "busy", NEW, util=80, **half)
    record("new-idle", "idle", NEW, util=1, **half)
    record("threshold", "just", NEW, util=5, **half)
    record("upgraded", "busy", OLD, (120, 45), util=60, **half)
    record("upgraded", "busy", NEW, (45, 0), util=60, **half)
    for names in (OLD, NEW):
        record("both", "idle", names, util=2, **half)
    record("decoding", "video", NEW, util=0, decoder=60)
    record("blank", "unknown", NEW, util=2147483632, used=BLANK, free=BLANK)
    record("nan", "unknown", NEW, util=float("nan"), used=-14, free=-14)
    record("half-blank", "busy", OLD, util=BLANK)
    record("half-blank", "busy", NEW, util=30)
    slice_labels = {"GPU_I_ID": "1", "GPU_I_PROFILE": "3g.40gb"}
    record("slice", "busy", NEW, labels=slice_labels, engine=70)

    for uuid, names, encoder in (("split", OLD, 0), ("split-new", NEW, 0), ("split-video", OLD, 60)):
        record(uuid, None, names, util=90, used=60750)
        record(uuid, "busy", names, util=90, used=56700, free=20250, encoder=encoder)
        record(uuid, "idle", names, util=0, used=4050, free=20250, encoder=encoder)
    record("unexplained", None, util=90)
    record("arriving", None, util=lambda at: 80 if at % 86400 > 11.75 * 3600 else 0)
    record("arriving", "late", minutes=(15, 0), util=80)
    record("second-exporter", None, labels={"job": "other"}, util=70)
    record("was-free", None, minutes=(120, 89.5), util=0)
    record("split-slice", None, labels=slice_labels, used=20000)
    for pod, used in (("one", 18000), ("two", 2000)):
        record("unexplained", pod, util=0)
        record("repeated", pod, labels={"pod_uid": pod, "vgpu": pod}, util=70)
        record("second-exporter", pod, util=70)
        record("was-free", pod, minutes=(89.5, 0), util=70)
        record("split-slice", pod, labels=slice_labels, engine=0, used=used, free=20000)
    return "".join(lines)


def daily():
    """Fifteen days of a load that repeats daily, a node that came later, and a pod that came just before the end."""
    lines = []
    record = _recorder(lines, DAILY_END, 300, (15 * 1440, 0))
    # Ten minutes' work in every other hour, until 18:00.
    record("daily", "job", util=lambda at: 90 if at % 7200 < 600 and at % 86400 < 18 * 3600 else 0)
    record("later", "job", minutes=(2 * 1440, 0), labels={"Hostname": "gpu-2"}, util=50)
    record("young", "notebook", minutes=(20, 0), util=0)
    return "".join(lines)


def teams():
    """Two hours of workloads that a slice may or may not fit, and an earlier hour in which no series names a pod."""
    lines = []
    record = _recorder(lines, TEAMS_END, 60, (120, 0))
    small = {"util": 10, "used": 4000, "free": 77000}
    record("nameless", None, minutes=(300, 240), util=50)
    record("host-process", None, util=50)
    record("unpriced", None, labels={"modelName": "Mystery"}, used=0)
    record("unsized", "job", labels={"GPU_I_ID": "1"}, engine=10)
    record("small", "api", **small)
    record("spike", "api", **small | {"used": lambda at: 20000 if at % 7200 == 607 else 4000})
    record("burst", "api", **small | {"util": lambda at: 100 if at % 7200 == 607 else 10})
    record("idle", "api", **small | {"util": 1})
    record("video", "api", **small, encoder=30)
    record("no-memory", "api", util=10)
    record("no-mig", "api", labels={"modelName": "NVIDIA L40S"}, **small)
    record("brief", "api", minutes=(3, 0), **small)
    record("brief", "before", minutes=(120, 3), util=90)
    for number, minutes in enumerate([(120, 50), (50, 0)]):
        record("moved", "api", minutes=minutes, labels={"UUID": f"moved-{number}"}, **small)
        record("two-cards", "api", labels={"UUID": f"two-{number}"}, **small)
        record("two-ranks", f"train-{number}", labels={"UUID": f"rank-{number}"}, **small)
        record("sharers", f"api{number}", **small)
    return "".join(lines)


def clusters():
    """Two hours of clusters whose pod has one name, and earlier hours in which clusters are named in other ways."""
    lines = []
    record = _recorder(lines, CLUSTERS_END, 60, (120, 0))
    end = int(datetime.fromisoformat(CLUSTERS_END).timestamp())

    def card(uuid, util, minutes=(120, 0), **labels):
        record("ml", "chat-0", minutes=minutes, labels={"UUID": uuid, **labels}, util=util, used=0, free=81000)

    def pod(metric, minutes, **labels):
        labels |= {"namespace": "ml", "pod": "chat-0"}
        text = ",".join(f'{key}="{value}"' for key, value in labels.items())
        lines.extend(f"{metric}{{{text}}} 1 {end - minute * 60 + 7}\n" for minute in range(*minutes, -1))

    card("prod", 90, (390, 300), cluster="prod")
    card("prod", 90, cluster="prod")
    card("staging", 0, cluster="staging")
    card("odd", 30, cluster=ODD_CLUSTER)
    for name in ("prod", "staging"):
        pod("kube_pod_owner", (420, 0), cluster=name, owner_kind="StatefulSet", owner_name=name)
    pod("kube_pod_labels", (120, 30), cluster="prod", label_team="vision")
    pod("kube_pod_labels", (30, 0), cluster="prod", label_team="speech")
    card("named", 90, (240, 180), k8s_cluster_name="east")
    card("unnamed", 0, (240, 180))
    card("prod", 90, (420, 390))
    return "".join(lines)
