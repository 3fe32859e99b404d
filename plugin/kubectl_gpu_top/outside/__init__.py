"""Everything outside the process that is not Kubernetes: files, subprocesses, other servers."""
