"""Says what to do about a job that is stalled or slow."""

from kubectl_gpu_top.core import shell
from kubectl_gpu_top.core.answers.jobs import ranks

LOOK_LONGER = "Look again with --duration 5m before anyone ends the job."
LOOK_EVERYWHERE = "Look at all of its nodes and pods."
LOOK_INSIDE = (
    "Suspect the network or mismatched collectives. PyTorch's flight recorder (TORCH_FR_BUFFER_SIZE, "
    "TORCH_NCCL_DUMP_ON_TIMEOUT) or NCCL's RAS service shows which collective waits."
)
FOR_LONE_RANK = "Suspect a kernel that never ends, or a wait for ranks in another workload."
SEE_POD = "See kubectl describe pod."
FOR_MISSING_RANK = "Look in its launcher's log for how it ended."
FOR_DELETED_POD = "Look in the namespace's events for why the pod was deleted, then restart the job."
FOR_SERVER = "Send it a request: only if that gets no answer does it hang. Otherwise, see kubectl gpu-top waste."


def see_audit(rank: ranks.Rank) -> str:
    return f"See {shell.command('kubectl gpu-top audit --node {}', rank.node)}."


def for_suspect(rank: ranks.Rank) -> str:
    """Returns how to find out what became of a rank whose pod still runs."""
    if rank.absence == "lost":
        return "Restart the job on other cards."
    if rank.host.state == "dead":
        return f"Restart the job. For how {rank.title} ended, {_read_log(rank)}."
    if rank.host.state == "stopped":
        return f"Resume {rank.title} on {rank.node} with SIGCONT, or restart the job. For why, {_read_log(rank)}."
    return f"For what {rank.title} on {rank.node} did last, {_read_log(rank)}."


def for_node_down(rank: ranks.Rank) -> str:
    describe = shell.command("kubectl describe node {}", rank.node)
    return f"Unless the node comes back, restart the job on other nodes. See {describe}."


def for_failed_pod(rank: ranks.Rank) -> str:
    describe = shell.command("kubectl describe pod {} -n {}", rank.pod_name, rank.namespace)
    return f"Find the cause, then restart the job. See {describe}."


def for_early_end(rank: ranks.Rank) -> str:
    return f"It ended before the other ranks, as with uneven data. Before you end the job, {_read_log(rank)}."


def for_restart(rank: ranks.Rank) -> str:
    return f"Unless ranks can rejoin this job, restart all of it. For the cause, {_read_log(rank)}."


def _read_log(rank: ranks.Rank) -> str:
    if not rank.pod_name:
        return "read its log"
    return "read its log: " + shell.command("kubectl logs {} -n {}", rank.pod_name, rank.namespace)
