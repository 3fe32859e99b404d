"""Stand-ins for what the probe reads on a node: NVIDIA's driver library and the kubelet's pod-resources socket.

Nothing here imports the product, so a mistake in the product cannot be mirrored by the thing that checks it.
"""
