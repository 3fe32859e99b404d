"""Reads what AMD and Intel cards share: the DRM nodes in sysfs, and the statistics of their open descriptors."""
