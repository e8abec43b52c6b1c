// Reads the bits of a scan, from a copy of its data that has no stuffing and no markers.
#pragma once

#include <string.h>

#include "huffman.h"

// Zeros after the data. The reader's place is checked only after each block, which may begin 8
// bytes past the end. The reader runs 8 bytes ahead of what it has used, and loads 8 from there.
enum { PADDING = 512, MOST_BITS_OF_BLOCK = 8 * (PADDING - 3 * 8) };

// Copies a scan's data, and PADDING. `starts` gets the offset of each interval, and of the end.
// Returns the marker after the scan, or NULL unless the restart markers are just those due.
const uint8_t *unstuff(const uint8_t *in, const uint8_t *end, uint8_t *data, uint32_t *starts,
                       int intervals);

// `state` has the form of a Step: the coefficients left in the block << 8 | the bits left. So one
// subtraction takes a step, and tells whether it fits the block.
typedef struct {
    const uint8_t *next;
    uint64_t bits;  // The next ones are at the top.
    uint32_t state;
} Reader;

// Makes all 64 bits valid, and counts at least 56.
INLINE void refill(Reader *r) {
    uint64_t word;
    memcpy(&word, r->next, sizeof word);
    r->bits |= __builtin_bswap64(word) >> (r->state & 63);
    r->next += (~r->state & 56) >> 3;
    r->state |= 56;
}

INLINE Reader reader_at(const uint8_t *start) {
    Reader r = {.next = start};
    refill(&r);
    return r;
}

// Whether it is certain to have used bits past `end`: cheap enough for every block.
INLINE bool is_far_past(const Reader *r, const uint8_t *end) { return RARELY(r->next > end + 8); }
INLINE bool is_past(const Reader *r, const uint8_t *end) {
    return r->next - (r->state & 63) / 8 > end;
}

// Shifts the step's bits out, and returns those of the last that `mask` has.
INLINE uint32_t take_masked(Reader *r, uint32_t step, uint32_t mask) {
    const uint64_t bits = r->bits;
    r->bits = bits << (step & 63);
    return (uint32_t)(bits >> (-step & 63)) & mask;
}

// The same, as the value that they stand for.
INLINE int16_t take_value(Reader *r, uint32_t step, uint32_t mask) {
    return VALUES[take_masked(r, step, mask) + mask];
}

// Refills, and looks the next symbol up. For a code that does not exist it gives NO_STEP.
INLINE uint32_t next_entry(Reader *r, const Code *code) {
    const uint32_t entry = code->short_codes[r->bits >> (64 - SYMBOL_BITS)];
    refill(r);
    return RARELY(!entry) ? long_entry(code, r->bits >> 48) : entry;
}
