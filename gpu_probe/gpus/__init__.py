"""Reads devices, their load and the PIDs that use them, with one package for each kernel interface."""
