// Pixels that a library has unpacked: a PNG's inflated rows, or a decoded WebP.
#pragma once

#include "rows.h"

// _raster.py packs it.
typedef struct {
    int32_t height, width;
    int32_t channels;    // 1: an index into `palette`. 2: grey and alpha. 3: RGB. 4: RGB and alpha.
    int32_t depth;       // The bits of an index: 1, 2, 4 or 8. All other samples have 8.
    int32_t filtered;    // As in a PNG, each row begins with the number of its filter.
    int32_t plain_grey;  // Each index is its own grey level, and is opaque.
    int32_t blends;      // Pixels are laid on `background`. Otherwise alpha is dropped.
    int32_t background[3];
    uint8_t palette[256][4];
} Raster;
MIRRORED(Raster, "<10i1024s", 1064);

// The first `width` pixels of a row.
INLINE int row_bytes(const Raster *raster, int width) {
    return (width * raster->channels * raster->depth + 7) / 8;
}

typedef struct {
    const uint8_t *start;
    ptrdiff_t pitch;
} Plane;

// Undoes a PNG's filters. `plane` gets the rows of `box`, from their first byte to its right edge.
Outcome unfilter(Call *call, const Raster *raster, const uint8_t *data, Box box, Plane *plane);

// The pixels of `box`. Its rows may be read in any order.
Outcome raster_rows(Call *call, const Raster *raster, Bytes data, Box box, bool bgr, Rows **rows);
