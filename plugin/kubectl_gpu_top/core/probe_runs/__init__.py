"""Judges this tool's own runs: what is asked of the probes, whether they can work, and what they left behind."""
