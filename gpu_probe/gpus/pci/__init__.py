"""Reads GPUs as the PCI bus lists them, which includes those that belong to virtual machines."""
