// A progressive JPEG holds a band of each block's coefficients in one scan, and their lower bits in
// later ones. progressive.c walks the scans, and bands.c decodes their AC coefficients.
//
// A coefficient is named by how many come after it in zigzag order, as in PLACES. That is also its
// bit in a block's mask, so a scan runs through a mask from the top down.
#pragma once

#include "bits.h"
#include "jpeg.h"

typedef struct {
    ScanHeader header;
    Reader reader;
    const uint8_t *data;
    const uint32_t *start;  // Of the current interval in `data`. The next one is its end.
    int until_restart;
    int ended_blocks;  // So many more have no new coefficient in this band.
    uint16_t predictors[3];
    Code dc[3];
    BandCode ac;
} BandScan;

// Tables that depend on no file.
typedef struct {
    uint64_t set_bits[256];  // A byte for each bit that is set in the index: its number.
    uint8_t bit_counts[256];
    Block byte_of, bit_of;  // Where a mask has the bit for each place of a block.
} MaskTables;

void make_mask_tables(MaskTables *tables);

// A line of one component's blocks, within a row of MCUs.
typedef struct {
    Block *blocks;
    uint64_t *masks;             // Which coefficients of each block are not zero.
    int shift, each;             // An MCU has 1 << `shift` blocks of the line, and `each` in all.
    int wanted_from, wanted_to;  // Any other block may be left with wrong values.
    const MaskTables *tables;
} BlockLine;

INLINE int index_in(const BlockLine *line, int x) {
    return (x >> line->shift) * line->each + (x & ((1 << line->shift) - 1));
}

// Decodes blocks `x` to `end` of the line, which lie in one interval. False if the data is damaged.
bool read_band(BandScan *scan, const BlockLine *line, int x, int end);
bool read_band_avx2(BandScan *scan, const BlockLine *line, int x, int end);
