// Entropy decoding. Blocks that are not wanted are only passed: all they give is their DC value.
#include <string.h>

#include "huffman.h"
#include "jpeg.h"

enum {
    RST0 = 0xD0,
    EOI = 0xD9,
    // Zeros after the data. The place is checked after each block, which takes fewer bytes.
    PADDING = 512,
};

// The next bits stand at the top of `bits`. After a refill there are at least 56.
typedef struct {
    const uint8_t *next;
    uint64_t bits;
    unsigned count;
} Reader;

typedef struct {
    Code code;
    Pairs pairs;
    Skips skips;
} AcTables;

// One block's place in the MCU. They form a ring.
typedef struct Slot {
    const struct Slot *next;
    const Code *dc;
    const AcTables *ac;
    uint16_t *predictor;
} Slot;

struct Scan {
    Reader reader;
    bool avx2;
    int mcu;  // The one that the reader is at.
    int interval;
    int blocks_in_mcu;
    int pair_bits, skip_bits;
    const uint8_t *data;
    const uint32_t *starts;  // Of each interval in `data`, and then the end.
    uint16_t predictors[3];
    Slot slots[MOST_BLOCKS_IN_MCU];
    Code dc[3];
    int16_t values[2 << LARGEST_AC_SIZE];  // `signed_value`, at mask + bits.
};

// ---- Bits and symbols ----

// Needs no branch, because the data has been copied without its stuffing.
INLINE void refill(Reader *r) {
    uint64_t word;
    memcpy(&word, r->next, sizeof word);
    r->bits |= __builtin_bswap64(word) >> r->count;
    r->next += (r->count ^ 63) >> 3;
    r->count |= 56;
}

INLINE void drop(Reader *r, unsigned count) {
    r->bits <<= count;
    r->count -= count;
}

// Drops `count` bits, at least one, and returns those of the last that `mask` has.
INLINE unsigned take(Reader *r, unsigned count, unsigned mask) {
    const unsigned bits = (unsigned)(r->bits >> (-count & 63)) & mask;
    drop(r, count);
    return bits;
}

// Reads a symbol and its value, 31 bits at most. Returns -1 for a code that does not exist.
INLINE int read_symbol(Reader *r, const Code *code, int *value) {
    const unsigned entry = code->short_codes[r->bits >> (64 - SYMBOL_BITS)];
    int length = entry & 255, symbol = entry >> 8;
    if (RARELY(!entry)) {
        const uint32_t top = r->bits >> 48;
        for (length = SYMBOL_BITS + 1; top >= code->limit[length];) ++length;
        if (length > 16) return -1;
        symbol = code->symbols[(int)(top >> (16 - length)) + code->offset[length]];
    }
    const int size = symbol & 15, mask = (1 << size) - 1;
    *value = signed_value(take(r, length + size, mask), mask);
    return symbol;
}

// ---- Blocks ----

typedef enum { GOES_ON, ENDED, DAMAGED } Progress;

// One AC symbol the slow way: a long code, or the last of a full block. `k` is the zigzag index
// of the coefficient before it.
INLINE Progress read_one(Reader *r, const Code *code, size_t *k, Block *block) {
    int value;
    refill(r);
    const int symbol = read_symbol(r, code, &value);
    if (symbol == END_OF_BLOCK) return ENDED;
    if (symbol < 0 || !is_valid_ac(symbol) || (*k += (symbol >> 4) + 1) > 63) return DAMAGED;
    if (block) block->at[BLOCK_ORDER[*k]] = (int16_t)value;
    return *k == 63 ? ENDED : GOES_ON;
}

// One lookup's worth, which leaves the reader at `k + advance`. Without a block it only skips.
INLINE void apply(Reader *r, const AcTables *ac, size_t index, size_t k, size_t advance,
                  const int16_t *values, Block *block) {
    if (!block) {
        drop(r, ac->skips.used[index]);
        return;
    }
    const Pairs *pairs = &ac->pairs;
    const unsigned mask = pairs->second_mask[index], bits = take(r, pairs->used[index], mask);
    block->at[BLOCK_ORDER[k + pairs->first_advance[index]]] = pairs->first_value[index];
    block->at[BLOCK_ORDER[k + advance]] = values[mask + bits];
}

// A lookup uses 22 bits at most, so two fit a refill and leave enough for the next index. That is
// taken before the refill, which then delays nothing.
INLINE bool read_ac(Reader *r, const AcTables *ac, int shift, const int16_t *values, Block *block) {
    const uint8_t *advances = block ? ac->pairs.advance : ac->skips.advance;
    for (size_t k = 0;;) {
        size_t index = r->bits >> shift, advance = advances[index];
        refill(r);
        if (k + advance < 63) {
            apply(r, ac, index, k, advance, values, block);
            k += advance;
            index = r->bits >> shift;
            advance = advances[index];
            if (k + advance < 63) {
                apply(r, ac, index, k, advance, values, block);
                k += advance;
                continue;
            }
        }
        advance &= ~ENDS;
        if (!RARELY(k + advance > 63)) {
            apply(r, ac, index, k, advance, values, block);
            return true;
        }
        const Progress progress = read_one(r, &ac->code, &k, block);
        if (progress != GOES_ON) return progress == ENDED;
    }
}

// `end` is that of the interval. The reader runs up to 8 bytes ahead of what it has used.
INLINE bool read_blocks(Scan *scan, int count, const uint8_t *end, Block *block) {
    Reader r = scan->reader;
    const int shift = 64 - (block ? scan->pair_bits : scan->skip_bits);
    for (const Slot *slot = scan->slots; count; --count, slot = slot->next) {
        int difference;
        refill(&r);
        if (read_symbol(&r, slot->dc, &difference) < 0) return false;
        *slot->predictor += difference;
        if (block) block->at[0] = (int16_t)*slot->predictor;
        if (!read_ac(&r, slot->ac, shift, scan->values, block) || r.next > end + 8) return false;
        if (block) ++block;
    }
    scan->reader = r;
    return r.next - r.count / 8 <= end;
}

static bool skip_blocks(Scan *scan, int count, const uint8_t *end) {
    return read_blocks(scan, count, end, NULL);
}

__attribute__((nonnull)) static bool decode_blocks(Scan *scan, int count, const uint8_t *end,
                                                   Block *blocks) {
    return read_blocks(scan, count, end, blocks);
}

#ifdef AVX2
// The same, but with BMI2's shifts, which take a third of the time.
AVX2 static bool skip_blocks_avx2(Scan *scan, int count, const uint8_t *end) {
    return read_blocks(scan, count, end, NULL);
}

AVX2 __attribute__((nonnull)) static bool decode_blocks_avx2(Scan *scan, int count,
                                                             const uint8_t *end, Block *blocks) {
    return read_blocks(scan, count, end, blocks);
}
#endif

// ---- MCUs ----

// Intervals do not depend on each other, for libjpeg either, so whole ones are jumped over.
bool read_mcus(Scan *scan, int first, int count, Block *blocks) {
    while (count) {
        const int number = first / scan->interval, start = number * scan->interval;
        if (scan->mcu <= start) {
            scan->mcu = start;
            scan->reader = (Reader){.next = scan->data + scan->starts[number]};
            memset(scan->predictors, 0, sizeof scan->predictors);
        }
        const uint8_t *end = scan->data + scan->starts[number + 1];
        const int run = smaller(count, start + scan->interval - first), each = scan->blocks_in_mcu;
        const int passed = (first - scan->mcu) * each;
        if (passed && !CHOOSE(scan->avx2, skip_blocks)(scan, passed, end)) return false;
        if (!CHOOSE(scan->avx2, decode_blocks)(scan, run * each, end, blocks)) return false;
        scan->mcu = first += run;
        blocks += run * each;
        count -= run;
    }
    return true;
}

// Copies the data without its stuffing and markers. False unless the markers are just those due.
static bool unstuff(const Frame *frame, uint8_t *data, uint32_t *starts, int intervals) {
    uint8_t *out = data;
    int restarts = 0;
    starts[0] = 0;
    for (const uint8_t *in = frame->scan;;) {
        const uint8_t *mark = memchr(in, 0xFF, frame->end - in);
        if (!mark || mark + 1 == frame->end) return false;
        memcpy(out, in, mark + 1 - in);
        out += mark + 1 - in;
        in = mark + 2;
        if (!mark[1]) continue;
        starts[restarts + 1] = (uint32_t)(--out - data);
        if (restarts + 1 == intervals) {
            memset(out, 0, PADDING);
            return mark[1] == EOI;
        }
        if (mark[1] != RST0 + restarts++ % 8) return false;
    }
}

static bool make_tables(Call *call, Scan *scan, const Frame *frame) {
    AcTables *ac[3];
    for (int c = 0; c < frame->components; ++c) {
        const Component *component = frame->component + c;
        make_code(scan->dc + c, component->dc);
        if (c && component->ac == component[-1].ac) {
            ac[c] = ac[c - 1];
            continue;
        }
        if (!(ac[c] = allocate(call, sizeof **ac))) return false;
        make_code(&ac[c]->code, component->ac);
        make_pairs(&ac[c]->pairs, component->ac, scan->pair_bits);
        make_skips(&ac[c]->skips, component->ac, scan->skip_bits);
    }
    for (int i = 0; i < scan->blocks_in_mcu; ++i) {
        const int c = larger(0, i + 1 - frame->h * frame->v);
        const Slot *next = scan->slots + (i + 1) % scan->blocks_in_mcu;
        scan->slots[i] = (Slot){next, scan->dc + c, ac[c], scan->predictors + c};
    }
    for (int mask = 0; mask < 1 << LARGEST_AC_SIZE; mask = 2 * mask + 1)
        for (int bits = 0; bits <= mask; ++bits)
            scan->values[mask + bits] = (int16_t)signed_value(bits, mask);
    return true;
}

// A table's cost doubles with each bit, so a short stretch of data gets a small one.
static int table_bits(int64_t bytes, int most) {
    int bits = 6;
    while (bits < most && bytes >> bits >= 8) ++bits;
    return bits;
}

Outcome open_scan(Call *call, const Frame *frame, int decoded, int skipped, Scan **opened) {
    const int64_t size = frame->end - frame->scan;
    const int mcus = mcus_across(frame) * mcus_down(frame);
    // A block takes at least two bits. So the file's size bounds all that is allocated for it.
    if ((int64_t)mcus * blocks_in_mcu(frame) > 4 * size) return IRREGULAR_DATA;
    const int interval = frame->interval ? frame->interval : mcus;
    const int intervals = (mcus - 1) / interval + 1;
    Scan *scan = *opened = allocate(call, sizeof *scan);
    uint8_t *data = allocate(call, size + PADDING);
    uint32_t *starts = allocate(call, sizeof *starts * (intervals + 1));
    if (!scan || !data || !starts) return TOO_LARGE;
    if (!unstuff(frame, data, starts, intervals)) return IRREGULAR_DATA;
    scan->avx2 = call->avx2;
    scan->mcu = 0;
    scan->interval = interval;
    scan->blocks_in_mcu = blocks_in_mcu(frame);
    scan->pair_bits = table_bits(size * decoded / mcus, MOST_PAIR_BITS);
    scan->skip_bits = table_bits(size * skipped / mcus, MOST_SKIP_BITS);
    scan->data = data;
    scan->starts = starts;
    return make_tables(call, scan, frame) ? DONE : TOO_LARGE;
}
