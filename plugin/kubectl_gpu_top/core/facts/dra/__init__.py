"""Dynamic Resource Allocation: its API objects, and which devices a node offers and a claim holds."""
