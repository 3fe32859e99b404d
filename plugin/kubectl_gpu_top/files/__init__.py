"""Reads and writes the files that users hand us or keep: snapshots, kubectl dumps and prices."""
