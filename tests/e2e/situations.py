"""Ways in which GPU work comes to wait. Each function plants one in a pool of its own, with sizes drawn by chance."""

from dataclasses import dataclass

from tests.e2e.steps import GPU
from tests.lab import controllers, pods
from tests.lab.api import STRATEGIC_PATCH
from tests.lab.stand_ins import CORES, ZONE, Pool

WORK = "work"  # This names the workload that waits, and labels its pods.
LARGEST_NODE = 8
TAINT = {"key": "example.com/team", "value": "vision", "effect": "NoSchedule"}
VOLUME_ZONE = "west"
_KEEP_OLD_PODS = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


@dataclass
class Situation:
    pool: Pool
    kind: str
    template: dict
    reasons: tuple[str, ...]  # Any of these is right.
    has_blockers: bool = False


def rejection(pod):
    """Returns the scheduler's words on a pod for which it found no node."""
    conditions = pod["status"].get("conditions", [])
    return next((each["message"] for each in conditions if each.get("reason") == "Unschedulable"), "")


def _wait_until(pool, app, running, rejected=0):
    def counts():
        found = pool.pods(app)
        return sum(map(pods.is_running, found)), sum(bool(rejection(pod)) for pod in found)

    pool.wait_for(lambda: counts() == (running, rejected), f"{running} pods of {app} to run, and {rejected} to wait")


def _submit(pool, kind, template, running=0, rejected=1, **more):
    count = dict.fromkeys(["parallelism", "completions"] if kind == "Job" else ["replicas"], running + rejected)
    pool.create(kind, WORK, template, **count, **more)
    _wait_until(pool, WORK, running, rejected)


def _hold(pool, node, gpus, cores=1):
    """Starts a stranger's pod on the node, and returns its name."""
    name = f"stranger-{len(pool.pods())}"
    template = pool.template(name, gpus, cores)
    template["spec"]["nodeSelector"]["kubernetes.io/hostname"] = node
    pool.create("Pod", name, template)
    _wait_until(pool, name, 1)
    return name


def _any_kind(chance):
    return chance.choice(["Pod", "Job", "Deployment", "StatefulSet"])


def strangers(pool, chance):
    """Other pods hold so many GPUs or cores that no node has room."""
    gpus, cores = chance.choice([2, 4, 6]), chance.choice([1, 12, 24])
    for _ in range(chance.randint(1, 3)):
        node, free_gpus, free_cores = pool.add_node(LARGEST_NODE), LARGEST_NODE, CORES
        for _ in range(chance.randint(2, 4)):
            held_gpus, held_cores = chance.randint(0, min(3, free_gpus)), chance.randint(1, 7)
            _hold(pool, node, held_gpus, held_cores)
            free_gpus, free_cores = free_gpus - held_gpus, free_cores - held_cores
        if free_gpus >= gpus and free_cores >= cores:
            _hold(pool, node, free_gpus - gpus + 1)
    kind, template = _any_kind(chance), pool.template(WORK, gpus, cores)
    _submit(pool, kind, template)
    return Situation(pool, kind, template, ("no-free-gpu", "fragmented", "cpu-or-memory"), has_blockers=True)


def _behind(owner, pool, chance):
    """The pods in the way have a controller, which would make others."""
    gpus, per_node, nodes = chance.choice([1, 2]), chance.randint(1, 2), chance.randint(1, 4)
    for _ in range(nodes):
        pool.add_node(gpus * per_node)
    count = {"parallelism" if owner == "Job" else "replicas": per_node * nodes}
    pool.create(owner, "stranger", pool.template("stranger", gpus), **count)
    _wait_until(pool, "stranger", per_node * nodes)
    kind, template = _any_kind(chance), pool.template(WORK, chance.randint(1, gpus))
    _submit(pool, kind, template)
    return Situation(pool, kind, template, ("no-free-gpu",), has_blockers=True)


def behind_a_deployment(pool, chance):
    return _behind("Deployment", pool, chance)


def behind_a_stateful_set(pool, chance):
    return _behind("StatefulSet", pool, chance)


def behind_a_job(pool, chance):
    return _behind("Job", pool, chance)


def own_pods_and_strangers(pool, chance):
    """To end one pod of the work itself would look cheaper than to end two strangers."""
    running, node = chance.randint(1, 3), pool.add_node(LARGEST_NODE)
    for gpus in (1, 1, LARGEST_NODE - 2 * running - 2):
        _hold(pool, node, gpus)
    kind, template = chance.choice(["Job", "Deployment", "StatefulSet"]), pool.template(WORK, 2)
    _submit(pool, kind, template, running)
    return Situation(pool, kind, template, ("no-free-gpu",), has_blockers=True)


def _fill(pool, chance):
    """Adds nodes, and returns a template and how many such pods fill them."""
    gpus, per_node, nodes = chance.choice([1, 2, 4]), chance.randint(1, 2), chance.randint(1, 2)
    for _ in range(nodes):
        pool.add_node(gpus * per_node)
    return pool.template(WORK, gpus), per_node * nodes


def _roll_out(pool, old, new, replicas):
    _submit(pool, "Deployment", old, replicas, rejected=0, strategy=_KEEP_OLD_PODS)
    new["metadata"]["annotations"] = {"example.com/version": "2"}
    pool.lab.api.patch(f"/apis/apps/v1/namespaces/{pool.name}/deployments/{WORK}", {"spec": {"template": new}})
    _wait_until(pool, WORK, replicas, rejected=1)
    return Situation(pool, "Deployment", new, ("own-pods",))


def update(pool, chance):
    """A rolling update keeps each old pod until a new one is ready."""
    template, replicas = _fill(pool, chance)
    return _roll_out(pool, template, template, replicas)


def update_to_a_larger_pod(pool, chance):
    """The new pods want more cores than the old ones, and just fit."""
    pool.add_node(4)
    pool.add_node(4)
    return _roll_out(pool, pool.template(WORK, 2, 8), pool.template(WORK, chance.randint(1, 2), 16), replicas=4)


def _as_training(template):
    template["metadata"]["labels"] |= {"training.kubeflow.org/job-name": WORK}
    return template


def wide_training(pool, chance):
    """The job does no work until all its pods run, and they don't fit."""
    template, room = _fill(pool, chance)
    _submit(pool, "Job", _as_training(template), room, rejected=chance.randint(1, 2))
    return Situation(pool, "Job", template, ("own-pods",))


def training_among_strangers(pool, chance):
    """Room for one more pod is not enough, and the job's waiting pods need strangers on several nodes to end."""
    nodes = chance.randint(2, 3)
    for _ in range(nodes):
        node = pool.add_node(4)
        for gpus in chance.choice([[4], [1, 3], [1, 1], [2]]):
            _hold(pool, node, gpus)
    pool.add_node(4)
    template = _as_training(pool.template(WORK, 4))
    _submit(pool, "Job", template, running=1, rejected=chance.randint(2, nodes))
    return Situation(pool, "Job", template, ("no-free-gpu", "fragmented"), has_blockers=True)


def wide_job(pool, chance):
    template, room = _fill(pool, chance)
    _submit(pool, "Job", template, room, rejected=chance.randint(1, 2))
    return Situation(pool, "Job", template, ("own-pods",))


def many_replicas(pool, chance):
    template, room = _fill(pool, chance)
    kind = chance.choice(["Deployment", "StatefulSet"])
    more = {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    _submit(pool, kind, template, room, rejected=chance.randint(1, 3), **more)
    return Situation(pool, kind, template, ("own-pods",))


def too_large(pool, chance):
    _hold(pool, pool.add_node(LARGEST_NODE), chance.randint(0, 2) * 2)
    pool.add_node(LARGEST_NODE)
    kind, template = _any_kind(chance), pool.template(WORK, LARGEST_NODE + chance.randint(1, 8))
    _submit(pool, kind, template)
    return Situation(pool, kind, template, ("too-large",))


def taint(pool, chance):
    pool.add_node(4, taints=[TAINT])
    kind, template = _any_kind(chance), pool.template(WORK, chance.randint(1, 4))
    _submit(pool, kind, template)
    return Situation(pool, kind, template, ("taint",))


def quota(pool, chance):
    pool.add_node(LARGEST_NODE)
    gpus, kind = chance.randint(1, 4), chance.choice(["Job", "Deployment", "StatefulSet"])
    controllers.limit(pool.lab, pool.name, GPU, chance.randrange(gpus))
    template = pool.template(WORK, gpus)
    pool.create(kind, WORK, template)
    refusals = f"{pool.path}/events?fieldSelector=reason%3DFailedCreate"
    pool.wait_for(lambda: pool.lab.api.get(refusals)["items"], "the quota to refuse a pod")
    return Situation(pool, kind, template, ("quota",))


def volume(pool, chance):
    """The volume's zone has no GPU. Strangers may fill the other zone, where their end would not help."""
    gpus = chance.randint(1, 4)
    _hold(pool, pool.add_node(4), chance.choice([0, 4]))
    pool.add_node(0, VOLUME_ZONE)
    in_zone = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [VOLUME_ZONE]}]}
    size, common = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    disk = {
        "capacity": size,
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
    }
    claim, claims = {"resources": {"requests": size}, "volumeName": pool.name}, f"{pool.path}/persistentvolumeclaims"
    pool.lab.api.request("POST", "/api/v1/persistentvolumes", {"metadata": {"name": pool.name}, "spec": common | disk})
    pool.lab.api.request("POST", claims, {"metadata": {"name": "data"}, "spec": common | claim})
    pool.wait_for(lambda: pool.lab.api.get(f"{claims}/data")["status"]["phase"] == "Bound", "the claim to be bound")
    mounted = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    kind, template = _any_kind(chance), pool.template(WORK, gpus, volumes=mounted)
    _submit(pool, kind, template)
    return Situation(pool, kind, template, ("volume",))


def resize(pool, chance):
    """One stranger has asked in vain for more cores than there are. Another still holds those that it gave up."""
    node = pool.add_node(4)
    growing, shrinking = _hold(pool, node, 0), _hold(pool, node, 0, cores=CORES - chance.randint(2, 6))
    for name, cores in ((growing, 100), (shrinking, 1)):
        change = {"name": "main", "resources": {"requests": {"cpu": cores}, "limits": {"cpu": cores}}}
        pool.lab.api.patch(f"{pool.path}/pods/{name}/resize", {"spec": {"containers": [change]}}, STRATEGIC_PATCH)
    pool.report(growing, {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]})
    kind, template = _any_kind(chance), pool.template(WORK, 1, cores=8)
    _submit(pool, kind, template)
    return Situation(pool, kind, template, ("cpu-or-memory",), has_blockers=True)


ALL = (
    strangers,
    behind_a_deployment,
    behind_a_stateful_set,
    behind_a_job,
    own_pods_and_strangers,
    update,
    wide_job,
    wide_training,
    training_among_strangers,
    update_to_a_larger_pod,
    many_replicas,
    too_large,
    taint,
    quota,
    volume,
    resize,
)
