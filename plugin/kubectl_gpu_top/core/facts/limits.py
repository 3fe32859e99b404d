"""Limits how much of a tenant's work is judged. Real workloads stay far below; docs/capacity.md lists the limits.

No limit touches what a pod holds of its node's resources, which is always counted and billed in full.
"""

# These hold for one pod.
CONTAINERS = 256
RESOURCES = 100  # different names
PLACEMENT_RULES = 1_000  # nodeSelector keys, node affinity terms and their expressions, and tolerations
AFFINITY_VALUES = 20_000  # a pod may list every node of the largest cluster
UNLISTED_RESOURCES = 8  # GPU resources that its node doesn't list; no device is behind them, but each gets a row

# These hold for one claim, and for all claims of one pod together.
DEVICE_REQUESTS = 64  # each alternative counts
CLAIM_BYTES = 64 * 1024  # of the requests, as JSON
REQUEST_RULES = 48  # the selectors and tolerations of one request; the API server allows 32 and 16

# These hold for one selector.
SELECTOR_LENGTH = 10 * 1024  # the API server's own limit
SELECTOR_STEPS = 500
MATCHED_LENGTH = 64  # of the text that `matches` searches; a device's attribute can't be longer

# These hold for one namespace. Only what differs counts, since each different one is tried on every node.
NAMESPACE_RESOURCES = 100
NAMESPACE_DEVICE_REQUESTS = 100
NAMESPACE_SELECTORS = 100
NAMESPACE_SELECTOR_STEPS = 3_000
