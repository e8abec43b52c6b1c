// Pillow's Gaussian blur: three box blurs across, then three down, each rounded to bytes.
#include <math.h>
#include <string.h>

#include "arithmetic.h"
#include "rows.h"

// A box is summed anew for each pixel, so Pillow's running sum is faster for a wide one.
enum { PASSES = 3, MOST_REACH = 16, PIXEL = 3 };

// So many pixels on each side have the full weight, and the next has the rest. They add up to at
// most 1 << 24, so a weighted sum of bytes fits 32 bits.
typedef struct {
    int reach;
    uint32_t full, rest;
} BlurBox;

// The radius of the box whose three passes have that variance, in Pillow's floats and doubles.
static float box_radius(float sigma) {
    const float variance = sigma * sigma / PASSES, length = (float)sqrt(12.0 * variance + 1.0);
    const float whole = (float)floor((length - 1.0) / 2.0);
    const float part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance);
    return whole + part / (6 * (variance - (whole + 1) * (whole + 1)));
}

// `lines` are the 2 * reach + 3 inputs of the first output. It writes whole vectors.
INLINE void blur_line(BlurBox box, const uint8_t *const *lines, int count, uint16_t *restrict sums,
                      uint8_t *restrict out) {
    const uint8_t *first = lines[0], *last = lines[2 * box.reach + 2], *line = lines[1];
    FOR_VECTORS (i, count) sums[i] = line[i];
    for (int t = 2; t <= 2 * box.reach + 1; ++t) {
        line = lines[t];
        FOR_VECTORS (i, count) sums[i] += line[i];
    }
    FOR_VECTORS (i, count)
        out[i] = (uint8_t)((sums[i] * box.full + (uint16_t)(first[i] + last[i]) * box.rest +
                            (1 << 23)) >>
                           24);
}

INLINE bool blur_with(Call *call, BlurBox box, uint8_t *pixels, int height, int width) {
    const int bytes = PIXEL * width, edge = box.reach + 1;
    const size_t pitch = round_up(bytes, 32);
    uint8_t *from = allocate(call, pitch * height), *to = allocate(call, pitch * height);
    uint8_t *padded = allocate(call, pitch + 2 * PIXEL * edge);
    uint16_t *sums = allocate(call, sizeof *sums * pitch);
    if (!from || !to || !padded || !sums) return false;
    const uint8_t *lines[2 * MOST_REACH + 3];
    for (int t = 0; t <= 2 * edge; ++t) lines[t] = padded + PIXEL * t;
    for (int y = 0; y < height; ++y) {
        const uint8_t *in = pixels + (size_t)y * bytes;
        for (int pass = 0; pass < PASSES; ++pass, in = from + y * pitch) {
            memcpy(padded + PIXEL * edge, in, bytes);
            for (int x = 0; x < edge; ++x) {
                memcpy(padded + PIXEL * x, in, PIXEL);
                memcpy(padded + PIXEL * (edge + x) + bytes, in + bytes - PIXEL, PIXEL);
            }
            blur_line(box, lines, bytes, sums, from + y * pitch);
        }
    }
    for (int pass = 0; pass < PASSES; ++pass) {
        for (int y = 0; y < height; ++y) {
            for (int t = 0; t <= 2 * edge; ++t)
                lines[t] = from + clamp(y + t - edge, 0, height - 1) * pitch;
            blur_line(box, lines, bytes, sums, to + y * pitch);
        }
        uint8_t *const spare = from;
        from = to;
        to = spare;
    }
    for (int y = 0; y < height; ++y) memcpy(pixels + (size_t)y * bytes, from + y * pitch, bytes);
    return true;
}

static bool blur(Call *call, BlurBox box, uint8_t *pixels, int height, int width) {
    return blur_with(call, box, pixels, height, width);
}

#ifdef AVX2
AVX2 static bool blur_avx2(Call *call, BlurBox box, uint8_t *pixels, int height, int width) {
    return blur_with(call, box, pixels, height, width);
}
#endif

// Changes packed pixels in place. False, with nothing changed, if it is left to Pillow.
EXPORT bool ar_blur(uint8_t *pixels, int height, int width, double sigma, bool avx2) {
    if (!(sigma >= 0 && sigma <= MOST_REACH) || larger(height, width) > LONGEST_SIDE) return false;
    const float radius = box_radius((float)sigma);
    if (!(radius >= 0 && radius < MOST_REACH + 1)) return false;
    BlurBox box = {(int)radius, (uint32_t)((float)(1 << 24) / (radius * 2 + 1)), 0};
    box.rest = ((1 << 24) - (2 * box.reach + 1) * box.full) / 2;
    Call call = {.avx2 = avx2};
    const bool done = CHOOSE(avx2, blur)(&call, box, pixels, height, width);
    release(&call);
    return done;
}
