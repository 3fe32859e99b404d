"""Reads where Python processes are, from their memory and without pausing them. Only `--stacks` runs this."""
