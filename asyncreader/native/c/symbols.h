// A Huffman code, read one symbol at a time. Devices take this file too.
//
// A symbol is a run of zeros and a size, and is followed by that many bits of its value.
#pragma once

#include <stdint.h>

#include "arithmetic.h"

// A step is what some symbols take together: coefficients << 8 | bits. An end of block counts as
// one coefficient, since it may stand only where there is room for another, and also sets ENDS.
typedef uint16_t Step;
enum { ENDS = 0x8000, NO_STEP = 0xFF00 };

enum {
    SYMBOL_BITS = 8,
    // Tables are filled this many entries at a time, and have that much to spare.
    FILL = 8,
};

// An entry is a mask for the symbol's value << 16 | its step.
typedef struct Code {
    uint32_t short_codes[(1 << SYMBOL_BITS) + FILL];  // 0 where the code is longer.
    uint32_t limit[17];  // Codes of this length, left-aligned in 16 bits, lie below it.
    int32_t offset[17];  // From a code of this length to its place in `symbols`.
    int32_t is_dc;
    uint8_t symbols[256];
} Code;

ARITHMETIC unsigned mask_of(int symbol) { return (1u << (symbol & 15)) - 1; }

// NO_STEP for a symbol that means nothing in a baseline file.
ARITHMETIC unsigned ac_step(int symbol, int length) {
    const int run = symbol >> 4, size = symbol & 15;
    if (!symbol) return ENDS | 1 << 8 | length;
    return (size ? size <= 10 : run == 15) ? (run + 1) << 8 | (length + size) : (int)NO_STEP;
}

ARITHMETIC uint32_t entry_of(const Code *code, int symbol, int length) {
    return mask_of(symbol) << 16 | (code->is_dc ? 0u + length + symbol : ac_step(symbol, length));
}

// For the next 16 bits, where `short_codes` has 0: the code's length, or 17 if it does not exist.
ARITHMETIC int long_length(const Code *code, uint32_t top) {
    int length = SYMBOL_BITS + 1;
    while (length <= 16 && top >= code->limit[length]) ++length;
    return length;
}

ARITHMETIC int long_symbol(const Code *code, uint32_t top, int length) {
    return code->symbols[(uint8_t)((top >> (16 - length)) + code->offset[length])];
}

// NO_STEP for a code that does not exist.
ARITHMETIC uint32_t long_entry(const Code *code, uint32_t top) {
    const int length = long_length(code, top);
    if (length > 16) return NO_STEP;
    return entry_of(code, long_symbol(code, top, length), length);
}
