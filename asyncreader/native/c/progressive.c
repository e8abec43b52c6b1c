// Walks all the scans of a progressive JPEG side by side, a row of MCUs at a time. So only that
// row's coefficients are held, and every scan stops at the last row that is wanted.
#include "progressive.h"

enum { MOST_SCANS = 64 };  // Encoders write about ten.

struct Progression {
    MaskTables tables;
    const Frame *frame;
    bool avx2;
    Block *blocks;
    uint64_t *masks;
    int count;
    BandScan *scans[MOST_SCANS];
};

// A scan of one component has a block for its unit, and leaves out those that only fill an MCU up.
static bool is_luma_alone(const ScanHeader *header) {
    return header->count == 1 && header->component[0] == 0;
}

static int units_across(const Frame *frame, const ScanHeader *header) {
    return is_luma_alone(header) ? (frame->width + 7) / 8 : mcus_across(frame);
}

static int units_down(const Frame *frame, const ScanHeader *header) {
    return is_luma_alone(header) ? (frame->height + 7) / 8 : mcus_down(frame);
}

// ---- Opening ----

// `lacking` has, for each coefficient, how many of its bits are still to come, or -1 for all.
static bool follows_on(const ScanHeader *header, int8_t lacking[3][64]) {
    for (int i = 0; i < header->count; ++i) {
        int8_t *bits = lacking[header->component[i]];
        if (header->first && bits[0] < 0) return false;
        for (int k = header->first; k <= header->last; ++k) {
            if (bits[k] != (header->refines ? header->shift + 1 : -1)) return false;
            bits[k] = (int8_t)header->shift;
        }
    }
    return true;
}

// Moves `at` past the scan's data, and `data` past its copy.
static Outcome add_scan(Call *call, Progression *self, const ScanHeader *header, const uint8_t **at,
                        uint8_t **data) {
    const Frame *frame = self->frame;
    const int units = units_across(frame, header) * units_down(frame, header);
    const int interval = header->interval ? header->interval : units;
    const int intervals = (units - 1) / interval + 1;
    if (self->count == MOST_SCANS) return UNUSUAL_CODING;
    if (2 * intervals > frame->end - *at) return IRREGULAR_DATA;
    BandScan *scan = self->scans[self->count++] = allocate(call, sizeof *scan);
    uint32_t *starts = allocate(call, sizeof *starts * (intervals + 1));
    if (!scan || !starts) return NO_MEMORY;
    if (!(*at = unstuff(*at, frame->end, *data, starts, intervals))) return IRREGULAR_DATA;
    scan->header = *header;
    scan->header.interval = interval;
    scan->data = *data;
    scan->start = starts;
    *data += starts[intervals];
    return DONE;
}

static void begin_interval(BandScan *scan) {
    scan->reader = reader_at(scan->data + *scan->start);
    scan->until_restart = scan->header.interval;
    scan->ended_blocks = 0;
    memset(scan->predictors, 0, sizeof scan->predictors);
}

static Outcome find_scans(Call *call, Progression *self) {
    Frame frame = *self->frame;  // Its tables change from scan to scan.
    uint8_t *data = allocate(call, frame.end - frame.scan + PADDING);
    if (!data) return NO_MEMORY;
    int8_t lacking[3][64];
    memset(lacking, -1, sizeof lacking);
    for (const uint8_t *at = frame.scan;;) {
        ScanHeader header;
        Outcome outcome = read_next_scan(&frame, &at, &header);
        if (outcome) return outcome;
        if (!header.count) break;
        if (!follows_on(&header, lacking)) return IRREGULAR_HEADER;
        if ((outcome = add_scan(call, self, &header, &at, &data))) return outcome;
    }
    // Where bits never come, libjpeg smooths the blocks.
    for (int i = 0; i < 64 * frame.components; ++i)
        if (lacking[i / 64][i % 64]) return UNUSUAL_CODING;
    return DONE;
}

Outcome open_progression(Call *call, const Frame *frame, Progression **opened) {
    if (is_too_short(frame)) return IRREGULAR_DATA;
    const size_t blocks = (size_t)mcus_across(frame) * blocks_in_mcu(frame);
    Progression *self = *opened = allocate(call, sizeof *self);
    if (!self) return NO_MEMORY;
    self->frame = frame;
    self->avx2 = call->avx2;
    self->count = 0;
    self->blocks = allocate(call, sizeof *self->blocks * blocks);
    self->masks = allocate(call, sizeof *self->masks * blocks);
    return self->blocks && self->masks ? find_scans(call, self) : NO_MEMORY;
}

// A larger value would not fit 16 bits once it is shifted.
static int largest_size(const ScanHeader *header) {
    return header->refines ? 1 : smaller(10, 14 - header->shift);
}

static void begin_scans(Progression *self) {
    make_mask_tables(&self->tables);
    for (int s = 0; s < self->count; ++s) {
        BandScan *scan = self->scans[s];
        const ScanHeader *header = &scan->header;
        if (header->first) make_band_code(&scan->ac, header->table[0], largest_size(header));
        for (int i = 0; !header->first && !header->refines && i < header->count; ++i)
            make_code(scan->dc + i, header->table[i], true);
        begin_interval(scan);
    }
}

// ---- Reading ----

// Units `x` to `end` of a DC scan. Those of several components are whole MCUs.
static bool read_dcs(BandScan *scan, const Frame *frame, const BlockLine *line, int x, int end) {
    const ScanHeader *header = &scan->header;
    const int lumas = frame->h * frame->v, unit = 1 << header->shift;
    Reader r = scan->reader;
    for (; x < end; ++x) {
        for (int i = 0; i < header->count; ++i) {
            const int c = header->component[i];
            Block *block = line->blocks + index_in(line, x) + (c ? lumas + c - 1 : 0);
            for (int n = c || header->count == 1 ? 1 : lumas; n; --n, ++block) {
                if (header->refines) {
                    refill(&r);
                    block->at[0] |= (int16_t)(take_masked(&r, 1, 1) * unit);
                    r.state -= 1;
                    continue;
                }
                const uint32_t entry = next_entry(&r, scan->dc + i), step = (Step)entry;
                if (RARELY(step == NO_STEP)) return false;
                r.state -= step;
                scan->predictors[i] += take_value(&r, step, entry >> 16);
                block->at[0] = (int16_t)(scan->predictors[i] * unit);
            }
        }
        if (is_far_past(&r, scan->data + scan->start[1])) return false;
    }
    scan->reader = r;
    return true;
}

static bool read_line(const Progression *self, BandScan *scan, const BlockLine *line) {
    const int across = units_across(self->frame, &scan->header);
    for (int x = 0, end; x < across; x = end) {
        if (!scan->until_restart) {
            ++scan->start;
            begin_interval(scan);
        }
        end = smaller(across, x + scan->until_restart);
        scan->until_restart -= end - x;
        const bool sound = scan->header.first ? CHOOSE(self->avx2, read_band)(scan, line, x, end)
                                              : read_dcs(scan, self->frame, line, x, end);
        if (!sound || is_past(&scan->reader, scan->data + scan->start[1])) return false;
    }
    return true;
}

Block *read_mcu_row(Progression *self, int row, Box wanted) {
    const Frame *frame = self->frame;
    const int each = blocks_in_mcu(frame);
    const size_t blocks = (size_t)mcus_across(frame) * each;
    if (!row) begin_scans(self);
    if (!row || row == wanted.top) memset(self->blocks, 0, sizeof *self->blocks * blocks);
    memset(self->masks, 0, sizeof *self->masks * blocks);
    for (int s = 0; s < self->count; ++s) {
        BandScan *scan = self->scans[s];
        const ScanHeader *header = &scan->header;
        const bool luma = is_luma_alone(header);
        const int shift = luma ? frame->h / 2 : 0, lines = luma ? frame->v : 1;
        const int chroma =
            luma || !header->first ? 0 : frame->h * frame->v + *header->component - 1;
        for (int y = 0; y < lines && row * lines + y < units_down(frame, header); ++y) {
            const BlockLine line = {
                .blocks = self->blocks + chroma + y * frame->h,
                .masks = self->masks + chroma + y * frame->h,
                .shift = shift,
                .each = each,
                .wanted_from = wanted.left << shift,
                .wanted_to = row < wanted.top ? 0 : (wanted.left + wanted.width) << shift,
                .tables = &self->tables,
            };
            if (!read_line(self, scan, &line)) return NULL;
        }
    }
    return self->blocks + wanted.left * each;
}
