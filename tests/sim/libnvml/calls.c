/* What every call goes through: the lock, initialisation, handles and injected faults. */
#include "sim.h"

#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned initialisations;

static struct device *resolve(handle target) {
    if (target == DRIVER) return driver;
    size_t index = (target >> 16) - 1, position = target & 0xFFFF;
    if (index >= driver->children.count) return NULL;
    struct device *card = driver->children.items[index];
    if (!position) return card;
    return position <= card->children.count ? card->children.items[position - 1] : NULL;
}

static const char *find_fault(const struct device *device, const char *name) {
    EACH(entry, device->faults)
        if (!strcmp(entry->key, name)) return entry->value;
    return NULL;
}

/* The most specific entry wins, so that a code of 0 exempts one call from a wider fault. */
static const char *choose_fault(const struct device *device, const char *name) {
    char family[128], versioned[136];
    snprintf(family, sizeof family, "%.*s", (int)strcspn(name, "_"), name);
    snprintf(versioned, sizeof versioned, strchr(name, '_') ? "%s" : "%s_v1", name);
    if (!strcmp(name, "nvmlDeviceGetTemperatureV")) strcpy(versioned, name), strcpy(family, "nvmlDeviceGetTemperature");

    for (const struct device *owner = device; owner; owner = owner->parent) {
        /* A card can refuse a call that its slices answer; only the loss of the whole card reaches them. */
        bool inherits_names = !(is_slice(device) && owner == device->parent);
        const char *action = NULL;
        if (inherits_names) action = find_fault(owner, versioned) ?: find_fault(owner, family);
        if ((action = action ?: find_fault(owner, "*"))) return action;
    }
    return "0";
}

int fault(const struct device *device, const char *name) {
    const char *action = choose_fault(device, name);
    if (!strcmp(action, "hang")) {
        pthread_mutex_unlock(&lock); /* One stuck card must not stop the threads that read the others. */
        for (;;) pause();
    }
    if (!strcmp(action, "crash")) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    return atoi(action);
}

struct call enter(const char *name, handle target) {
    pthread_mutex_lock(&lock);
    reload_config();
    if (!initialisations && strcmp(name, "nvmlInit")) return (struct call){UNINITIALIZED, NULL};
    if (!driver) return (struct call){DRIVER_NOT_LOADED, NULL};
    struct device *device = resolve(target);
    return (struct call){device ? fault(device, name) : INVALID_ARGUMENT, device};
}

void leave(struct call *call) {
    (void)call;
    pthread_mutex_unlock(&lock);
}

int copy_text(const struct device *device, const char *key, char *out, unsigned size) {
    const char *value = text(device, key);
    if (!value) return NOT_SUPPORTED;
    if (strlen(value) >= size) return INSUFFICIENT_SIZE;
    strcpy(out, value);
    return SUCCESS;
}

int copy_number(const struct device *device, const char *key, unsigned *out) {
    if (!text(device, key)) return NOT_SUPPORTED;
    *out = number(device, key);
    return SUCCESS;
}

static int initialise(void) {
    ENTER_AS("nvmlInit", DRIVER);
    initialisations++;
    return SUCCESS;
}

int nvmlInit(void) { return initialise(); }
int nvmlInit_v2(void) { return initialise(); }
int nvmlInitWithFlags(unsigned flags __attribute__((unused))) { return initialise(); }

int nvmlShutdown(void) {
    ENTER(DRIVER);
    initialisations--;
    return SUCCESS;
}

const char *nvmlErrorString(int code) {
    switch (code) {
    case SUCCESS: return "Success";
    case UNINITIALIZED: return "Uninitialized";
    case INVALID_ARGUMENT: return "Invalid Argument";
    case NOT_SUPPORTED: return "Not Supported";
    case 4: return "Insufficient Permissions";
    case NOT_FOUND: return "Not Found";
    case INSUFFICIENT_SIZE: return "Insufficient Size";
    case DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case 15: return "GPU is lost";
    case 16: return "GPU requires reset";
    case 18: return "Driver/library version mismatch";
    case VERSION_MISMATCH: return "Argument version mismatch";
    default: return "Unknown Error";
    }
}
