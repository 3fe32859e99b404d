"""One file per way of handing out GPUs. To add one, give it an `ALLOCATOR` and list that here."""

from kubectl_gpu_top.core.allocators import nvidia

ALL = (nvidia.ALLOCATOR,)
