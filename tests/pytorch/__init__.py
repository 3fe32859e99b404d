"""Runs `jobs --local` on real PyTorch jobs, on the CPU. Only the cards are simulated.

`train.py` and `launch.py` run in PyTorch's own environment, and import nothing of the project.
"""
