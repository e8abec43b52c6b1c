// The memory of one call.
#include <stdlib.h>

#include "base.h"

enum { ALIGNMENT = 64 };

void *allocate(Call *call, size_t size) {
    if (call->allocations == sizeof call->allocated / sizeof *call->allocated) return NULL;
    char *memory = malloc(size + ALIGNMENT - 1);
    if (!memory) return NULL;
    call->allocated[call->allocations++] = memory;
    return memory + -(uintptr_t)memory % ALIGNMENT;
}

void release(Call *call) {
    while (call->allocations) free(call->allocated[--call->allocations]);
}
