// The JPEG decoder: header.c, then decode.c, which drives scan.c or progressive.c and then idct.c,
// then colour.c.
//
// It takes only files that are entirely regular. For any other it returns a reason, and the
// libraries decide what the file means.
#pragma once

#include "packed.h"
#include "rows.h"

enum { MOST_BLOCKS_IN_MCU = 6, RST0 = 0xD0, EOI = 0xD9 };

// Any number of bytes 0xFF may stand before a marker. `p` is the first, at least two before `end`,
// and so is the result.
INLINE const uint8_t *past_fill(const uint8_t *p, const uint8_t *end) {
    while (end - p > 2 && p[1] == 0xFF) ++p;
    return p;
}

// Tables point into the file.
typedef struct {
    const uint8_t *quantisation;  // 64 factors, in zigzag order.
    const uint8_t *dc, *ac;       // 16 counts of codes, then their symbols.
} Component;

// What a scan's header will refer to.
typedef struct {
    const uint8_t *quantisation[4], *huffman[2][4];
    const uint8_t *components;  // For each: its name, its sampling and its quantisation table.
    bool not_ycbcr;
} Definitions;

typedef struct {
    int height, width;
    int components;  // 1 or 3.
    int h, v;        // Luma blocks across and down an MCU. Each chroma component has one.
    int interval;    // MCUs between restart markers, or 0.
    bool has_metadata, progressive;
    Definitions defined;
    Component component[3];
    const uint8_t *scan;  // Its data or, in a progressive file, the first scan's marker.
    const uint8_t *end;
} Frame;

Outcome read_frame(Frame *frame, const uint8_t *data, size_t size);

// One scan of a progressive file.
typedef struct {
    int count, component[3];
    const uint8_t *table[3];
    int first, last;  // Its band, in zigzag order.
    int shift;        // The lowest bit that it gives.
    bool refines;     // Then it gives only that one.
    int interval;
} ScanHeader;

// Moves `at` from a marker to the next scan's data. At the end of the image, `count` is 0.
Outcome read_next_scan(Frame *frame, const uint8_t **at, ScanHeader *header);

INLINE int mcus_across(const Frame *frame) { return (frame->width - 1) / (8 * frame->h) + 1; }
INLINE int mcus_down(const Frame *frame) { return (frame->height - 1) / (8 * frame->v) + 1; }
INLINE int blocks_in_mcu(const Frame *frame) { return frame->h * frame->v + frame->components - 1; }

// A block takes at least two bits, or one if it is progressive. So the file's size bounds all that
// is allocated for it.
INLINE bool is_too_short(const Frame *frame) {
    const int64_t mcus = mcus_across(frame) * mcus_down(frame);
    return mcus * blocks_in_mcu(frame) > (frame->progressive ? 8 : 4) * (frame->end - frame->scan);
}

// Where it does not, libjpeg only repeats the samples.
INLINE bool interpolates_chroma(const Frame *frame) {
    return frame->h == 1 || (frame->h == 2 && frame->width > 4);
}

// Coefficients, in the order that the inverse DCT reads fastest.
typedef struct {
    _Alignas(32) int16_t at[64];
} Block;

extern const uint8_t PLACES[64];  // ZIGZAG_PLACES of arithmetic.h.

// Where one block of each MCU goes.
typedef struct {
    const Block *quantisation;
    uint8_t *out;
    ptrdiff_t pitch;
    int step;  // To the same block of the next MCU.
} Target;

// Writes 8 x 8 samples for `count` blocks that lie `stride` apart, and zeroes the blocks. False if
// their coefficients are impossibly large.
bool inverse_dct(Block *block, int stride, int count, Target target);
bool inverse_dct_avx2(Block *block, int stride, int count, Target target);
bool inverse_dct_avx512(Block *block, int stride, int count, Target target);

typedef struct Scan Scan;
struct Code;

// The numbers of MCUs that will be decoded and skipped decide how large its tables are.
Outcome open_scan(Call *call, const Frame *frame, int decoded, int skipped, Scan **scan);
// Decodes `count` MCUs from number `first` on into zeroed blocks. It can only move forwards.
bool read_mcus(Scan *scan, int first, int count, Block *blocks);
// Moves past such MCUs, within one interval, and tells where they begin.
bool pass_mcus(Scan *scan, int first, int count, EntryPoint *start);
EntryPoint position_in(const Scan *scan);
// What a device needs besides: the data without its stuffing, and a component's codes.
Bytes data_of(const Scan *scan);
const struct Code *code_of(const Scan *scan, int component, bool dc);

typedef struct Progression Progression;

Outcome open_progression(Call *call, const Frame *frame, Progression **progression);
// Each row must be read, from the first on. Returns its first block in the columns of `wanted`, or
// NULL for damage. The caller zeroes the blocks of `wanted` when it has used them.
Block *read_mcu_row(Progression *progression, int row, Box wanted);

// The samples of some whole MCUs.
typedef struct {
    Box mcus;
    uint8_t *plane[3];
    ptrdiff_t pitch[3];
} Samples;

// The MCUs that the pixels of `box` are made from, and their samples.
Box covering_mcus(const Frame *frame, Box box);
Outcome decode_samples(Call *call, const Frame *frame, Box box, Samples *samples);
// Checks all that comes before decoding: the scans' headers, and the markers in their data.
Outcome check_markers(Call *call, const Frame *frame);
// The pixels of `box`. Its rows may be read in any order.
Rows *coloured_rows(Call *call, const Frame *frame, const Samples *samples, Box box, bool bgr);
