"""Turns results into text. Only this layer rounds and abbreviates, and it keeps tenants' text inert."""
