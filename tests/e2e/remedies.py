"""Does what a row of `why` says, as a reader of its remedy would."""

import re
import shlex

from tests.e2e import situations
from tests.e2e.situations import WORK
from tests.e2e.steps import GPU


def ways(row):
    """Returns a step for each alternative that the remedy offers. A step takes the situation."""
    found = [(step, match) for pattern, step in _STEPS for match in re.finditer(pattern, row["remedy"])]
    return [lambda situation, step=step, match=match: step(situation, row, match) for step, match in found]


def _end_blockers(situation, row, _):
    for blocker in row["blockers"]:
        situation.pool.lab.api.request("DELETE", f"/api/v1/namespaces/{blocker['namespace']}/pods/{blocker['pod']}")


def _run_command(situation, _, match):
    situation.pool.lab.run(*shlex.split(match[0]), check=True)


def _add_nodes(situation, row, _):
    zone = situations.VOLUME_ZONE if situations.VOLUME_ZONE in row["remedy"] else "east"
    for _ in range(row["pods"]):
        situation.pool.add_node(row["gpus"] // row["pods"], zone)


def _resubmit(situation, template):
    pool, kind = situation.pool, situation.kind
    pool.lab.kubectl("delete", kind, WORK, "--namespace", pool.name, "--cascade=background")
    pool.wait_for(lambda: not pool.pods(WORK), "the old pods to be gone")
    pool.create(kind, WORK, template)


def _ask_for_fewer(situation, _, match):
    situation.template["spec"]["containers"][0]["resources"]["limits"][GPU] = match[1]
    _resubmit(situation, situation.template)


def _tolerate(situation, _, match):
    situation.template["spec"]["tolerations"] = [match.groupdict()]
    _resubmit(situation, situation.template)


def _raise_quota(situation, row, _):
    situation.pool.lab.api.patch(
        f"{situation.pool.path}/resourcequotas/gpus", {"spec": {"hard": {f"requests.{GPU}": row["gpus"]}}}
    )


_STEPS = (
    (r"^End ", _end_blockers),
    (r"kubectl (patch|scale) ('[^']*'|[^,()'])*?(?=\)|,|\.$|\. )", _run_command),
    (r"[Aa]dd (a |more )?(larger |GPU )?nodes?", _add_nodes),
    (r"[Aa]sk for at most (\d+) in each pod", _ask_for_fewer),
    (r"[Aa]dd a toleration for (?P<key>\S+)=(?P<value>\w+):(?P<effect>\w+)", _tolerate),
    (r"[Rr]aise ", _raise_quota),
)
