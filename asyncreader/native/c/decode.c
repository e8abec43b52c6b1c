// Decodes the MCUs that a box of the image needs, into one plane for each component.
#include <string.h>

#include "jpeg.h"

// Decoded together, then transformed together. They fit the fastest cache beside the tables.
enum { BLOCKS_AT_ONCE = 48 };

// Subsampled chroma is interpolated, so the box grows by one of its samples on each side.
Box covering_mcus(const Frame *frame, Box box) {
    const int down = frame->v == 2 ? 2 : 0, across = frame->h == 2 ? 2 : 0;
    const int top = larger(0, box.top - down) / (8 * frame->v);
    const int left = larger(0, box.left - across) / (8 * frame->h);
    const int bottom = (smaller(frame->height, box.top + box.height + down) - 1) / (8 * frame->v);
    const int right = (smaller(frame->width, box.left + box.width + across) - 1) / (8 * frame->h);
    return (Box){top, left, bottom + 1 - top, right + 1 - left};
}

static void aim_at_row(const Frame *frame, const Samples *samples, const Block *quantisation,
                       int row, Target *target) {
    for (int c = 0; c < frame->components; ++c) {
        const int h = c ? 1 : frame->h, v = c ? 1 : frame->v;
        const ptrdiff_t pitch = samples->pitch[c];
        for (int y = 0; y < v; ++y) {
            uint8_t *out = samples->plane[c] + 8 * (row * v + y) * pitch;
            for (int x = 0; x < h; ++x)
                *target++ = (Target){quantisation + c, out + 8 * x, pitch, 8 * h};
        }
    }
}

static void order_quantisation(const Frame *frame, Block quantisation[3]) {
    for (int c = 0; c < frame->components; ++c)
        for (int k = 0; k < 64; ++k)
            quantisation[c].at[PLACES[63 - k]] = frame->component[c].quantisation[k];
}

// Transforms `count` MCUs of `each` blocks, and moves the targets past them.
static bool transform_mcus(const Call *call, Block *blocks, int each, int count, Target *targets) {
    bool sound = true;
    for (int i = 0; i < each; ++i) {
        sound &= CHOOSE_512(call->avx512, inverse_dct, CHOOSE(call->avx2, inverse_dct))(
            blocks + i, each, count, targets[i]);
        targets[i].out += count * targets[i].step;
    }
    return sound;
}

static Outcome decode_sequential(Call *call, const Frame *frame, const Samples *samples) {
    const Box mcus = samples->mcus;
    const int decoded = mcus.height * mcus.width;
    const int reached = (mcus.top + mcus.height - 1) * mcus_across(frame) + mcus.left + mcus.width;
    Scan *scan;
    const Outcome outcome = open_scan(call, frame, decoded, reached - decoded, &scan);
    if (outcome) return outcome;
    Block quantisation[3], blocks[BLOCKS_AT_ONCE] = {0};
    order_quantisation(frame, quantisation);
    const int each = blocks_in_mcu(frame), most = BLOCKS_AT_ONCE / each;
    for (int row = 0; row < mcus.height; ++row) {
        Target targets[MOST_BLOCKS_IN_MCU];
        aim_at_row(frame, samples, quantisation, row, targets);
        const int first = (mcus.top + row) * mcus_across(frame) + mcus.left;
        for (int column = 0; column < mcus.width; column += most) {
            const int count = smaller(most, mcus.width - column);
            if (!read_mcus(scan, first + column, count, blocks) ||
                !transform_mcus(call, blocks, each, count, targets))
                return IRREGULAR_DATA;
        }
    }
    return DONE;
}

static Outcome decode_progressive(Call *call, const Frame *frame, const Samples *samples) {
    const Box mcus = samples->mcus;
    Progression *progression;
    const Outcome outcome = open_progression(call, frame, &progression);
    if (outcome) return outcome;
    Block quantisation[3];
    order_quantisation(frame, quantisation);
    for (int row = 0; row < mcus.top + mcus.height; ++row) {
        Block *blocks = read_mcu_row(progression, row, mcus);
        if (!blocks) return IRREGULAR_DATA;
        if (row < mcus.top) continue;
        Target targets[MOST_BLOCKS_IN_MCU];
        aim_at_row(frame, samples, quantisation, row - mcus.top, targets);
        if (!transform_mcus(call, blocks, blocks_in_mcu(frame), mcus.width, targets))
            return IRREGULAR_DATA;
    }
    return DONE;
}

Outcome decode_samples(Call *call, const Frame *frame, Box box, Samples *samples) {
    if (is_too_short(frame)) return IRREGULAR_DATA;
    const Box mcus = samples->mcus = covering_mcus(frame, box);
    // In one piece, which the allocator keeps from call to call more readily than three.
    const size_t size = (size_t)64 * mcus.height * mcus.width * blocks_in_mcu(frame);
    uint8_t *memory = allocate(call, size + SLACK);
    if (!memory) return NO_MEMORY;
    for (int c = 0; c < frame->components; ++c) {
        samples->plane[c] = memory;
        samples->pitch[c] = 8 * mcus.width * (c ? 1 : frame->h);
        memory += samples->pitch[c] * 8 * mcus.height * (c ? 1 : frame->v);
    }
    return (frame->progressive ? decode_progressive : decode_sequential)(call, frame, samples);
}

Outcome check_markers(Call *call, const Frame *frame) {
    Scan *scan;
    Progression *progression;
    if (frame->progressive) return open_progression(call, frame, &progression);
    return open_scan(call, frame, 0, 0, &scan);
}
