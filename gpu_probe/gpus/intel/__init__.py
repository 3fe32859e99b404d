"""Reads Intel cards under i915 or xe, through sysfs and fdinfo."""
