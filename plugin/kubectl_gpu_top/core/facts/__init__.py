"""A snapshot and its API objects: their types, their indexes, and what they say is a GPU and how many there are."""
