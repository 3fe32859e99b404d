"""Judges inference servers by their requests, and joins those with their cards and prices.

`load.py` reads one pod's metrics and `grouping.py` finds the replicas of each workload. `verdicts.py` and `sizing.py`
judge them, `scaling.py` says how to change their count, and `rows.py` gives the answer.
"""
