"""Speaks to servers other than the cluster, Prometheus and webhooks, and serves our own metrics."""
