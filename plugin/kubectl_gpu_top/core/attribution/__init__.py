"""Works out who holds each device, and who uses it.

`join` is the way in, and gives a `model.JoinedNode` for each node. A node's devices come from one of three modules:
`probed` reads a probe's report, `in_pods` reads what containers said under --exec, and `api_only` reads the API alone.

The first two start from a `node_sample`, which is one node at one moment. `placements` finds its grants, `processes`
finds its users, `usage` credits the load to the holders, and `states` says what is free. `supply` counts resources as
the scheduler does, and `reconcile` and `card_count` limit those counts to the cards that are really there.
"""
