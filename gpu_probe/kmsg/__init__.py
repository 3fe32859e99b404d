"""Reads past faults from the kernel log."""
