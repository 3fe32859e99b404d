"""Finds the jobs that are stalled or slow, and the rank to blame. A rank is one GPU of a job, with its process.

`activity` says what each GPU does, `ranks` ties it to a pod, `grouping` sorts the ranks into jobs, `verdicts` judges
each job, and `rows` makes the output.
"""
