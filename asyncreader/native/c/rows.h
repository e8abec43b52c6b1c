// After decoding, an image is a chain of steps. Each makes a row when asked, from rows that it
// asks of the step before it. So nothing is made that is not used, and rows stay in the cache.
//
// A function that adds a step returns NULL if it gets no memory, or is given NULL for its source.
#pragma once

#include "base.h"

// Steps work on whole vectors, and may read and write this far past the end of a row.
enum { SLACK = 64 };

// Counts to at least `count`, in runs of 32 that the compiler makes into vectors with no remainder.
#define FOR_VECTORS(i, count)                         \
    for (ptrdiff_t run = 0; run < (count); run += 32) \
        for (ptrdiff_t n = 0, i = run; n < 32; ++n, ++i)

typedef uint8_t Sixteen __attribute__((vector_size(16)));

// Four perfect shuffles of 256 bytes exchange the two halves of each byte's index.
INLINE void transpose_bytes(Sixteen a[16]) {
    for (int round = 0; round < 4; ++round) {
        Sixteen b[16];
        for (int i = 0; i < 8; ++i) {
            b[2 * i] =
                SHUFFLE(a[i], a[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            b[2 * i + 1] = SHUFFLE(a[i], a[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
                                   30, 15, 31);
        }
        for (int i = 0; i < 16; ++i) a[i] = b[i];
    }
}

typedef struct {
    uint8_t *channel[3];
} Row;

typedef struct Rows Rows;
struct Rows {
    // Unless a step says otherwise, its rows must be read from the top down.
    void (*read)(Rows *self, int y, const Row *out);
    int height, width;
};

// Room for `count` rows of `width` bytes in each channel, with their slack.
Row *allocate_rows(Call *call, int count, int width);

// The `box` of an array of three bytes to a pixel.
Rows *array_rows(Call *call, const uint8_t *pixels, ptrdiff_t pitch, Box box);

Rows *mirrored_rows(Call *call, Rows *source);
// The rows of `source` must be readable in any order, and then so are these.
Rows *upside_down_rows(Call *call, Rows *source);
Rows *transposed_rows(Call *call, Rows *source);

// `source` at `place` on a plain canvas. If `place` is empty, `source` is not used.
Rows *padded_rows(Call *call, Rows *source, Box place, int height, int width,
                  const int32_t fill[3]);

// How pixels become a model's input. _job.py packs it.
typedef struct {
    int32_t item_size;  // 1: the bytes as they are. 2: float16. 4: float32.
    int32_t channels;   // 3, or 4 with a channel of zeros.
    int32_t planar;
    float scale, mean[3], std[3];  // The formula of the table, unless `scale` is 0.
    union {                        // The result for each channel and value.
        _Alignas(64) uint16_t halves[4][256];
        float floats[4][256];
    };
} Format;
MIRRORED(Format, "<3i7f24x4096s", 4160);

typedef struct {
    uint8_t *start;
    ptrdiff_t pitch, channel_pitch;  // In bytes.
    bool streams;  // Nothing will read it soon, so it may be written past the caches.
} Output;

// It uses `format` up.
bool write_rows(Call *call, Rows *source, Format *format, Output output);
