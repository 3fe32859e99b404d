"""Does what a row of `why` says, as a reader of its remedy would."""

import re
import shlex

from tests.e2e import situations
from tests.e2e.situations import WORK
from tests.e2e.steps import GPU
from tests.lab import pods

_COMMAND = r"kubectl (patch .*? -p '[^']*'|scale .*? --replicas=\d+|annotate .*?=-?\d+)"


def ways(row):
    """Returns a step for each alternative that the remedy offers. A step takes the situation."""
    found = [(step, match) for pattern, step in _STEPS for match in re.finditer(pattern, row["remedy"])]
    return [lambda situation, step=step, match=match: step(situation, row, match) for step, match in found]


def _end_blockers(situation, row, match):
    """Deletes the bare pods. The remedy has commands for those that would come back."""
    for blocker in row["blockers"]:
        if not blocker["comes_back"]:
            situation.pool.lab.api.request("DELETE", f"{situation.pool.path}/pods/{blocker['pod']}")
    _run_commands(situation, row, match)


def _run_commands(situation, row, _):
    for command in re.finditer(_COMMAND, row["remedy"]):
        situation.pool.lab.run(*shlex.split(command[0]), check=True)


def _let_running_pods_finish(situation, row, _):
    """Pods that wait for their turn may have to do so more than once."""
    pool = situation.pool

    def take_turns():
        own = pool.pods(WORK)
        for pod in filter(pods.is_running, own):
            pool.report(pod["metadata"]["name"], {"phase": "Succeeded"})
        return all(pod["status"]["phase"] != "Pending" for pod in own)

    pool.wait_for(take_turns, "every pod to get its turn")


def _add_nodes(situation, row, _):
    zone = situations.VOLUME_ZONE if situations.VOLUME_ZONE in row["remedy"] else "east"
    for _ in range(row["pods"]):
        situation.pool.add_node(row["gpus"] // row["pods"], zone)


def _resubmit(situation, *_):
    """Submits the work anew from its template, with one pod."""
    pool, kind = situation.pool, situation.kind
    pool.lab.kubectl("delete", kind, WORK, "--namespace", pool.name, "--cascade=background")
    pool.wait_for(lambda: not pool.pods(WORK), "the old pods to be gone")
    pool.create(kind, WORK, situation.template)


def _ask_for_fewer(situation, _, match):
    situation.template["spec"]["containers"][0]["resources"]["limits"][GPU] = match[1]
    _resubmit(situation)


def _tolerate(situation, _, match):
    situation.template["spec"]["tolerations"] = [match.groupdict()]
    _resubmit(situation)


def _request_fewer_cores(situation, _, match):
    situation.template["spec"]["containers"][0]["resources"]["limits"]["cpu"] = match[1]
    _resubmit(situation)


def _raise_quota(situation, _, match):
    situation.pool.lab.api.patch(f"{situation.pool.path}/resourcequotas/gpus", {"spec": {"hard": {match[1]: match[2]}}})


_STEPS = (
    (r"^End ", _end_blockers),
    (r"^(Set maxSurge|Set the strategy|Run fewer replicas)", _run_commands),
    (r"^Wait for those to finish", _let_running_pods_finish),
    (r"^Submit it with fewer", _resubmit),
    (r"[Aa]dd (a |more )?(larger |GPU )?nodes?", _add_nodes),
    (r"[Aa]sk for at most (\d+) in each pod", _ask_for_fewer),
    (r"[Rr]equest at most (\d+) cpu", _request_fewer_cores),
    (r"[Aa]dd a toleration for (?P<key>\S+)=(?P<value>\w+):(?P<effect>\w+)", _tolerate),
    (r"^Raise (\S+) to (\d+)", _raise_quota),
)
