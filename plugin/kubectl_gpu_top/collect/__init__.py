"""Takes snapshots: once, live, from this machine, or from Prometheus. It returns them, and prints nothing."""
