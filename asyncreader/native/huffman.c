// Builds the tables of huffman.h.
//
// Codes are canonical: in the order in which the header lists them, they fill a table from its
// start. So every loop here writes forwards, FILL entries at a time, and what it writes too many
// is overwritten by the next.
#include "huffman.h"

#include <string.h>

INLINE void fill(uint8_t *out, int value, int count) {
    for (int i = 0; i < count; i += FILL) memset(out + i, value, FILL);
}

INLINE void fill_wide(uint16_t *out, int value, int count) {
    for (int i = 0; i < count; i += FILL)
        for (int j = 0; j < FILL; ++j) out[i + j] = (uint16_t)value;
}

INLINE int advance_of(int symbol) {
    if (!is_valid_ac(symbol)) return NO_ENTRY;
    return symbol == END_OF_BLOCK ? ENDS + 1 : (symbol >> 4) + 1;
}

void make_code(Code *code, const uint8_t *table) {
    code->symbols = table + 16;
    int at = 0;
    for (int length = 1, next = 0, number = 0; length <= 16; ++length, next *= 2) {
        const int count = table[length - 1];
        for (int i = 0; length <= SYMBOL_BITS && i < count; ++i) {
            const int span = 1 << (SYMBOL_BITS - length);
            fill_wide(code->short_codes + at, code->symbols[number + i] << 8 | length, span);
            at += span;
        }
        code->offset[length] = number - next;
        number += count;
        next += count;
        code->limit[length] = (uint32_t)next << (16 - length);
    }
    code->limit[17] = UINT32_MAX;
    fill_wide(code->short_codes + at, 0, (1 << SYMBOL_BITS) - at);
}

// What may follow a first symbol: the table for the n bits that it leaves starts at entry 1 << n.
// An entry is all zeros where they show no valid code.
typedef struct {
    uint8_t used[(1 << MOST_SKIP_BITS) + FILL];
    uint8_t advance[(1 << MOST_SKIP_BITS) + FILL];
    uint16_t mask[(1 << MOST_PAIR_BITS) + FILL];
} Rest;

static void make_seconds(Rest *rest, const uint8_t *table, int bits) {
    const uint8_t *symbols = table + 16;
    int at = 1 << bits;
    for (int length = 1; length <= bits; ++length) {
        for (int i = 0, span = 1 << (bits - length); i < table[length - 1]; ++i, at += span) {
            const int symbol = *symbols++, size = symbol & 15, valid = is_valid_ac(symbol);
            fill(rest->used + at, valid ? length + size : 0, span);
            fill(rest->advance + at, valid ? advance_of(symbol) : 0, span);
            fill_wide(rest->mask + at, valid ? (1 << size) - 1 : 0, span);
        }
    }
    fill(rest->used + at, 0, (2 << bits) - at);
    fill(rest->advance + at, 0, (2 << bits) - at);
    fill_wide(rest->mask + at, 0, (2 << bits) - at);
}

// The entries of one first coefficient, with each second that fits in the `left` bits after it.
INLINE void add_pairs(Pairs *restrict pairs, int at, const Rest *restrict rest, int left,
                      uint8_t used, uint8_t advance, uint16_t mask) {
    for (int i = 0; i < 1 << left; i += FILL) {
        for (int j = 0; j < FILL; ++j) {
            const ptrdiff_t from = (ptrdiff_t)(1 << left) + i + j, to = (ptrdiff_t)at + i + j;
            pairs->used[to] = used + rest->used[from];
            pairs->advance[to] = advance + rest->advance[from];
            pairs->second_mask[to] = rest->mask[from] | (rest->used[from] ? 0 : mask);
        }
    }
}

void make_pairs(Pairs *pairs, const uint8_t *table, int bits) {
    Rest rest;
    for (int left = 1; left < bits; ++left) make_seconds(&rest, table, left);
    const uint8_t *symbols = table + 16;
    int at = 0;
    for (int length = 1; length <= bits; ++length) {
        for (int i = 0, span = 1 << (bits - length); i < table[length - 1]; ++i, at += span) {
            const int symbol = *symbols++, size = symbol & 15, mask = (1 << size) - 1;
            const int advance = advance_of(symbol), left = bits - length - size;
            fill(pairs->first_advance + at, advance & ~ENDS, span);
            if (advance & ENDS || left <= 0 || mask > INT8_MAX) {
                fill(pairs->used + at, length + size, span);
                fill(pairs->advance + at, advance, span);
                fill((uint8_t *)pairs->first_value + at, 0, span);
                fill_wide(pairs->second_mask + at, mask, span);
                continue;
            }
            for (int value = 0; value <= mask; ++value) {
                const int start = at + (value << left);
                fill((uint8_t *)pairs->first_value + start, signed_value(value, mask), 1 << left);
                add_pairs(pairs, start, &rest, left, length + size, advance, mask);
            }
        }
    }
    fill(pairs->advance + at, NO_ENTRY, (1 << bits) - at);
}

// The entries of one first coefficient, with all that fits in the `left` bits after it.
INLINE void add_skips(uint8_t *out_used, uint8_t *out_advance, const Rest *rest, int left,
                      uint8_t used, uint8_t advance) {
    for (int i = 0; i < 1 << left; i += FILL) {
        uint8_t more_used[FILL], more_advance[FILL];  // Copied, since the output may be `rest`.
        memcpy(more_used, rest->used + (1 << left) + i, FILL);
        memcpy(more_advance, rest->advance + (1 << left) + i, FILL);
        for (int j = 0; j < FILL; ++j) {
            const uint8_t fits = (advance + more_advance[j]) & 64 ? 0 : 255;  // Within one block.
            more_used[j] = used + (more_used[j] & fits);
            more_advance[j] = advance + (more_advance[j] & fits);
        }
        memcpy(out_used + i, more_used, FILL);
        memcpy(out_advance + i, more_advance, FILL);
    }
}

static void fill_skips(uint8_t *used, uint8_t *advances, const Rest *rest, const uint8_t *table,
                       int bits, int nothing) {
    const uint8_t *symbols = table + 16;
    int at = 0;
    for (int length = 1; length <= bits; ++length) {
        for (int i = 0, span = 1 << (bits - length); i < table[length - 1]; ++i, at += span) {
            const int symbol = *symbols++, size = symbol & 15;
            const int advance = advance_of(symbol), left = bits - length - size;
            if (advance & ENDS || left <= 0) {
                fill(used + at, advance == NO_ENTRY ? 0 : length + size, span);
                fill(advances + at, advance == NO_ENTRY ? nothing : advance, span);
                continue;
            }
            for (int start = at; start < at + span; start += 1 << left)
                add_skips(used + start, advances + start, rest, left, length + size, advance);
        }
    }
    fill(used + at, 0, (1 << bits) - at);
    fill(advances + at, nothing, (1 << bits) - at);
}

void make_skips(Skips *skips, const uint8_t *table, int bits) {
    Rest rest;
    for (int left = 1; left < bits; ++left)
        fill_skips(rest.used + (1 << left), rest.advance + (1 << left), &rest, table, left, 0);
    fill_skips(skips->used, skips->advance, &rest, table, bits, NO_ENTRY);
}
