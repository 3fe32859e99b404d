"""Reads what GPU processes do away from the GPU, and their ranks."""
