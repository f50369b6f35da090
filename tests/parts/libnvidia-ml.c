/* Stands in for the calls of NVML that read a card's energy, as nvml.h describes them.
 * Each card draws WATTS. With 0 it has no counter, like a card from before Volta. */
#include <string.h>
#include <time.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6 };
/* Both are wider than 32 bits, so that a caller who cuts one short is found out. */
static void *const CARD = (void *)0x7f0000000040;
static const unsigned long long SINCE_LOADED = 1ULL << 40;
static int users;

int nvmlInit_v2(void) { return users++, SUCCESS; }

int nvmlShutdown(void) { return users ? (users--, SUCCESS) : UNINITIALIZED; }

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
    if (!users) return UNINITIALIZED;
    if (!uuid || !device) return INVALID_ARGUMENT;
    if (strncmp(uuid, "GPU-", 4)) return NOT_FOUND;
    *device = CARD;
    return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(void *device, unsigned long long *millijoules) {
    struct timespec now;
    if (!users) return UNINITIALIZED;
    if (device != CARD || !millijoules) return INVALID_ARGUMENT;
    if (!WATTS) return NOT_SUPPORTED;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = SINCE_LOADED + WATTS * (now.tv_sec * 1000ULL + now.tv_nsec / 1000000);
    return SUCCESS;
}
