"""One file per way of handing out GPUs. To add one, give it an `ALLOCATOR` and list that here."""

from kubectl_gpu_top.core.attribution.allocators import (
    aliyun,
    amd,
    dra,
    gke,
    hami,
    intel,
    kai,
    kubevirt,
    nvidia,
    volcano,
)

ALL = (
    nvidia.ALLOCATOR,
    gke.ALLOCATOR,
    hami.ALLOCATOR,
    volcano.ALLOCATOR,
    aliyun.ALLOCATOR,
    kai.ALLOCATOR,
    dra.ALLOCATOR,
    amd.ALLOCATOR,
    intel.ALLOCATOR,
    kubevirt.ALLOCATOR,
)
