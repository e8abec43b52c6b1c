// The host's half of decoding on a device. It only skips through the scan, and notes entry points,
// from each of which one of the device's threads decodes a few blocks.
#include <string.h>

#include "huffman.h"
#include "work.h"

enum {
    BLOCKS_PER_ENTRY = 12,
    // A larger image is left to the host, so that no file can use up the device's memory.
    MOST_SCRATCH_BYTES = 1 << 28,
};

// The MCUs from one entry point to the next. No restart marker lies between two.
static int span_of(const Frame *frame) {
    const int across = mcus_across(frame);
    int span = BLOCKS_PER_ENTRY / blocks_in_mcu(frame);
    if (frame->interval % across)
        while (frame->interval % span || across % span) --span;
    return span;
}

static int spans_in(int mcus, int span) { return (mcus + span - 1) / span; }

// Gives each row of `mcus` its entry points, and adds one for the end of the last.
static bool note_entry_points(Scan *scan, const Frame *frame, Box mcus, EntryPoint *point) {
    const int span = span_of(frame);
    for (int row = mcus.top; row < mcus.top + mcus.height; ++row) {
        const int first = row * mcus_across(frame) + mcus.left;
        for (int column = 0; column < mcus.width; column += span)
            if (!pass_mcus(scan, first + column, smaller(span, mcus.width - column), point++))
                return false;
    }
    *point = position_in(scan);
    return true;
}

// The same, from those of the whole file.
static void pick_entry_points(const uint8_t *known, const Frame *frame, Box mcus, EntryPoint *to) {
    const int span = span_of(frame), count = spans_in(mcus.width, span);
    for (int row = mcus.top; row < mcus.top + mcus.height; ++row, to += count) {
        const size_t first = (size_t)row * spans_in(mcus_across(frame), span) + mcus.left / span;
        memcpy(to, known + first * sizeof *to, (count + 1) * sizeof *to);
    }
}

size_t entry_points_size(const Frame *frame) {
    const size_t count = (size_t)mcus_down(frame) * spans_in(mcus_across(frame), span_of(frame));
    return (count + 1) * sizeof(EntryPoint);
}

Outcome find_entry_points(Call *call, const Frame *frame, uint8_t *out) {
    const Box all = {0, 0, mcus_down(frame), mcus_across(frame)};
    Scan *scan;
    const Outcome outcome = open_scan(call, frame, 0, all.height * all.width, &scan);
    if (outcome) return outcome;
    return note_entry_points(scan, frame, all, (EntryPoint *)out) ? DONE : IRREGULAR_DATA;
}

// ---- The packed image ----

MIRRORED(Needs, "<4q", 32);

// The arrays that follow a `Packed`. Each is a multiple of four bytes long.
typedef struct {
    Bytes parts[12];
    int count;
    size_t size;
} Layout;

static uint32_t add(Layout *layout, const void *start, size_t size) {
    layout->parts[layout->count++] = (Bytes){(uint8_t *)start, size};
    layout->size += size;
    return (uint32_t)(layout->size - size);
}

static PackedAxis add_axis(Layout *layout, const Taps *taps) {
    PackedAxis axis = {.inputs = taps->inputs, .outputs = taps->outputs};
    if (!taps->weights) return axis;
    axis.each = taps->each;
    axis.first_at = add(layout, taps->first, sizeof(int) * taps->outputs);
    axis.weights_at = add(layout, taps->weights, sizeof(int) * taps->outputs * taps->each);
    return axis;
}

static void add_tables(Layout *layout, Packed *packed, const Frame *frame, const Scan *scan) {
    for (int c = 0; c < frame->components; ++c) {
        const Code *dc = code_of(scan, c, true), *ac = code_of(scan, c, false);
        const bool shared = c && dc == code_of(scan, c - 1, true);
        packed->dc_at[c] = shared ? packed->dc_at[c - 1] : add(layout, dc, sizeof *dc);
        packed->ac_at[c] = shared ? packed->ac_at[c - 1] : add(layout, ac, sizeof *ac);
        memcpy(packed->quantisation[c], frame->component[c].quantisation, 64);
    }
}

static Packed describe(const Job *job, const Frame *frame, Box box, Box mcus) {
    const Box place = is_empty(job->kept) ? (Box){0} : place_of_kept(job);
    const int h = frame->h, v = frame->v;
    return (Packed){
        .components = frame->components,
        .h = h,
        .v = v,
        .mcu_rows = mcus.height,
        .mcu_columns = mcus.width,
        .span = span_of(frame),
        .chroma_rows = smaller(8 * mcus.height, (frame->height - 1) / v + 1 - 8 * mcus.top),
        .chroma_columns = smaller(8 * mcus.width, (frame->width - 1) / h + 1 - 8 * mcus.left),
        .interpolates = interpolates_chroma(frame),
        .top = box.top - 8 * v * mcus.top + (job->reversed_rows ? box.height - 1 : 0),
        .left = box.left - 8 * h * mcus.left + (job->reversed_columns ? box.width - 1 : 0),
        .row_step = job->reversed_rows ? -1 : 1,
        .column_step = job->reversed_columns ? -1 : 1,
        .transposed = job->transposed,
        .bgr = job->bgr,
        .linear = job->filter == LINEAR,
        .down_first = job->down_first,
        .place_top = place.top,
        .place_left = place.left,
        .fill = {job->fill[0], job->fill[1], job->fill[2]},
        .flip_rows = job->flip_rows,
        .flip_columns = job->flip_columns,
    };
}

// Widened to begin and end at entry points.
static Box mcus_to_pack(const Frame *frame, Box box) {
    Box mcus = covering_mcus(frame, box);
    const int span = span_of(frame);
    const int end = smaller(mcus_across(frame), round_up(mcus.left + mcus.width, span));
    mcus.left -= mcus.left % span;
    mcus.width = end - mcus.left;
    return mcus;
}

static Needs needs_of(const Packed *packed, const Frame *frame) {
    const PackedAxis down = packed->down, across = packed->across;
    const int64_t mcus = (int64_t)packed->mcu_rows * packed->mcu_columns;
    Needs needs = {.entry_points = packed->mcu_rows * spans_in(packed->mcu_columns, packed->span)};
    if (!packed->linear && down.each && across.each)
        needs.between = packed->down_first ? (int64_t)down.outputs * across.inputs
                                           : (int64_t)down.inputs * across.outputs;
    needs.scratch_bytes = 64 * mcus * blocks_in_mcu(frame) + 4 * needs.between;
    return needs;
}

Outcome pack(Work *work, const Frame *frame, Box box, Bytes known, Bytes out, Needs *needs) {
    const Box mcus = mcus_to_pack(frame, box);
    Packed packed = describe(&work->job, frame, box, mcus);
    Layout layout = {.size = sizeof packed};
    packed.down = add_axis(&layout, &work->down);
    packed.across = add_axis(&layout, &work->across);
    *needs = needs_of(&packed, frame);
    if (needs->scratch_bytes > MOST_SCRATCH_BYTES) return TOO_LARGE;

    const size_t points_size = sizeof(EntryPoint) * needs->entry_points;
    if (!out.size) {  // Then the most that it can take is told at once.
        needs->bytes =
            layout.size + 6 * sizeof(Code) + points_size + (frame->end - frame->scan) + 8;
        return DONE;
    }
    const bool is_known = known.size == entry_points_size(frame);
    const int reached = (mcus.top + mcus.height - 1) * mcus_across(frame) + mcus.left + mcus.width;
    Scan *scan;
    const Outcome outcome = open_scan(&work->call, frame, 0, is_known ? 0 : reached, &scan);
    if (outcome) return outcome;
    EntryPoint *points = allocate(&work->call, points_size + sizeof *points);
    if (!points) return NO_MEMORY;
    if (is_known) {
        pick_entry_points(known.start, frame, mcus, points);
    } else if (!note_entry_points(scan, frame, mcus, points)) {
        return IRREGULAR_DATA;
    }

    const Bytes data = data_of(scan);
    const uint32_t first_bit = points[0].bit, end_bit = points[needs->entry_points].bit;
    if (first_bit >= end_bit || end_bit > 8 * data.size) return IRREGULAR_DATA;
    packed.first_word = first_bit / 32;
    packed.words = (end_bit + 31) / 32 - packed.first_word;
    add_tables(&layout, &packed, frame, scan);
    packed.entry_points_at = add(&layout, points, points_size);
    packed.words_at = add(&layout, data.start + 4 * packed.first_word, 4 * packed.words);
    needs->bytes = layout.size;
    if (layout.size > out.size) return DONE;
    memcpy(out.start, &packed, sizeof packed);
    uint8_t *to = out.start + sizeof packed;
    for (const Bytes *part = layout.parts; part < layout.parts + layout.count; to += part++->size)
        memcpy(to, part->start, part->size);
    return DONE;
}
