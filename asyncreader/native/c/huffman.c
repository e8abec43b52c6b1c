// Builds the tables of huffman.h.
//
// Codes are canonical: in the order in which the header lists them, they fill a table from its
// start. So every loop here writes forwards, FILL entries at a time, and what it writes too many
// is overwritten by the next.
#include "huffman.h"

#include <string.h>

// Entry n - 1 is for the bits of n below its highest. Those that begin with 0 are negative.
#define HIGHEST(n) (1 << (31 - __builtin_clz(n)))
#define V1(n) (2 * (n) >= 3 * HIGHEST(n) ? (n)-HIGHEST(n) : (n) + 1 - 2 * HIGHEST(n))
#define V4(n) V1(n), V1(n + 1), V1(n + 2), V1(n + 3)
#define V16(n) V4(n), V4(n + 4), V4(n + 8), V4(n + 12)
#define V64(n) V16(n), V16(n + 16), V16(n + 32), V16(n + 48)
#define V256(n) V64(n), V64(n + 64), V64(n + 128), V64(n + 192)
#define V1024(n) V256(n), V256(n + 256), V256(n + 512), V256(n + 768)
const int16_t VALUES[4096] = {V1024(1), V1024(1025), V1024(2049), V1024(3073)};

typedef uint16_t Entries __attribute__((vector_size(2 * FILL)));

INLINE Entries load(const void *address) {
    Entries entries;
    memcpy(&entries, address, sizeof entries);
    return entries;
}

INLINE void store(void *address, Entries entries) { memcpy(address, &entries, sizeof entries); }

INLINE void fill(void *table, uint16_t value, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i += FILL) store((uint16_t *)table + i, (Entries){0} + value);
}

// Visits the codes of up to `bits` bits, each with the `span` entries from `at` on that it covers.
typedef struct {
    const uint8_t *table, *symbols;
    int bits, length, waiting, symbol;
    ptrdiff_t at, span;
} Walk;

INLINE Walk walk_codes(const uint8_t *table, int bits) {
    return (Walk){.table = table, .symbols = table + 16, .bits = bits};
}

INLINE bool next_code(Walk *walk) {
    walk->at += walk->span;
    for (; !walk->waiting; walk->waiting = walk->table[walk->length++]) {
        if (walk->length == walk->bits) {
            walk->span = (1 << walk->bits) - walk->at;  // What no code covers.
            return false;
        }
    }
    --walk->waiting;
    walk->symbol = *walk->symbols++;
    walk->span = 1 << (walk->bits - walk->length);
    return true;
}

// The code's own step, or `otherwise` if it has none that the fast loop may take.
INLINE Step step_or(const Walk *walk, Step otherwise) {
    const unsigned step = ac_step(walk->symbol, walk->length);
    return step == NO_STEP || (step & 255) > LONGEST_STEP ? otherwise : step;
}

// Each of `next`, or 0 where it cannot be one step with `first`: for its bits, or for a block.
//
// A sum of over 63 coefficients sets the bit 64 << 8. Adding 127 - LONGEST_STEP makes a sum of
// over LONGEST_STEP bits set the bit 128. For example, `first` is 0x0209: 2 coefficients in 9 bits.
// - With 0x0108 the sum is 0x0311 + 110 = 0x037F. Neither bit is set, so they join.
// - With 0x0109 it is 0x0380, for 18 bits. With 0x3E04 it is 0x407B, for 64 coefficients.
INLINE Entries joinable(Step first, Entries next) {
    const Entries carries = (next + (Step)(first + 127 - LONGEST_STEP)) & (64 << 8 | 128);
    return next & (Entries)(carries == 0);
}

static void list_codes(Code *code, const uint8_t *table) {
    int number = 0;
    for (int length = 1, next = 0; length <= 16; ++length, next *= 2) {
        code->offset[length] = number - next;
        number += table[length - 1];
        next += table[length - 1];
        code->limit[length] = (uint32_t)next << (16 - length);
    }
    memcpy(code->symbols, table + 16, number);
}

INLINE void fill_span(uint32_t *entries, const Walk *walk, uint32_t entry) {
    for (ptrdiff_t start = walk->at; start < walk->at + walk->span; start += FILL)
        for (int i = 0; i < FILL; ++i) entries[start + i] = entry;
}

void make_code(Code *code, const uint8_t *table, bool is_dc) {
    code->is_dc = is_dc;
    list_codes(code, table);
    Walk walk = walk_codes(table, SYMBOL_BITS);
    while (next_code(&walk))
        fill_span(code->short_codes, &walk, entry_of(code, walk.symbol, walk.length));
    memset(code->short_codes + walk.at, 0, walk.span * sizeof *code->short_codes);
}

// ---- Bands ----

// An end of band is followed by as many bits as its run, which count the blocks that it ends.
static uint32_t band_entry(const BandCode *band, int symbol, int length) {
    const int run = symbol >> 4, size = symbol & 15;
    if (size > band->largest_size) return NO_ADVANCE << 8;
    if (!size && run < 15) return mask_of(run) << 16 | ENDS_BAND << 8 | (length + run);
    return mask_of(size) << 16 | (run + 1) << 8 | (length + size);
}

void make_band_code(BandCode *band, const uint8_t *table, int largest_size) {
    band->largest_size = largest_size;
    list_codes(&band->code, table);
    Walk walk = walk_codes(table, BAND_BITS);
    while (next_code(&walk))
        fill_span(band->entries, &walk, band_entry(band, walk.symbol, walk.length));
    fill_span(band->entries, &walk, 0);
}

uint32_t long_band_entry(const BandCode *band, uint32_t top) {
    const int length = long_length(&band->code, top);
    if (length > 16) return NO_ADVANCE << 8;
    return band_entry(band, long_symbol(&band->code, top, length), length);
}

// ---- Pairs ----

// What may follow a first symbol. The table for the n bits that it leaves starts at entry 1 << n,
// and has zeros where they show no code.
typedef struct {
    Step steps[(1 << MOST_PAIR_BITS) + FILL];
    uint16_t masks[(1 << MOST_PAIR_BITS) + FILL];
} Seconds;

static void make_seconds(Seconds *seconds, const uint8_t *table, int bits) {
    Step *steps = seconds->steps + (1 << bits);
    uint16_t *masks = seconds->masks + (1 << bits);
    Walk walk = walk_codes(table, bits);
    while (next_code(&walk)) {
        const Step step = step_or(&walk, 0);
        fill(steps + walk.at, step, walk.span);
        fill(masks + walk.at, mask_of(walk.symbol), walk.span);
    }
    fill(steps + walk.at, 0, walk.span);
}

// The entries of one first coefficient, for each second in the `left` bits after it.
INLINE void add_pairs(Pairs *pairs, ptrdiff_t at, const Seconds *seconds, int left, Step first,
                      uint16_t mask, int8_t value) {
    const ptrdiff_t count = 1 << left;
    for (ptrdiff_t i = 0; i < count; i += FILL) {
        const Entries second = joinable(first, load(seconds->steps + count + i));
        const Entries alone = (Entries)(second == 0);
        store(pairs->steps + at + i, second + first);
        store(pairs->second_mask + at + i,
              (alone & mask) | (~alone & load(seconds->masks + count + i)));
        store(pairs->first + 2 * (at + i), (second >> 8 & 63) | (uint16_t)((uint8_t)value << 8));
    }
}

void make_pairs(Pairs *pairs, const uint8_t *table, int bits) {
    Seconds seconds;
    for (int left = 1; left < bits; ++left) make_seconds(&seconds, table, left);
    Walk walk = walk_codes(table, bits);
    while (next_code(&walk)) {
        const Step step = step_or(&walk, NO_STEP);
        const int mask = mask_of(walk.symbol), left = bits - (step & 255);
        if (step & ENDS || left <= 0 || mask > INT8_MAX) {
            fill(pairs->steps + walk.at, step, walk.span);
            fill(pairs->second_mask + walk.at, mask, walk.span);
            fill(pairs->first + 2 * walk.at, 0, walk.span);
            continue;
        }
        for (int value = 0; value <= mask; ++value)
            add_pairs(pairs, walk.at + (value << left), &seconds, left, step, mask,
                      (int8_t)VALUES[mask + value]);
    }
    fill(pairs->steps + walk.at, NO_STEP, walk.span);
}

// ---- Skips ----

// A table is each first symbol, followed by the smaller table for the bits that it leaves. Those
// are laid out as in Seconds.
static void fill_skips(Step *steps, const Step *smaller, const uint8_t *table, int bits,
                       Step nothing) {
    Walk walk = walk_codes(table, bits);
    while (next_code(&walk)) {
        const Step first = step_or(&walk, nothing);
        const int left = bits - (first & 255);
        Step *out = steps + walk.at;
        if (first == nothing || first & ENDS || left <= 0) {
            fill(out, first, walk.span);
            continue;
        }
        const ptrdiff_t count = 1 << left;
        for (ptrdiff_t i = 0; i < count; i += FILL) {
            const Entries joined = joinable(first, load(smaller + count + i)) + first;
            for (ptrdiff_t at = i; at < walk.span; at += count) store(out + at, joined);
        }
    }
    fill(steps + walk.at, nothing, walk.span);
}

void make_skips(Skips *skips, const uint8_t *table, int bits) {
    Step smaller[(1 << MOST_SKIP_BITS) + FILL];
    for (int left = 1; left < bits; ++left)
        fill_skips(smaller + (1 << left), smaller, table, left, 0);
    fill_skips(skips->steps, smaller, table, bits, NO_STEP);
}
