"""What one tenant can create to make us work hard, at any size, and a cluster with another tenant in it.

The tests check the answers on these shapes, and `benchmarks.tenants` measures their cost.
"""

import itertools

from tests.sim import dra
from tests.why import api

NEIGHBOUR = "neighbour"
# The other tenant's waiting pods: the reason that `why` gives, and the resource and the fit that `capacity` gives.
NEIGHBOURS_ANSWERS = {"plain": ("fragmented", api.GPU, 4), "claimant": ("too-large", dra.DRIVER, 8)}
UUID = dra.attribute("uuid")


def cluster(nodes):
    """So many nodes with a device plugin and 4 of 8 GPUs free, and as many with 8 free DRA devices."""
    items = [dra.device_class(dra.DRIVER)]
    for number in range(nodes):
        plugin, driver = f"plugin-{number}", f"dra-{number}"
        items += [
            api.node(plugin, 8, labels={"kubernetes.io/hostname": plugin}),
            api.pod(f"holder-{number}", 4, plugin, namespace=NEIGHBOUR),
            api.node(driver, 0),
            dra.published([dra.card(8 * number + card) for card in range(8)], node=driver),
        ]
    claim = dra.claim("claimant", dra.request(count=9))
    claim["metadata"]["namespace"] = NEIGHBOUR
    claimant = dra.pod("claimant", claim="claimant", namespace=NEIGHBOUR)
    return [*items, api.pod("plain", 8, namespace=NEIGHBOUR), claimant, claim]


def _affinity(expressions):
    terms = [{"matchExpressions": [expression]} for expression in expressions]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def _selecting(name, *expressions):
    return dra.waiting(name, dra.request(selectors=dra.selectors(*expressions)))


def selector_and_affinity(size):
    terms = ({"key": f"term-{n}", "operator": "Exists"} for n in range(size))
    return [
        api.pod("heavy", 8, spec={"nodeSelector": {f"key-{n}": "x" for n in range(size)}, "affinity": _affinity(terms)})
    ]


def affinity_values(size):
    expression = {"key": "kubernetes.io/hostname", "operator": "In", "values": [f"gone-{n}" for n in range(size)]}
    return [api.pod("heavy", 8, spec={"affinity": _affinity([expression])})]


def tolerations(size):
    return [api.pod("heavy", 8, spec={"tolerations": [{"key": f"key-{n}", "value": "x"} for n in range(size)]})]


def sidecars(size, on=None):
    containers = [
        {"name": f"side-{n}", "restartPolicy": "Always", "resources": {"limits": {f"nvidia.com/gpu-{n}": 1}}}
        for n in range(size)
    ]
    statuses = [{"name": f"side-{n}", "state": {"running": {}}} for n in range(size if on else 0)]
    return [api.pod("heavy", 1, on, spec={"initContainers": containers}, status={"initContainerStatuses": statuses})]


def running_sidecars(size):
    return sidecars(size, on="plugin-0")


def owner_references(size):
    return [
        api.pod("heavy", 8, ownerReferences=[{"kind": "Job", "name": f"j-{n}", "uid": f"{n}"} for n in range(size)])
    ]


def different_pods(size):
    return [api.pod(f"heavy-{n:05}", 8, limits={"memory": f"{n + 1}Mi"}) for n in range(size)]


def different_resources(size):
    return [api.pod(f"heavy-{n:05}", 0, limits={f"nvidia.com/gpu-{n}": 1}) for n in range(size)]


def claims_of_one_pod(size):
    pod = dra.pod("heavy")
    pod["spec"]["resourceClaims"] = [{"name": f"gpu-{n}", "resourceClaimName": f"claim-{n}"} for n in range(size)]
    return [pod, *(dra.claim(f"claim-{n}", dra.request()) for n in range(size))]


def alternatives(size):
    subsets = itertools.islice(itertools.combinations(range(20), 5), size)
    options = [dra.request(selectors=dra.selectors(*(f"{UUID} != '{n}'" for n in subset))) for subset in subsets]
    return dra.waiting("heavy", *options)


def selector_subsets(size):
    subsets = itertools.islice(itertools.combinations(range(20), 5), size)
    claims = (_selecting(f"heavy-{n:05}", *(f"{UUID} != '{k}'" for k in subset)) for n, subset in enumerate(subsets))
    return list(itertools.chain.from_iterable(claims))


def claim_tolerations(size):
    claims = (dra.waiting(f"heavy-{n:05}", dra.request(tolerations=[{"key": f"key-{n}"}])) for n in range(size))
    return list(itertools.chain.from_iterable(claims))


def slow_patterns(size):
    claims = (_selecting(f"heavy-{n:05}", f"!{UUID}.matches('.*.*x{n}')") for n in range(size))
    return list(itertools.chain.from_iterable(claims))


def long_selectors(size):
    expressions = (" && ".join(f"{UUID} != '{n}-{k}'" for k in range(50)) for n in range(size))
    claims = (_selecting(f"heavy-{n:05}", expression) for n, expression in enumerate(expressions))
    return list(itertools.chain.from_iterable(claims))


def searched_text(size):
    return _selecting("heavy", f"'{'a' * size}'.matches('.*.*b')")
