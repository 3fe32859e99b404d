"""Decides what is worth an alert, and remembers it from run to run."""
