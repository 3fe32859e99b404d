"""Price files."""

from kubectl_gpu_top.core import prices


def load(path: str) -> prices.Table:
    raise NotImplementedError
