"""Works out where a pod would fit now, and why if it fits nowhere. `why`, `capacity` and `describe node` all ask here.

`placer.Placer` is the way in. It judges resources, node selectors, node affinity and taints. If a pod depends on
anything else that a scheduler weighs, its fit is unknown.
"""
