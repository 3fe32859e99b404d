"""Asks the kubelet's pod-resources socket which pod was given which device."""
