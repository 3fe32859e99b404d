"""Defines a snapshot and its API objects, indexes them, and tells what in them is a GPU and how many there are."""
