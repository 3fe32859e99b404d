"""Finds out which pod a PID belongs to."""
