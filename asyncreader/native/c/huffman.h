// Lookup tables for a Huffman code, indexed by the next bits of the scan.
//
// Each lookup must wait for the one before it, so speed comes from taking several symbols with one.
#pragma once

#include "base.h"
#include "symbols.h"

enum { LONGEST_STEP = 17, MOST_PAIR_BITS = 11, MOST_SKIP_BITS = 12 };

// Two coefficients at a time. The first lies wholly within the index, but of the second only the
// code need do so. A lone coefficient counts as the second, with a gap of 0.
typedef struct {
    Step steps[(1 << MOST_PAIR_BITS) + FILL];
    uint16_t second_mask[(1 << MOST_PAIR_BITS) + FILL];  // Its value ends the step.
    uint8_t first[2 * ((1 << MOST_PAIR_BITS) + FILL)];   // The gap to the second, and the value.
} Pairs;

// As many coefficients as the index shows, without their values.
typedef struct {
    Step steps[(1 << MOST_SKIP_BITS) + FILL];
} Skips;

// For the AC scans of a progressive file, one symbol at a time. An entry is a mask for the bits
// after the code << 16 | how far it advances << 8 | all its bits. It is 0 where the code is longer.
enum { BAND_BITS = 10, ENDS_BAND = 128, NO_ADVANCE = 255 };
typedef struct {
    uint32_t entries[(1 << BAND_BITS) + FILL];
    Code code;
    int largest_size;
} BandCode;

// `table` is a checked one from the header.
void make_code(Code *code, const uint8_t *table, bool is_dc);
void make_pairs(Pairs *pairs, const uint8_t *table, int bits);
void make_skips(Skips *skips, const uint8_t *table, int bits);
void make_band_code(BandCode *band, const uint8_t *table, int largest_size);
uint32_t long_band_entry(const BandCode *band, uint32_t top);

// The number that a value's bits stand for, at their mask + the bits.
extern const int16_t VALUES[4096];
