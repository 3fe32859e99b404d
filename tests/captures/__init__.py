"""Output recorded on real hardware, read from a folder beside the repository."""
