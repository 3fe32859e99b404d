"""Reads RDMA adapters: InfiniBand, RoCE and EFA."""
