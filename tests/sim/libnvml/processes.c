/* Process lists in their three layouts, and utilisation per process. */
#include "sim.h"

/* Each older layout is a prefix of this one. */
struct record { unsigned pid; uint64_t memory_bytes; unsigned gi, ci; uint64_t protected_bytes; };
enum { V1_BYTES = 16, V2_BYTES = 24, EARLY_535_BYTES = 32 };

struct activity { unsigned pid; uint64_t time_us; unsigned sm, memory, encoder, decoder; };
struct output { char *next; size_t record_bytes; unsigned capacity, count; };

/* Counts past the capacity, because the caller is told how much room it would have needed. */
static void emit(struct output *output, const void *record) {
    if (output->count++ >= output->capacity) return;
    memcpy(output->next, record, output->record_bytes);
    output->next += output->record_bytes;
}

static int finish(const struct output *output, unsigned *count) {
    *count = output->count;
    return output->count > output->capacity ? INSUFFICIENT_SIZE : SUCCESS;
}

static void emit_processes(struct output *output, const struct device *device, unsigned kind) {
    EACH(process, device->processes) {
        if (!(process->kinds & kind)) continue;
        struct record record = {.pid = process->pid, .memory_bytes = UINT64_MAX, .gi = NO_INSTANCE, .ci = NO_INSTANCE};
        if (process->memory_mib >= 0) record.memory_bytes = process->memory_mib * MIB;
        if (is_slice(device)) record.gi = number(device, "gi"), record.ci = number(device, "ci");
        emit(output, &record);
    }
    EACH(slice, device->children) emit_processes(output, *slice, kind);
}

static int list(const struct device *device, unsigned kind, size_t record_bytes, unsigned *count, void *out) {
    struct output output = {out, record_bytes, out ? *count : 0, 0};
    discover_processes();
    emit_processes(&output, device, kind);
    return finish(&output, count);
}

#define LIST_CALL(name, kind, record_bytes) \
    int name(handle target, unsigned *count, void *out) { \
        ENTER(target); \
        return list(device, kind, record_bytes, count, out); \
    }
#define LIST_CALLS(name, kind) \
    LIST_CALL(name, kind, V1_BYTES) \
    LIST_CALL(name##_v2, kind, V2_BYTES) \
    LIST_CALL(name##_v3, kind, number(driver, "early_535") ? EARLY_535_BYTES : V2_BYTES)

LIST_CALLS(nvmlDeviceGetComputeRunningProcesses, COMPUTE)
LIST_CALLS(nvmlDeviceGetGraphicsRunningProcesses, GRAPHICS)
LIST_CALLS(nvmlDeviceGetMPSComputeRunningProcesses, MPS)

/* Rows of the kind that real drivers have returned: https://github.com/Syllo/nvtop/issues/110 */
static void emit_garbage(struct output *output, const struct device *device, uint64_t time_us) {
    emit(output, &(struct activity){.pid = 0, .time_us = 0, .sm = 37});
    EACH(process, device->processes)
        emit(output, &(struct activity){process->pid, time_us, 32767, 21845, 32767, 32767});
}

int nvmlDeviceGetProcessUtilization(handle target, struct activity *out, unsigned *count, uint64_t since_us) {
    ENTER(target);
    if (in_mig_mode(device) || !text(device, "utilization")) return NOT_SUPPORTED;
    struct output output = {(char *)out, sizeof *out, out ? *count : 0, 0};
    discover_processes();
    uint64_t time_us = now_us(), ring_start_us = time_us - 12000000;
    if (since_us >= time_us) return NOT_FOUND;
    if (since_us < ring_start_us) since_us = ring_start_us;
    double duty = (working_us(device, time_us) - working_us(device, since_us)) / (time_us - since_us);
    EACH(process, device->processes) {
        struct activity row = {process->pid, time_us, process->percent[SM] * duty + 0.5, 0,
                               process->percent[ENCODER] * duty + 0.5, process->percent[DECODER] * duty + 0.5};
        if (row.sm || row.encoder || row.decoder) emit(&output, &row);
    }
    if (number(device, "garbage_rows")) emit_garbage(&output, device, time_us);
    return output.count ? finish(&output, count) : NOT_FOUND;
}

/* Callers tell the _v3 layout from which of these two the library exports. */
int nvmlDeviceGetConfComputeMemSizeInfo(handle target, void *out __attribute__((unused))) {
    ENTER(target);
    return NOT_SUPPORTED;
}

int nvmlDeviceGetRunningProcessDetailList(handle target, void *out __attribute__((unused))) {
    ENTER(target);
    return NOT_SUPPORTED;
}
