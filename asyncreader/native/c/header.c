// Reads the segments before a scan. It accepts only what libjpeg reads without a warning.
#include <string.h>

#include "jpeg.h"

enum {
    SOF0 = 0xC0,
    SOF1 = 0xC1,
    SOF2 = 0xC2,
    DHT = 0xC4,
    SOF15 = 0xCF,
    SOI = 0xD8,
    SOS = 0xDA,
    DQT = 0xDB,
    DRI = 0xDD,
    APP0 = 0xE0,
    APP1 = 0xE1,
    APP14 = 0xEE,
    APP15 = 0xEF,
    COM = 0xFE,
};
enum { LARGEST_FILE = 1 << 28, LARGEST_DC_SIZE = 11, LARGEST_SHIFT = 13 };

static int two_bytes(const uint8_t *p) { return p[0] << 8 | p[1]; }

static Outcome read_quantisation(Definitions *defined, const uint8_t *p, int size) {
    for (; size > 0; p += 65, size -= 65) {
        if (p[0] >> 4 == 1) return UNUSUAL_CODING;  // 16-bit factors.
        if (size < 65 || p[0] > 3) return IRREGULAR_HEADER;
        defined->quantisation[p[0]] = p + 1;
    }
    return DONE;
}

static Outcome read_huffman(Definitions *defined, const uint8_t *p, int size) {
    while (size > 0) {
        const int is_ac = p[0] >> 4, number = p[0] & 15;
        if (size < 17 || is_ac > 1 || number > 3) return IRREGULAR_HEADER;
        int symbols = 0;
        for (int length = 1, code = 0; length <= 16; ++length, code *= 2) {
            symbols += p[length];
            code += p[length];
            if (code >= 1 << length) return IRREGULAR_HEADER;  // No code may be all ones.
        }
        if (symbols > 256 || 17 + symbols > size) return IRREGULAR_HEADER;
        for (int i = 0; !is_ac && i < symbols; ++i)
            if (p[17 + i] > LARGEST_DC_SIZE) return IRREGULAR_HEADER;
        defined->huffman[is_ac][number] = p + 1;
        p += 17 + symbols;
        size -= 17 + symbols;
    }
    return DONE;
}

static Outcome read_size(Frame *frame, Definitions *defined, const uint8_t *p, int size) {
    if (defined->components || size < 9 || size != 6 + 3 * p[5]) return IRREGULAR_HEADER;
    if (p[0] != 8) return UNUSUAL_CODING;
    frame->height = two_bytes(p + 1);
    frame->width = two_bytes(p + 3);
    frame->components = p[5];
    if (!frame->height || !frame->width) return IRREGULAR_HEADER;
    if (larger(frame->height, frame->width) > LONGEST_SIDE) return TOO_LARGE;
    const uint8_t *c = defined->components = p + 6;
    const int h = c[1] >> 4, v = c[1] & 15;
    if (!(h == 1 || h == 2 || (h == 4 && v == 1)) || !(v == 1 || v == 2))
        return UNUSUAL_SUBSAMPLING;
    if (frame->components == 1) {
        frame->h = frame->v = 1;  // A lone component is never interleaved.
        return DONE;
    }
    if (frame->components != 3 || c[0] == 'R') return UNUSUAL_COLOURS;
    if (c[0] == c[3] || c[0] == c[6] || c[3] == c[6]) return IRREGULAR_HEADER;
    frame->h = h;
    frame->v = v;
    return c[4] == 0x11 && c[7] == 0x11 ? DONE : UNUSUAL_SUBSAMPLING;
}

// A progressive file's later scans use the quantisation tables that its first one finds.
static Outcome read_components(Frame *frame) {
    const Definitions *defined = &frame->defined;
    if (!defined->components) return IRREGULAR_HEADER;
    if (defined->not_ycbcr && frame->components == 3) return UNUSUAL_COLOURS;
    for (int c = 0; c < frame->components; ++c) {
        const int table = defined->components[3 * c + 2];
        if (table > 3 || !defined->quantisation[table]) return IRREGULAR_HEADER;
        frame->component[c].quantisation = defined->quantisation[table];
    }
    return DONE;
}

static const uint8_t *huffman_table(const Frame *frame, bool is_ac, int numbers) {
    const int number = is_ac ? numbers & 15 : numbers >> 4;
    return number > 3 ? NULL : frame->defined.huffman[is_ac][number];
}

static Outcome read_only_scan(Frame *frame, const uint8_t *p, int size) {
    if (size < 4 || size != 4 + 2 * p[0]) return IRREGULAR_HEADER;
    if (p[0] != frame->components) return UNUSUAL_CODING;  // A scan for each component.
    const uint8_t all_coefficients[] = {0, 63, 0};
    if (memcmp(p + size - 3, all_coefficients, 3)) return IRREGULAR_HEADER;
    for (int c = 0; c < frame->components; ++c) {
        Component *component = frame->component + c;
        component->dc = huffman_table(frame, false, p[2 + 2 * c]);
        component->ac = huffman_table(frame, true, p[2 + 2 * c]);
        if (p[1 + 2 * c] != frame->defined.components[3 * c] || !component->dc || !component->ac)
            return IRREGULAR_HEADER;
    }
    return DONE;
}

static Outcome read_band_scan(const Frame *frame, ScanHeader *header, const uint8_t *p, int size) {
    if (size < 6 || size != 4 + 2 * p[0]) return IRREGULAR_HEADER;
    const int first = p[size - 3], last = p[size - 2];
    const int before = p[size - 1] >> 4, shift = p[size - 1] & 15;
    if (first ? first > last || last > 63 || p[0] != 1 : last != 0) return IRREGULAR_HEADER;
    if (shift > LARGEST_SHIFT || (before && before != shift + 1)) return IRREGULAR_HEADER;
    *header = (ScanHeader){p[0], {0}, {0}, first, last, shift, before != 0, frame->interval};
    for (int i = 0, c = 0; i < header->count; ++i, ++c) {
        while (c < frame->components && frame->defined.components[3 * c] != p[1 + 2 * i]) ++c;
        if (c == frame->components) return IRREGULAR_HEADER;
        header->component[i] = c;
        header->table[i] = huffman_table(frame, first != 0, p[2 + 2 * i]);
        if (!header->table[i] && (first || !before)) return IRREGULAR_HEADER;
    }
    return DONE;
}

static Outcome read_segment(Frame *frame, int marker, const uint8_t *p, int size) {
    Definitions *defined = &frame->defined;
    switch (marker) {
        case SOF0:
        case SOF1:
        case SOF2:
            frame->progressive = marker == SOF2;
            return read_size(frame, defined, p, size);
        case DHT:
            return read_huffman(defined, p, size);
        case DQT:
            return read_quantisation(defined, p, size);
        case DRI:
            if (size != 2) return IRREGULAR_HEADER;
            frame->interval = two_bytes(p);
            return DONE;
        case APP0:
            return size >= 14 && !memcmp(p, "JFIF", 5) && p[5] != 1 ? IRREGULAR_HEADER : DONE;
        case APP1:
            frame->has_metadata = true;
            return DONE;
        case APP14:
            defined->not_ycbcr |= size >= 12 && !memcmp(p, "Adobe", 5) && p[11] != 1;
            return DONE;
        default:
            if (marker >= SOF0 && marker <= SOF15) return UNUSUAL_CODING;
            return (marker >= APP0 && marker <= APP15) || marker == COM ? DONE : IRREGULAR_HEADER;
    }
}

// Looks from the back, where it nearly always is.
static bool has_end_marker(const Frame *frame) {
    for (const uint8_t *p = frame->end - 2; p >= frame->scan; --p)
        if (p[0] == 0xFF && p[1] == EOI) return true;
    return false;
}

typedef struct {
    int marker;  // 0 where there is no whole segment.
    const uint8_t *content;
    int size;
} Segment;

// Moves `at` past the segment there.
static Segment take_segment(const uint8_t **at, const uint8_t *end) {
    if (end - *at < 2 || **at != 0xFF) return (Segment){0};
    const uint8_t *p = past_fill(*at, end);
    if (p[1] == EOI) return (Segment){.marker = EOI};
    const int length = end - p < 4 ? 0 : two_bytes(p + 2);
    if (length < 2 || length > end - p - 2) return (Segment){0};
    *at = p + 2 + length;
    return (Segment){p[1], p + 4, length - 2};
}

Outcome read_frame(Frame *frame, const uint8_t *data, size_t size) {
    if (size < 2 || data[0] != 0xFF || data[1] != SOI) return OTHER_FORMAT;
    if (size > LARGEST_FILE) return TOO_LARGE;
    *frame = (Frame){.end = data + size};
    const uint8_t *at = data + 2;
    Segment segment;
    Outcome outcome;
    while (frame->scan = at, (segment = take_segment(&at, frame->end)).marker != SOS)
        if ((outcome = read_segment(frame, segment.marker, segment.content, segment.size)))
            return outcome;
    if ((outcome = read_components(frame))) return outcome;
    if (!frame->progressive) {
        if ((outcome = read_only_scan(frame, segment.content, segment.size))) return outcome;
        frame->scan = at;
    }
    return has_end_marker(frame) ? DONE : IRREGULAR_DATA;
}

Outcome read_next_scan(Frame *frame, const uint8_t **at, ScanHeader *header) {
    for (header->count = 0;;) {
        const Segment segment = take_segment(at, frame->end);
        const int marker = segment.marker;
        if (marker == EOI) return DONE;
        if (marker == SOS) return read_band_scan(frame, header, segment.content, segment.size);
        if (marker != DHT && marker != DRI && marker != COM) return IRREGULAR_DATA;
        const Outcome outcome = read_segment(frame, marker, segment.content, segment.size);
        if (outcome) return outcome;
    }
}
