"""Facts and judgements, as pure functions: no network, no files, no clock, no terminal.

Facts:    snapshot holds objects and the probes' reports; cluster, claims and vms index it; trimming keeps it small.
The API:  nodes, resources, stock and gpu_nodes say what is a GPU and how many there are.
The join: scene is one node at one moment. placements (through allocators) finds its grants, processes its users, usage
          credits the load, states judges each device, and join puts that into model. declared does without a probe.
Answers:  summaries; waste (tenures, prices); capacity and demand; audit (checks, inventory); diff; history; alerts.
"""
