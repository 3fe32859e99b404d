"""`jobs` finds a job by its real processes on this machine, and by the name of one of its pods."""

import json

from kubectl_gpu_top.cli import main
from tests.cli.test_completion import offered
from tests.probe.test_ancestry import retitled_workers
from tests.sim import nvml


def test_real_retitled_workers_are_grouped_by_their_launcher_or_their_slurm_job(gpu_top, tmp_path):
    with retitled_workers(2, {}) as (_, spawned), retitled_workers(2, {"SLURM_JOB_ID": "41"}) as (_, in_slurm):
        cards = nvml.cards(4)
        for card, pid in zip(cards, [*spawned, *in_slurm], strict=True):
            card.processes = [nvml.Process(pid)]
        nvml.install(tmp_path, nvml.Driver(cards=cards, discover=False))
        roots = ("--driver-root", tmp_path, "--kubelet-root", tmp_path)
        shown = gpu_top("jobs", "--local", *roots, "--duration", "1s", "--interval", "0.5s", "-o", "json")
    jobs = json.loads(shown.stdout)["jobs"]
    assert sorted((job["kind"], job["gpus"]) for job in jobs) == [("Process", 2), ("SlurmJob", 2)]


def test_describe_points_to_jobs(capsys):
    assert main.run(["describe", "job", "distill", "--demo"]) == 2
    assert "kubectl gpu-top jobs job/distill" in capsys.readouterr().err


def test_a_pod_is_offered_once_the_word_rules_its_job_out(clean_environment):
    assert offered(clean_environment, "jobs", "--demo", "dist")[0] == ["distill"]
    pods = offered(clean_environment, "jobs", "--demo", "distill-")[0]
    assert [pod.rpartition("-")[0] for pod in pods] == ["distill-0", "distill-1"]
