// Lookup tables for a Huffman code, indexed by the next bits of the scan.
//
// Each lookup must wait for the one before it, so speed comes from handling several symbols with
// one. A symbol is a run of zeros and a size, and is followed by that many bits of its value.
#pragma once

#include "base.h"

enum {
    SYMBOL_BITS = 8,
    MOST_PAIR_BITS = 11,
    MOST_SKIP_BITS = 12,
    LARGEST_AC_SIZE = 10,
    END_OF_BLOCK = 0x00,
    SIXTEEN_ZEROS = 0xF0,
    // In an `advance`, the low bits count coefficients. An end of block counts as one, since it
    // may stand only where there is room for another, and sets ENDS.
    ENDS = 128,
    NO_ENTRY = 255,
    // Tables are filled this many entries at a time, and have that much to spare.
    FILL = 16,
};

// One symbol at a time.
typedef struct {
    uint16_t short_codes[(1 << SYMBOL_BITS) + FILL];  // symbol << 8 | length, or 0 if longer.
    uint32_t limit[18];  // Codes of this length, left-aligned in 16 bits, lie below it.
    int offset[17];      // From a code of this length to its place in `symbols`.
    const uint8_t *symbols;
} Code;

// Two coefficients at a time. The first lies wholly within the index. Of the second only the code
// does. Where there is room for just one, it is the second, and overwrites the first.
typedef struct {
    uint8_t used[(1 << MOST_PAIR_BITS) + FILL];  // Bits, of both.
    uint8_t advance[(1 << MOST_PAIR_BITS) + FILL];
    uint8_t first_advance[(1 << MOST_PAIR_BITS) + FILL];
    int8_t first_value[(1 << MOST_PAIR_BITS) + FILL];
    uint16_t second_mask[(1 << MOST_PAIR_BITS) + FILL];  // Its value ends the used bits.
} Pairs;

// As many coefficients as the index shows, without their values.
typedef struct {
    uint8_t used[(1 << MOST_SKIP_BITS) + FILL];
    uint8_t advance[(1 << MOST_SKIP_BITS) + FILL];
} Skips;

// `table` is a checked one from the header.
void make_code(Code *code, const uint8_t *table);
void make_pairs(Pairs *pairs, const uint8_t *table, int bits);
void make_skips(Skips *skips, const uint8_t *table, int bits);

// Whether an AC symbol means anything in a baseline file.
INLINE bool is_valid_ac(int symbol) {
    const int size = symbol & 15;
    return size ? size <= LARGEST_AC_SIZE : symbol == END_OF_BLOCK || symbol == SIXTEEN_ZEROS;
}

// The number that a value's bits stand for. `mask` has a one for each of them.
INLINE int signed_value(int bits, int mask) { return bits - (mask & ((2 * bits - mask) >> 31)); }
