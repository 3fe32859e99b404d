"""Finds out which pod a PID belongs to, and who can open or has opened the cards' files."""
