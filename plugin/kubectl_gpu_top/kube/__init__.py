"""Everything that speaks to the Kubernetes API, or builds objects for it."""
