"""Where a pod would fit now, and if nowhere, why. `room.Room` is the way in.

It judges resources, node selectors, node affinity and taints. Whatever else a scheduler weighs makes a fit unknown.
"""
