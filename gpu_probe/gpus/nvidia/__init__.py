"""Reads NVIDIA cards, through NVML."""
