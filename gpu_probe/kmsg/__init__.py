"""The source of past faults: the kernel log."""
