// One image as pack.c leaves it for a device, which takes this file too.
//
// A packed image is a `Packed`, followed by the arrays that it names by their offsets from its
// start. pack.c has checked every number in the `Packed`. A device trusts nothing in the arrays.
#pragma once

#include <stdint.h>

// A place in the scan where decoding can begin, at the start of an MCU.
typedef struct {
    uint32_t bit;  // In the data without its stuffing.
    uint16_t predictors[3], unused;
} EntryPoint;

// One axis of the resize, as `Taps` of resize.h. If `each` is 0, it is not resized.
typedef struct {
    int32_t inputs, outputs, each;
    uint32_t first_at, weights_at;
} PackedAxis;

typedef struct {
    // The MCUs to decode. Each row of them has an entry point for every `span`.
    int32_t components, h, v;
    int32_t mcu_rows, mcu_columns, span;
    uint32_t entry_points_at, dc_at[3], ac_at[3];
    uint32_t words_at, words, first_word;  // The stretch of the data that they lie in.
    uint8_t quantisation[3][64];           // In zigzag order.

    // The chroma samples that belong to the image, and whether they are interpolated or repeated.
    int32_t chroma_rows, chroma_columns, interpolates;

    // The resize's first input among the decoded samples, and the way from it to the next: 1 or -1.
    int32_t top, left, row_step, column_step;
    int32_t transposed, bgr;

    PackedAxis down, across;
    int32_t linear, down_first;

    // Where the resized pixels lie in the result before it is flipped, and what surrounds them.
    int32_t place_top, place_left, fill[3];
    int32_t flip_rows, flip_columns;
} Packed;

// What a packed image asks of a device. _kernel.py has the same fields.
typedef struct {
    int64_t bytes;
    int64_t scratch_bytes;  // For its samples, and then its pixels between two passes.
    int64_t entry_points;
    int64_t between;  // The number of those pixels, which take four bytes each.
} Needs;
