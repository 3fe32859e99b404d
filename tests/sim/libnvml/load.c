/* Works out a device's memory and activity from its base figures and its processes. */
#include "sim.h"

#include <time.h>

const char *const ENGINE_KEYS[ENGINES] = {"utilization", "encoder", "decoder"};

uint64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000ull + now.tv_nsec / 1000;
}

bool is_slice(const struct device *device) { return device->parent && device->parent->parent; }

bool in_mig_mode(const struct device *device) { return is_slice(device) || number(device, "mig_mode"); }

static const struct device *card_of(const struct device *device) { return is_slice(device) ? device->parent : device; }

bool is_working(const struct device *device, uint64_t time_us) {
    uint64_t period_us = number(card_of(device), "burst_period_us");
    return !period_us || time_us % period_us < number(card_of(device), "burst_busy_us");
}

/* A counter of the time spent in the busy part of the duty cycle; only differences mean anything. */
double working_us(const struct device *device, uint64_t time_us) {
    uint64_t period_us = number(card_of(device), "burst_period_us"), busy_us = number(card_of(device), "burst_busy_us");
    if (!period_us) return time_us;
    uint64_t phase_us = time_us % period_us;
    return time_us / period_us * busy_us + (phase_us < busy_us ? phase_us : busy_us);
}

/* Memory and engines belong to the GPU instance, so its compute instances all report the same totals. */
static bool contributes(const struct device *slice, const struct device *device) {
    return !is_slice(device) || number(slice, "gi") == number(device, "gi");
}

struct load { double memory_mib, percent[ENGINES]; };

static void add_processes(struct load *load, const struct device *device) {
    bool exact = number(card_of(device), "exact");
    EACH(process, device->processes) {
        if (exact && !process->discovered) continue;
        if (process->memory_mib > 0) load->memory_mib += process->memory_mib;
        for (int engine = 0; engine < ENGINES; engine++) load->percent[engine] += process->percent[engine];
    }
}

static struct load process_load(const struct device *device) {
    struct load load = {0};
    discover_processes();
    if (!is_slice(device)) add_processes(&load, device);
    EACH(slice, card_of(device)->children)
        if (contributes(*slice, device)) add_processes(&load, *slice);
    return load;
}

static const struct device *first_of_instance(const struct device *slice) {
    EACH(other, slice->parent->children)
        if (contributes(*other, slice)) return *other;
    return slice;
}

static double base_mib(const struct device *device) {
    if (is_slice(device)) return number(first_of_instance(device), "memory_used_mib");
    double total = number(device, "memory_used_mib");
    if (number(device, "exact")) return total;
    EACH(slice, device->children)
        if (first_of_instance(*slice) == *slice) total += base_mib(*slice);
    return total;
}

double used_mib(const struct device *device) { return base_mib(device) + process_load(device).memory_mib; }

unsigned busy_percent(const struct device *device, enum engine engine) {
    const struct device *base = is_slice(device) ? first_of_instance(device) : device;
    double percent = number(base, ENGINE_KEYS[engine]) + process_load(device).percent[engine];
    return percent < 100 ? percent : 100;
}
