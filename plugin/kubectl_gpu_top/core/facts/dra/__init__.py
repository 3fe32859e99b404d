"""Reads Dynamic Resource Allocation (DRA): its API objects, the devices that nodes offer, and who has claimed them."""
