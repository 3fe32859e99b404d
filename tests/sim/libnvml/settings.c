/* What can be set on a card, and how worn it is. */
#include "sim.h"

#define SRAM_V1 0x1000068
#define REPAIR_V1 0x100000C
#define UNREPAIRABLE_V1 0x1000008
#define MEMORY_CLOCK 2

struct sram { unsigned version; uint64_t parity, secded, others[9]; unsigned exceeded; };
struct feature { unsigned code, state; char info[128], product[128]; unsigned enabled, expiry[4]; };
struct features { int supported; unsigned count; struct feature each[3]; };

static int copy_items(const struct device *device, const char *key, unsigned count, unsigned *out) {
    if (!text(device, key)) return NOT_SUPPORTED;
    for (unsigned position = 0; position < count; position++) out[position] = item(device, key, position);
    return SUCCESS;
}

static int copy_milliwatts(const struct device *device, const char *key, unsigned *out) {
    if (!text(device, key)) return NOT_SUPPORTED;
    *out = number(device, key) * 1000 + 0.5;
    return SUCCESS;
}

#define CLOCK_CALL(name, key) \
    int name(handle target, unsigned clock, unsigned *out) { \
        ENTER(target); \
        if (!text(device, key)) return NOT_SUPPORTED; \
        *out = item(device, key, clock == MEMORY_CLOCK); \
        return SUCCESS; \
    }

CLOCK_CALL(nvmlDeviceGetClockInfo, "clocks")
CLOCK_CALL(nvmlDeviceGetMaxClockInfo, "max_clocks")
CLOCK_CALL(nvmlDeviceGetApplicationsClock, "application_clocks")
CLOCK_CALL(nvmlDeviceGetDefaultApplicationsClock, "default_application_clocks")
NUMBER_CALL(nvmlDeviceGetDefaultEccMode, "ecc_mode_default")
TEXT_CALL(nvmlDeviceGetBoardPartNumber, "part_number")
TEXT_CALL(nvmlDeviceGetInforomImageVersion, "inforom_version")

int nvmlDeviceGetEccMode(handle target, unsigned *current, unsigned *pending) {
    ENTER(target);
    return copy_number(device, "ecc_mode", current) ?: copy_number(device, "ecc_mode_pending", pending);
}

int nvmlDeviceGetPowerManagementDefaultLimit(handle target, unsigned *out) {
    ENTER(target);
    return copy_milliwatts(device, "default_power_limit_w", out);
}

int nvmlDeviceGetPowerManagementLimit(handle target, unsigned *out) {
    ENTER(target);
    return copy_milliwatts(device, "power_limit_w", out);
}

int nvmlDeviceGetGspFirmwareMode(handle target, unsigned *enabled, unsigned *by_default) {
    ENTER(target);
    *by_default = 1;
    return copy_number(device, "gsp", enabled);
}

int nvmlDeviceGetGridLicensableFeatures_v4(handle target, struct features *out) {
    ENTER(target);
    *out = (struct features){.supported = 1, .count = 2};
    return copy_number(device, "licensed", &out->each[1].state);
}

int nvmlDeviceValidateInforom(handle target) {
    ENTER(target);
    return !text(device, "inforom_corrupt") ? NOT_SUPPORTED : number(device, "inforom_corrupt") ? CORRUPTED_INFOROM : SUCCESS;
}

int nvmlDeviceGetRowRemapperHistogram(handle target, unsigned *banks) {
    ENTER(target);
    return copy_items(device, "spare_rows", 5, banks);
}

int nvmlDeviceGetSramEccErrorStatus(handle target, struct sram *out) {
    ENTER(target);
    unsigned values[3];
    int status = out->version == SRAM_V1 ? copy_items(device, "sram_errors", 3, values) : VERSION_MISMATCH;
    if (!status) *out = (struct sram){SRAM_V1, values[0], values[1], {0}, values[2]};
    return status;
}

int nvmlDeviceGetRepairStatus(handle target, unsigned *out) {
    ENTER(target);
    return out[0] == REPAIR_V1 ? copy_items(device, "repair_pending", 2, out + 1) : VERSION_MISMATCH;
}

int nvmlDeviceGetUnrepairableMemoryFlag_v1(handle target, unsigned *out) {
    ENTER(target);
    return out[0] == UNREPAIRABLE_V1 ? copy_number(device, "unrepairable", out + 1) : VERSION_MISMATCH;
}
