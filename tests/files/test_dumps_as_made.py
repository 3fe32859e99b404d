"""Dumps that are not the output of one kubectl get: appended, with logs, in folders, or of some namespaces."""

import gzip
import json
from pathlib import Path

import pytest
import yaml

from kubectl_gpu_top.core import errors
from kubectl_gpu_top.files import folders, snapshots

ITEMS = yaml.safe_load((Path(__file__).parents[1] / "data/dump-v1.yaml").read_text())["items"]
GPU_NODE, CPU_NODE, TRAIN, DNS, REPLICA_SET = ITEMS


def listed(items, kind=""):
    return {"apiVersion": "v1", "items": items, "kind": f"{kind}List", "metadata": {}}


def as_json(document):
    return json.dumps(document, indent=4) + "\n"


def logs(text, pod="ml/train"):
    title = f"logs for container main of pod {pod}"
    return f"==== START {title} ====\n{text}==== END {title} ====\n"


OUTPUTS = [listed(ITEMS[:2]), listed(ITEMS[2:4]), listed(ITEMS[4:])]
SOME_NAMESPACES = [listed(ITEMS[:2], "Node"), listed(ITEMS[4:]), listed([DNS], "Pod"), listed([TRAIN], "Pod")]
ALL_NAMESPACES = [*SOME_NAMESPACES, listed([], "Pod"), listed([], "Pod")]


@pytest.fixture
def load(tmp_path):
    def run(content):
        (tmp_path / "dump").write_bytes(content if isinstance(content, bytes) else content.encode())
        return snapshots.load(str(tmp_path / "dump"))

    return run


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, content in files.items():
            path = tmp_path / "bundle" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / "bundle")

    return write


CLUSTER_INFO = "".join(map(as_json, ALL_NAMESPACES))
SHAPES = {
    "appended yaml": "".join(map(yaml.safe_dump, OUTPUTS)),
    "json with marks": b"".join(as_json(output).encode("utf-8-sig") for output in OUTPUTS),
    "yaml from powershell": b"".join(yaml.safe_dump(output).encode("utf-16") for output in OUTPUTS),
    "warnings": "".join("Warning: v1 is deprecated\n" + as_json(output) for output in OUTPUTS) + "No resources found\n",
    "cluster-info": CLUSTER_INFO + logs('{"kind": "Pod"}\nerror: no newline'),
    "cluster-info in utf-16": (CLUSTER_INFO + logs("started\n")).replace("\n", "\r\n").encode("utf-16"),
    "binary logs": (CLUSTER_INFO + logs("\x1b[31m\x00\x81\n" * 500)).encode("latin-1"),
    "cluster-info as yaml": yaml.safe_dump_all(ALL_NAMESPACES) + logs("a: [\n"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_it_gives_the_clean_result(load, shape):
    assert load(SHAPES[shape]) == load(as_json(listed(ITEMS)))


FORGED = (
    "==== END logs for container main of pod ml/train ====\n" + as_json(CPU_NODE) + logs("").partition("\n")[0] + "\n"
)
REFUSED = {
    "unclear where the logs": CLUSTER_INFO + logs(FORGED),
    "line 2: kubectl reported an error": json.dumps(OUTPUTS[0]) + "\nError from server (Forbidden): no\n",
    "line 2: JSON and YAML are mixed": json.dumps(OUTPUTS[0]) + "\n" + yaml.safe_dump(OUTPUTS[1]),
    "JSON and YAML are mixed": yaml.safe_dump(OUTPUTS[0]) + as_json(OUTPUTS[1]),
    "'items' is given twice": "kind: List\nitems: []\nitems: []\n",
    "cut short": yaml.safe_dump(listed(ITEMS)).partition("kind: List")[0],
    "tar archive": gzip.compress(b"name".ljust(257, b"\0") + b"ustar" + bytes(300)),
    "resourceslices,resourceclaims,deviceclasses": as_json(OUTPUTS[1]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(load, cause):
    with pytest.raises(errors.GpuTopError) as caught:
        load(REFUSED[cause])
    assert cause in f"{caught.value.problem.reason} {caught.value.problem.remedy}"


def running(count, namespace="ml", gpus=True):
    containers = [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"} if gpus else {}}}]
    return REPLICA_SET | {
        "metadata": REPLICA_SET["metadata"] | {"namespace": namespace},
        "spec": {"template": {"spec": {"containers": containers}}},
        "status": {"readyReplicas": count},
    }


@pytest.mark.parametrize(
    ("outputs", "complete_namespaces"),
    [
        ([*ITEMS[:4], running(1)], None),
        ([*ITEMS[:4], running(2)], ["kube-system"]),
        ([*ITEMS[:4], running(2, gpus=False)], None),
        ([*ITEMS[:4], running(1, "web", gpus=False)], ["kube-system", "ml"]),
        ([*ITEMS[:4], running(0, "web")], None),
        (SOME_NAMESPACES, ["kube-system", "ml"]),
        ([*ALL_NAMESPACES, listed([{"metadata": {"name": "web"}}], "Namespace")], ["kube-system", "ml"]),
    ],
)
def test_pods_that_should_be_there_make_a_gap(load, outputs, complete_namespaces):
    gap = load("".join(map(as_json, outputs))).gap("pods")
    assert (gap and gap.listed_namespaces) == complete_namespaces


@pytest.mark.parametrize(
    ("pod", "node", "phase", "is_gap"),
    [
        (TRAIN, "gpu-2", "Running", True),
        (TRAIN, "gpu-2", "Pending", True),
        (TRAIN, "gpu-2", "Succeeded", False),
        (TRAIN, "", "Pending", False),
        (DNS, "cpu-2", "Running", False),
    ],
)
def test_a_gpu_pod_on_a_node_that_is_missing_makes_a_gap(load, pod, node, phase, is_gap):
    moved = pod | {"spec": pod["spec"] | {"nodeName": node}, "status": {"phase": phase}}
    gaps = load(as_json(listed([*ITEMS, moved]))).gaps_that_matter()
    assert ["lacks the node gpu-2, so 1 of its GPU pods" in gap.problem.reason for gap in gaps] == [True] * is_gap


def test_logs_may_have_colour_codes(load):
    assert load(CLUSTER_INFO + logs("\x1b[32mready\x1b[0m\n")) == load(CLUSTER_INFO)


def test_a_node_that_no_plugin_serves_may_be_served_by_dra(load):
    dump = as_json(listed([GPU_NODE | {"status": {}}, DNS, TRAIN | {"spec": {}}]))
    assert "either DRA allocates them" in load(dump).notices[0].reason
    assert load(dump + as_json(listed([], "ResourceSlice"))).notices == []


def test_a_folder_is_read_as_one_dump(load, folder):
    files = {
        "nodes.json": as_json(OUTPUTS[0]),
        "namespaces/pods.YAML.gz": gzip.compress(yaml.safe_dump(OUTPUTS[1]).encode()),
        "namespaces/ml/replicasets.yml": yaml.safe_dump(OUTPUTS[2]),
        "namespaces/ml/logs.txt": b"\x00\x01",
        "._nodes.json": b"\x00\x05\x16\x07",
        "errors.json": '["forbidden"]',
        "empty.yaml": "",
    }
    assert snapshots.load(folder(files)) == load(as_json(listed(ITEMS)))


ALIASES = "apiVersion: v1\na0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(5))


@pytest.mark.parametrize(
    ("content", "copies", "limit_bytes", "cause"),
    [
        (as_json(OUTPUTS[0])[:-9], 1, 1 << 20, r"0\.json is damaged"),
        ("{}", 1, 1 << 20, "no .json or .yaml file with Kubernetes objects"),
        (" " * 600, 2, 1000, "bundle is larger than 1,000 bytes"),
        (gzip.compress(b" " * 600), 2, 1000, "bundle is larger than 1,000 bytes"),
        (gzip.compress(b" " * (6 << 20)), 3, 1 << 30, "bundle expands to more than 500 times"),
        (ALIASES, 9, 1 << 20, "aliases in .*bundle"),
    ],
    ids=["damaged", "no objects", "size", "size unpacked", "ratio", "aliases"],
)
def test_a_folder_is_refused_as_a_whole(folder, content, copies, limit_bytes, cause):
    path = folder({f"{number}.json": content for number in range(copies)})
    with pytest.raises(errors.GpuTopError, match=cause):
        folders.load(path, limit_bytes, with_backlog=False)
