"""The source of grants: the kubelet's pod-resources socket."""
