"""The audit's checks, one file per subject. Each yields findings, and says nothing where a fact is unknown."""
