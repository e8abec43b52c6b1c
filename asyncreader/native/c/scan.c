// Entropy decoding. Blocks that are not wanted are only passed: all they give is their DC value.
#include "bits.h"
#include "jpeg.h"

_Static_assert(16 + 11 + 63 * (16 + 10) <= MOST_BITS_OF_BLOCK,
               "A DC value and 63 others, with codes of 16 bits, may be read past the padding.");

typedef struct {
    Code dc, ac;
    Pairs pairs;
    Skips skips;
} Tables;

// One block's place in the MCU. They form a ring.
typedef struct Slot {
    const struct Slot *next;
    const Tables *tables;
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
    Tables *tables[3];
    size_t size;  // Of `data`.
};

// ---- Blocks. Without one to fill, these functions only skip ----

INLINE bool read_dc(Reader *r, const Slot *slot, Block *block) {
    const uint32_t entry = next_entry(r, &slot->tables->dc), step = (Step)entry;
    if (RARELY(step == NO_STEP)) return false;
    r->state = (63 << 8 | (uint8_t)r->state) - step;
    *slot->predictor += take_value(r, step, entry >> 16);
    if (block) block->at[0] = (int16_t)*slot->predictor;
    if (RARELY(step > LONGEST_STEP)) refill(r);
    return true;
}

// Finishes a step that `state` has already been moved by.
INLINE void apply(Reader *r, uint32_t step, const Pairs *pairs, size_t index, Block *block) {
    if (!block) {
        r->bits <<= step & 63;
        return;
    }
    const uint8_t *place = PLACES + (r->state >> 8);
    block->at[place[pairs->first[2 * index]]] = (int8_t)pairs->first[2 * index + 1];
    block->at[*place] = take_value(r, step, pairs->second_mask[index]);
}

// Three steps fit a refill, and leave enough for the next index. That is taken before the refill,
// which then delays nothing. The DC value counts as the first step.
//
// For example, with 5 coefficients and 40 bits left, `state` is 0x0528.
// - A step of 3 coefficients in 9 bits is 0x0309. It leaves 0x021F, and the loop goes on.
// - One coefficient and an end of block, in 7 bits, is ENDS | 0x0207. Subtracting that borrows, as
//   any step with ENDS does. With ENDS added back it leaves 0x0321, so it fits, and the block ends.
// - A step of 6 coefficients, 0x060C, borrows and has no ENDS: the table has read on into the next
//   block. So it is undone, and one symbol is taken alone. NO_STEP goes that way too.
_Static_assert(3 * LONGEST_STEP <= 56 && 3 * LONGEST_STEP + MOST_SKIP_BITS <= 64 &&
                   MOST_PAIR_BITS <= MOST_SKIP_BITS,
               "Three steps and an index do not fit a refill.");
INLINE bool read_ac(Reader *r, const Tables *tables, int shift, Block *block) {
    const Step *steps = block ? tables->pairs.steps : tables->skips.steps;
    for (;;) {
        size_t index;
        uint32_t step;
        for (;;) {
#pragma GCC unroll 3
            for (int i = 0; i < 3; ++i) {
                index = r->bits >> shift;
                step = steps[index];
                if (i == 2) refill(r);
                if (__builtin_sub_overflow(r->state, step, &r->state)) goto does_not_fit;
                apply(r, step, &tables->pairs, index, block);
            }
        }
    does_not_fit:
        // The step is still subtracted. Without ENDS it may fit, and then it ends the block.
        r->state += ENDS;
        if ((int32_t)r->state >= 0 && step & ENDS) {
            apply(r, step, &tables->pairs, index, block);
            return true;
        }
        r->state += step - ENDS;
        if (r->state >> 8 == 0) return true;  // A full block has no end symbol.
        // One symbol the slow way: it has a long code, or the block ends within the step.
        const uint32_t entry = next_entry(r, &tables->ac);
        if (__builtin_sub_overflow(r->state, entry & (ENDS - 1), &r->state)) return false;
        const int16_t value = take_value(r, entry, entry >> 16);
        if (block) block->at[PLACES[r->state >> 8]] = value;
        refill(r);
        if (entry & ENDS || r->state >> 8 == 0) return true;
    }
}

// `end` is that of the interval.
INLINE bool read_blocks(Scan *scan, int count, const uint8_t *end, Block *block) {
    Reader r = scan->reader;
    const int shift = 64 - (block ? scan->pair_bits : scan->skip_bits);
    for (const Slot *slot = scan->slots; count; --count, slot = slot->next) {
        if (!read_dc(&r, slot, block) || !read_ac(&r, slot->tables, shift, block)) return false;
        if (is_far_past(&r, end)) return false;
        if (block) ++block;
    }
    scan->reader = r;
    return !is_past(&r, end);
}

static bool skip_blocks(Scan *scan, int count, const uint8_t *end) {
    return read_blocks(scan, count, end, NULL);
}

__attribute__((nonnull)) static bool decode_blocks(Scan *scan, int count, const uint8_t *end,
                                                   Block *blocks) {
    return read_blocks(scan, count, end, blocks);
}

#ifdef AVX2
// The same, but with BMI2's shifts, which take their count from any register.
AVX2 static bool skip_blocks_avx2(Scan *scan, int count, const uint8_t *end) {
    return read_blocks(scan, count, end, NULL);
}

AVX2 __attribute__((nonnull)) static bool decode_blocks_avx2(Scan *scan, int count,
                                                             const uint8_t *end, Block *blocks) {
    return read_blocks(scan, count, end, blocks);
}
#endif

// ---- MCUs ----

// Moves to MCU `first`, and gives the end of its interval, or NULL. Intervals do not depend on each
// other, for libjpeg either, so whole ones are jumped over.
INLINE const uint8_t *skip_to(Scan *scan, int first) {
    const int number = first / scan->interval, start = number * scan->interval;
    if (scan->mcu <= start) {
        scan->mcu = start;
        scan->reader = reader_at(scan->data + scan->starts[number]);
        memset(scan->predictors, 0, sizeof scan->predictors);
    }
    const uint8_t *end = scan->data + scan->starts[number + 1];
    const int passed = (first - scan->mcu) * scan->blocks_in_mcu;
    return !passed || CHOOSE(scan->avx2, skip_blocks)(scan, passed, end) ? end : NULL;
}

bool read_mcus(Scan *scan, int first, int count, Block *blocks) {
    while (count) {
        const int run = smaller(count, scan->interval - first % scan->interval);
        const int each = scan->blocks_in_mcu;
        const uint8_t *end = skip_to(scan, first);
        if (!end || !CHOOSE(scan->avx2, decode_blocks)(scan, run * each, end, blocks)) return false;
        scan->mcu = first += run;
        blocks += run * each;
        count -= run;
    }
    return true;
}

bool pass_mcus(Scan *scan, int first, int count, EntryPoint *start) {
    const uint8_t *end = skip_to(scan, first);
    *start = position_in(scan);
    scan->mcu = first + count;
    return end && CHOOSE(scan->avx2, skip_blocks)(scan, count * scan->blocks_in_mcu, end);
}

EntryPoint position_in(const Scan *scan) {
    const uint32_t bit = 8 * (uint32_t)(scan->reader.next - scan->data) - (scan->reader.state & 63);
    return (EntryPoint){bit, {scan->predictors[0], scan->predictors[1], scan->predictors[2]}, 0};
}

Bytes data_of(const Scan *scan) { return (Bytes){(uint8_t *)scan->data, scan->size}; }

const Code *code_of(const Scan *scan, int component, bool dc) {
    return dc ? &scan->tables[component]->dc : &scan->tables[component]->ac;
}

// ---- Opening ----

const uint8_t *unstuff(const uint8_t *in, const uint8_t *end, uint8_t *data, uint32_t *starts,
                       int intervals) {
    uint8_t *out = data;
    const uint8_t *fetched = in;
    starts[0] = 0;
    for (int restarts = 0;;) {
        // The file comes from main memory, and the processor's own fetching stops at each page.
        for (; fetched < end && fetched - in < 2048; fetched += smaller(64, (int)(end - fetched)))
            __builtin_prefetch(fetched);
        const uint8_t *mark = memchr(in, 0xFF, end - in);
        if (!mark || mark + 1 == end) return NULL;
        memcpy(out, in, mark + 1 - in);
        out += mark + 1 - in;
        in = mark + 2;
        if (!mark[1]) continue;
        mark = past_fill(mark, end);
        in = mark + 2;
        starts[restarts + 1] = (uint32_t)(--out - data);
        if (restarts + 1 == intervals) {
            memset(out, 0, PADDING);
            return mark;
        }
        if (mark[1] != RST0 + restarts++ % 8) return NULL;
    }
}

static bool make_tables(Call *call, Scan *scan, const Frame *frame) {
    Tables **tables = scan->tables;
    for (int c = 0; c < frame->components; ++c) {
        const Component *component = frame->component + c;
        if (c && component->dc == component[-1].dc && component->ac == component[-1].ac) {
            tables[c] = tables[c - 1];
            continue;
        }
        if (!(tables[c] = allocate(call, sizeof **tables))) return false;
        make_code(&tables[c]->dc, component->dc, true);
        make_code(&tables[c]->ac, component->ac, false);
        make_pairs(&tables[c]->pairs, component->ac, scan->pair_bits);
        if (scan->skip_bits) make_skips(&tables[c]->skips, component->ac, scan->skip_bits);
    }
    for (int i = 0; i < scan->blocks_in_mcu; ++i) {
        const int c = larger(0, i + 1 - frame->h * frame->v);
        const Slot *next = scan->slots + (i + 1) % scan->blocks_in_mcu;
        scan->slots[i] = (Slot){next, tables[c], scan->predictors + c};
    }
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
    if (is_too_short(frame)) return IRREGULAR_DATA;
    const int interval = frame->interval ? frame->interval : mcus;
    const int intervals = (mcus - 1) / interval + 1;
    Scan *scan = *opened = allocate(call, sizeof *scan);
    uint8_t *data = allocate(call, size + PADDING);
    uint32_t *starts = allocate(call, sizeof *starts * (intervals + 1));
    if (!scan || !data || !starts) return NO_MEMORY;
    const uint8_t *marker = unstuff(frame->scan, frame->end, data, starts, intervals);
    if (!marker || marker[1] != EOI) return IRREGULAR_DATA;
    scan->avx2 = call->avx2;
    scan->mcu = 0;
    scan->interval = interval;
    scan->blocks_in_mcu = blocks_in_mcu(frame);
    scan->pair_bits = table_bits(size * decoded / mcus, MOST_PAIR_BITS);
    scan->skip_bits = !skipped ? 0 : table_bits(size * skipped / mcus, MOST_SKIP_BITS);
    scan->data = data;
    scan->starts = starts;
    scan->size = starts[intervals];
    return make_tables(call, scan, frame) ? DONE : NO_MEMORY;
}
