"""What every recording of the demo must show. Nothing here depends on its random names or its times."""

import json


def answer(gpu_top, *args):
    return json.loads(gpu_top(*args, "--demo", "-o", "json").stdout)


def test_the_stalled_jobs_ranks_wait_in_a_step_for_one_that_loads_a_batch(gpu_top):
    [job] = answer(gpu_top, "jobs", "distill", "--stacks")["jobs"]
    assert job["verdict"] == "stalled"
    assert [(suspect["rank"], suspect["node"]) for suspect in job["suspects"]] == [(2, "h100-4")]
    assert [(group["ranks"], group["place"], group["moving"]) for group in job["stacks"]] == [
        ([0, 1, 3], "distill.py:8 backward", False),
        ([2], "data.py:9 load", False),
    ]


def test_the_stacks_of_working_jobs_move_unless_their_python_only_waits(gpu_top):
    working = (job for job in answer(gpu_top, "jobs", "--stacks")["jobs"] if job["verdict"] == "working")
    assert {job["name"]: job["stacks"][0]["moving"] for job in working} == {
        **dict.fromkeys(("ablation", "finetune", "agent", "chat", "coder", "ocr"), True),
        "embed": False,
    }


def test_one_server_is_saturated_and_one_idle_and_all_answered(gpu_top):
    assert [(server["name"], server["verdict"]) for server in answer(gpu_top, "servers")["servers"]] == [
        ("agent", "saturated"),
        ("legal", "idle"),
        *((name, "busy") for name in ("chat", "coder", "embed")),
    ]
