"""Explains why GPU work waits.

`rows.Waiting` is the way in. `workloads` finds the work, and `queues`, `quotas` and `scheduling` each look for one kind
of cause. The rule for where a pod would fit is in `placement`.
"""
