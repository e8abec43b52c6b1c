// Resizing: taps.c weighs the inputs, and linear.c and antialias.c apply the weights.
#pragma once

#include "rows.h"

// _kernel.py has the same numbers.
typedef enum {
    NO_FILTER,
    LINEAR,    // OpenCV's bilinear.
    TRIANGLE,  // Pillow's bilinear.
    CUBIC,     // Pillow's bicubic.
    BOX,       // And its others.
    HAMMING,
    LANCZOS,
    TORCH_TRIANGLE,  // torch's for bytes: Pillow's, with the weights rounded to 16 bits.
    TORCH_CUBIC,
} Filter;

// Along one axis, output i is the sum of weights[i * each + t] * input[first[i] + t].
typedef struct {
    int start, inputs;  // The stretch that is read. `first` counts from its start.
    int outputs;
    int each;  // Even. Taps past the last input have no weight.
    // Both are filled up to a multiple of 16 outputs.
    int *first;
    int *weights;
} Taps;

// For `count` outputs from `start` on, of an axis that goes from `old_size` to `new_size`.
// With NO_FILTER there are no weights.
bool make_taps(Call *call, Taps *taps, Filter filter, bool vertical, int old_size, int new_size,
               int start, int count);

// For AVX2, where the first two taps of eight outputs are: in 16 bytes from each of `offsets`, at
// the places that `shuffle` gives, which also widens them to 16 bits.
typedef struct {
    uint8_t shuffle[32];
    ptrdiff_t offsets[2];
} Gather;

// Whether the outputs lie close enough together for that.
bool can_gather(const Taps *taps);
Gather *make_gathers(Call *call, const Taps *taps);

// `source` holds just the stretches that are read.
Rows *linear_rows(Call *call, Rows *source, const Taps *down, const Taps *across);
Rows *filtered_across(Call *call, Rows *source, const Taps *taps);
Rows *filtered_down(Call *call, Rows *source, const Taps *taps);
