// Lookup tables for a Huffman code, indexed by the next bits of the scan.
//
// A symbol is a run of zeros and a size, and is followed by that many bits of its value. Each
// lookup must wait for the one before it, so speed comes from taking several symbols with one.
#pragma once

#include "base.h"

// A step is what some symbols take together: coefficients << 8 | bits. An end of block counts as
// one coefficient, since it may stand only where there is room for another, and also sets ENDS.
typedef uint16_t Step;
enum { ENDS = 0x8000, NO_STEP = 0xFF00, LONGEST_STEP = 17 };

enum {
    SYMBOL_BITS = 8,
    MOST_PAIR_BITS = 11,
    MOST_SKIP_BITS = 12,
    // Tables are filled this many entries at a time, and have that much to spare.
    FILL = 8,
};

// One symbol at a time. An entry is a mask for its value << 16 | its step.
typedef struct {
    uint32_t short_codes[(1 << SYMBOL_BITS) + FILL];  // 0 where the code is longer.
    uint32_t limit[18];  // Codes of this length, left-aligned in 16 bits, lie below it.
    int offset[17];      // From a code of this length to its place in `symbols`.
    const uint8_t *symbols;
    bool is_dc;
} Code;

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

// `table` is a checked one from the header.
void make_code(Code *code, const uint8_t *table, bool is_dc);
void make_pairs(Pairs *pairs, const uint8_t *table, int bits);
void make_skips(Skips *skips, const uint8_t *table, int bits);

// The number that a value's bits stand for, at their mask + the bits.
extern const int16_t VALUES[4096];

INLINE unsigned mask_of(int symbol) { return (1u << (symbol & 15)) - 1; }

// NO_STEP for a symbol that means nothing in a baseline file.
INLINE unsigned ac_step(int symbol, int length) {
    const int run = symbol >> 4, size = symbol & 15;
    if (!symbol) return ENDS | 1 << 8 | length;
    return (size ? size <= 10 : run == 15) ? (run + 1) << 8 | (length + size) : NO_STEP;
}

INLINE uint32_t entry_of(const Code *code, int symbol, int length) {
    return mask_of(symbol) << 16 | (code->is_dc ? 0u + length + symbol : ac_step(symbol, length));
}
