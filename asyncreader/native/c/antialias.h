// One pass of Pillow's resize, as antialias.c and antialias_avx512.c share it.
#pragma once

#include "resize.h"

typedef struct {
    Rows rows;
    Rows *source;
    const Taps *taps;
    Row *held;  // Across, one row. Down, a ring of the latest `taps->each`.
    int rows_read;
    const Row **window;  // Down, the row for each tap.
    // For AVX2.
    const Gather *gathers;
    int16_t *high, *low;
    // For AVX-512.
    uint32_t *places, *digits;
} Pass;

INLINE void fill_window(Pass *self, int y) {
    const int each = self->taps->each, first = self->taps->first[y];
    for (; self->rows_read < smaller(first + each, self->source->height); ++self->rows_read)
        self->source->read(self->source, self->rows_read, self->held + self->rows_read % each);
    for (int t = 0, slot = first % each; t < each; ++t, slot = slot + 1 < each ? slot + 1 : 0)
        self->window[t] = self->held + slot;
}

// Whether each sixteen outputs lie close enough together for AVX-512.
bool can_permute(const Taps *taps);
// These finish setting a pass up. False if there is no memory.
bool use_avx512_across(Call *call, Pass *self);
bool use_avx512_down(Call *call, Pass *self);
