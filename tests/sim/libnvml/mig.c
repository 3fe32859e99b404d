/* Finding a card's MIG slices. */
#include "sim.h"

struct attributes {
    unsigned multiprocessors, copy_engines, decoders, encoders, jpeg_engines, optical_flow_engines;
    unsigned gpu_slices, compute_slices;
    uint64_t memory_mib;
};

int nvmlDeviceGetMigMode(handle target, unsigned *current, unsigned *pending) {
    ENTER(target);
    return copy_number(device, "mig_mode", current) ?: copy_number(device, "mig_mode", pending);
}

int nvmlDeviceGetMaxMigDeviceCount(handle target, unsigned *out) {
    ENTER(target);
    *out = text(device, "mig_mode") ? number(device, "max_slices") : 0;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(handle target, unsigned index, handle *out) {
    ENTER(target);
    if (!text(device, "mig_mode")) return NOT_SUPPORTED;
    if (index >= number(device, "max_slices")) return INVALID_ARGUMENT;
    EACH(slice, device->children) {
        if (number(*slice, "index") != index) continue;
        *out = SLICE_HANDLE(target, slice - device->children.items);
        return fault(*slice, __func__);
    }
    return NOT_FOUND;
}

int nvmlDeviceGetAttributes_v2(handle target, struct attributes *out) {
    ENTER(target);
    if (!is_slice(device)) return NOT_SUPPORTED;
    *out = (struct attributes){
        .multiprocessors = number(device, "multiprocessors"),
        .copy_engines = number(device, "gpu_slices"),
        .gpu_slices = number(device, "gpu_slices"),
        .compute_slices = number(device, "compute_slices"),
        .memory_mib = number(device, "memory_total_mib"),
    };
    return SUCCESS;
}
