"""Multi-step work against a cluster or a machine. A flow returns facts and prints nothing."""
