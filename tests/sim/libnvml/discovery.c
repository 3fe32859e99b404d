/* Puts real processes on simulated devices, as the SIM_USE and SIM_GRANTED variables in their environment ask. */
#include "sim.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

/* A scan opens a file per process, which would otherwise dominate the probe's measured cost. */
#define SCAN_INTERVAL_US 200000

struct marker { unsigned pid; char *use, *granted; };
static LIST(struct marker) markers;

static const char *variable(const char *environment, size_t size, const char *prefix) {
    size_t length = strlen(prefix);
    for (const char *entry = environment; entry < environment + size; entry += strlen(entry) + 1)
        if (!strncmp(entry, prefix, length)) return entry + length;
    return NULL;
}

static void read_marker(int proc, const char *pid) {
    static char environment[1 << 18];
    char path[300];
    snprintf(path, sizeof path, "%s/environ", pid);
    int file = openat(proc, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    ssize_t size = read(file, environment, sizeof environment - 1);
    close(file);
    if (size <= 0) return;
    environment[size] = '\0';
    const char *use = variable(environment, size, "SIM_USE=");
    if (use) (void)APPEND(markers, atoi(pid), strdup(use), strdup(variable(environment, size, "SIM_GRANTED=") ?: ""));
}

static void scan(void) {
    EACH(marker, markers) free(marker->use), free(marker->granted);
    markers.count = 0;
    DIR *proc = opendir("/proc");
    if (!proc) return;
    for (struct dirent *entry; (entry = readdir(proc));)
        if (isdigit((unsigned char)entry->d_name[0])) read_marker(dirfd(proc), entry->d_name);
    closedir(proc);
}

/* What follows a whole name is a replica suffix; "nvidia1" must match neither "nvidia10" nor "nvidia1/gi2". */
static bool starts_with_name(const char *id, const char *name) {
    size_t length = strlen(name);
    if (!length || strncmp(id, name, length)) return false;
    return !isalnum((unsigned char)id[length]) && strncmp(id + length, "/gi", 3);
}

static bool names_device(const char *id, const struct device *device) {
    char name[256];
    if (starts_with_name(id, text(device, "uuid") ?: "")) return true;
    if (!is_slice(device)) {
        snprintf(name, sizeof name, "nvidia%s", text(device, "minor") ?: "?");
        return starts_with_name(id, name);
    }
    const char *gi = text(device, "gi") ?: "?", *ci = text(device, "ci") ?: "?";
    snprintf(name, sizeof name, "MIG-%s/%s/%s", text(device->parent, "uuid") ?: "?", gi, ci);
    if (starts_with_name(id, name)) return true;
    snprintf(name, sizeof name, "nvidia%s/gi%s", text(device->parent, "minor") ?: "?", gi);
    return !strcmp(ci, "0") && starts_with_name(id, name);
}

static const char *next_item(const char *list) {
    const char *comma = strchr(list, ',');
    return comma ? comma + 1 : NULL;
}

static bool is_target(const char *target, const struct marker *marker, const struct device *device) {
    if (strcmp(target, "granted")) return names_device(target, device);
    for (const char *id = marker->granted; id; id = next_item(id))
        if (names_device(id, device)) return true;
    return false;
}

static void attach(const struct marker *marker, struct device *device) {
    for (const char *use = marker->use; use; use = next_item(use)) {
        char target[128];
        struct process p = {.pid = marker->pid, .kinds = COMPUTE, .discovered = true};
        int parts = sscanf(use, "%127[^:,]:%lf:%u:%u", target, &p.memory_mib, &p.percent[SM], &p.percent[ENCODER]);
        if (parts < 3 || !is_target(target, marker, device)) continue;
        *APPEND(device->processes, 0) = p;
        return;
    }
}

static void refresh(struct device *device) {
    while (device->processes.count && device->processes.items[device->processes.count - 1].discovered)
        device->processes.count--;
    EACH(marker, markers) attach(marker, device);
    EACH(slice, device->children) refresh(*slice);
}

void discover_processes(void) {
    static uint64_t scanned_us;
    if (!number(driver, "discover")) return;
    bool stale = now_us() - scanned_us >= SCAN_INTERVAL_US;
    if (stale) scan(), scanned_us = now_us();
    /* The note lives in the tree, so it vanishes with the processes when the configuration is read again. */
    bool attached = text(driver, "markers_attached");
    if (attached && !stale) return;
    EACH(card, driver->children) refresh(*card);
    if (!attached) (void)APPEND(driver->settings, strdup("markers_attached"), strdup("1"));
}
