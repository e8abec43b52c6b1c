// Reads the segments before the scan. It accepts only what libjpeg reads without a warning.
#include <string.h>

#include "jpeg.h"

enum {
    SOF0 = 0xC0,
    SOF1 = 0xC1,
    SOF2 = 0xC2,
    DHT = 0xC4,
    SOF15 = 0xCF,
    SOI = 0xD8,
    EOI = 0xD9,
    SOS = 0xDA,
    DQT = 0xDB,
    DRI = 0xDD,
    APP0 = 0xE0,
    APP1 = 0xE1,
    APP14 = 0xEE,
    APP15 = 0xEF,
    COM = 0xFE,
};
enum { LARGEST_FILE = 1 << 28, LARGEST_DC_SIZE = 11 };

// What the scan's header will refer to.
typedef struct {
    const uint8_t *quantisation[4], *huffman[2][4];
    const uint8_t *components;  // For each: its name, its sampling and its quantisation table.
    bool not_ycbcr;
} Definitions;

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

static Outcome read_scan_header(Frame *frame, const Definitions *defined, const uint8_t *p,
                                int size) {
    if (!defined->components || size < 4 || size != 4 + 2 * p[0]) return IRREGULAR_HEADER;
    if (p[0] != frame->components) return UNUSUAL_CODING;  // A scan for each component.
    if (defined->not_ycbcr && frame->components == 3) return UNUSUAL_COLOURS;
    const uint8_t all_coefficients[] = {0, 63, 0};
    if (memcmp(p + size - 3, all_coefficients, 3)) return IRREGULAR_HEADER;
    for (int c = 0; c < frame->components; ++c) {
        const uint8_t *declared = defined->components + 3 * c;
        const int name = p[1 + 2 * c], dc = p[2 + 2 * c] >> 4, ac = p[2 + 2 * c] & 15;
        if (name != declared[0] || declared[2] > 3 || dc > 3 || ac > 3) return IRREGULAR_HEADER;
        const Component component = {defined->quantisation[declared[2]], defined->huffman[0][dc],
                                     defined->huffman[1][ac]};
        if (!component.quantisation || !component.dc || !component.ac) return IRREGULAR_HEADER;
        frame->component[c] = component;
    }
    return DONE;
}

static Outcome read_segment(Frame *frame, Definitions *defined, int marker, const uint8_t *p,
                            int size) {
    switch (marker) {
        case SOF0:
        case SOF1:
            return read_size(frame, defined, p, size);
        case SOF2:
            return PROGRESSIVE;
        case DHT:
            return read_huffman(defined, p, size);
        case DQT:
            return read_quantisation(defined, p, size);
        case SOS:
            return read_scan_header(frame, defined, p, size);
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

Outcome read_frame(Frame *frame, const uint8_t *data, size_t size) {
    if (size < 2 || data[0] != 0xFF || data[1] != SOI) return NOT_JPEG;
    if (size > LARGEST_FILE) return TOO_LARGE;
    *frame = (Frame){.end = data + size};
    Definitions defined = {0};
    for (const uint8_t *p = data + 2; frame->end - p >= 4;) {
        const int marker = p[1], length = two_bytes(p + 2);
        if (p[0] != 0xFF || length < 2 || length > frame->end - p - 2) break;
        const Outcome outcome = read_segment(frame, &defined, marker, p + 4, length - 2);
        if (outcome) return outcome;
        p += 2 + length;
        if (marker == SOS) {
            frame->scan = p;
            return has_end_marker(frame) ? DONE : IRREGULAR_DATA;
        }
    }
    return IRREGULAR_HEADER;
}
