"""Reads price files. What is understood is accepted, and the rest is refused with its line and what to write."""
