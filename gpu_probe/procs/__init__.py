"""The source of use: which pod a PID belongs to."""
