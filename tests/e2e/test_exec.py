"""--exec through a real API server, kubelet and runtime."""

from tests.e2e import steps
from tests.lab import pods
from tests.sim import smi

_INSTALL = "printf '#!/bin/sh\\necho \"$SIM_SMI\"\\n' > /bin/nvidia-smi; chmod +x /bin/nvidia-smi"


def test_a_user_with_the_edit_role_in_one_namespace_reads_its_pods(lab, tmp_path):
    steps.equip(lab, "gpu-1", count=3)
    printed = {"train": smi.card(0, 90, 30000), "notebook": smi.card(1, 0, 20000), "bare": ""}
    for name, card in printed.items():
        options = {"namespace": "own", "node": "gpu-1", "resources": {steps.GPU: 1}, "env": {"SIM_SMI": smi.log(card)}}
        lab.create_pod(pods.pod_manifest(name, **options), wait=False)
    for user, role in (("ada", "edit"), ("bob", "view")):
        lab.kubectl("create", "rolebinding", user, f"--clusterrole={role}", f"--user={user}", "-n", "own")
    for name in printed:
        lab.wait_for_pod(name, "own")
    for name in ("train", "notebook"):
        lab.kubectl("exec", "-n", "own", name, "--", "sh", "-c", _INSTALL)
    as_ada = ("--exec", "-n", "own", "--as", "ada")

    found = {each["pod"]: each for each in steps.document(lab, "pods", *as_ada, status=3)["pods"]}
    assert {name: each["utilization_percent"] for name, each in found.items()} == {
        "train": 90,
        "notebook": 0,
        "bare": None,
    }
    assert found["bare"]["notes"] == ["no nvidia-smi in the container"]

    refused = lab.gpu_top("--exec", "-n", "own", "--as", "bob")
    assert (refused.returncode, refused.stderr.count("you may not exec into it")) == (1, 3)

    lab.kubectl("delete", "pod", "-n", "own", "bare")
    steps.document(lab, "waste", *as_ada, "--duration", "1s", "--interval", "0.5s", "--save", tmp_path / "saved")
    rows = steps.document(lab, "waste", "--from", steps.aged(tmp_path / "saved"))["rows"]
    assert [(row["pod"], row["reason"]) for row in rows] == [("notebook", "compute-idle")]
    assert not steps.ours(lab)


def test_a_command_that_hangs_or_floods_is_ended_in_its_pod(lab):
    steps.equip(lab, "gpu-1", count=2)
    programs = {"hangs": "sleep 4321", "floods": "yes 4321"}
    for name in programs:
        lab.create_pod(pods.pod_manifest(name, namespace="own", node="gpu-1", resources={steps.GPU: 1}), wait=False)
    for name, program in programs.items():
        lab.wait_for_pod(name, "own")
        install = f"printf '#!/bin/sh\\n{program}\\n' > /bin/nvidia-smi; chmod +x /bin/nvidia-smi"
        lab.kubectl("exec", "-n", "own", name, "--", "sh", "-c", install)

    for _ in range(2):
        result = lab.gpu_top("--exec", "-n", "own", "--timeout", "3s")
        assert "own/hangs: nvidia-smi gave no answer" in result.stderr
        assert "could not be ended" not in result.stderr
    for name in programs:
        assert "4321" not in str(lab.kubectl("exec", "-n", "own", name, "--", "sh", "-c", "cat /proc/[0-9]*/cmdline"))
