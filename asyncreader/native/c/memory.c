// The memory of one call.
#include <stdlib.h>

#include "base.h"

enum { ALIGNMENT = 64 };

void *allocate(Call *call, size_t size) {
    void **link = malloc(sizeof *link + size + ALIGNMENT - 1);
    if (!link) return NULL;
    *link = call->latest;
    call->latest = link;
    char *memory = (char *)(link + 1);
    return memory + -(uintptr_t)memory % ALIGNMENT;
}

void release(Call *call) {
    for (void **link; (link = call->latest); free(link)) call->latest = *link;
}
