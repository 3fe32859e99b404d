"""What the commands report: summaries, waste, capacity, audit findings, differences and alerts."""
