"""Reads AMD cards, through the sysfs files of amdgpu and KFD."""
