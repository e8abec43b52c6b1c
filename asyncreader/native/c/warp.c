// Pillow's bilinear and bicubic affine transforms, which are most of what RandAugment costs. The
// result is truncated, so the doubles here are Pillow's, operation for operation.
#include <string.h>

#include "arithmetic.h"
#include "avx2.h"

enum { BORDER = 2, PIXEL = 4 };

// _kernel.py packs it.
typedef struct {
    double matrix[6];  // Pixel (x, y) reads (m0 x + m1 y + m2, m3 x + m4 y + m5).
    int64_t pitch;
    int32_t height, width, fill[3], cubic, avx2;
} Warp;
MIRRORED(Warp, "<6dq7i4x", 88);

// Interpolates between the 4 x 4 pixels around `centre`, which is the second of the second row.
typedef void Sampler(const uint8_t *centre, ptrdiff_t pitch, double dx, double dy, uint8_t *out);

// The same arithmetic for a double and for a vector of them.
#define CUBIC(v, t)                                                                         \
    ((v)[1] + (t) * (((v)[2] - (v)[0]) + (t) * ((2 * ((v)[0] - (v)[1]) + (v)[2] - (v)[3]) + \
                                                (t) * ((v)[1] - (v)[0] - (v)[2] + (v)[3]))))

// A shear or a shift leaves `dx` or `dy` at 0, where the cubic is just its second value.
INLINE double along_row(const uint8_t *p, double dx) {
    if (dx == 0) return *p;
    const int values[4] = {p[-PIXEL], p[0], p[PIXEL], p[2 * PIXEL]};
    return CUBIC(values, dx);
}

INLINE void sample(const uint8_t *centre, ptrdiff_t pitch, double dx, double dy, uint8_t *out) {
    for (int c = 0; c < 3; ++c) {
        double rows[4] = {0, along_row(centre + c, dx)}, value = rows[1];
        if (dy != 0) {
            for (int i = 0; i < 4; ++i)
                if (i != 1) rows[i] = along_row(centre + (i - 1) * pitch + c, dx);
            value = CUBIC(rows, dy);
        }
        out[c] = (uint8_t)clamp((int)value, 0, 255);
    }
}

#define LINEAR(a, b, t) ((a) + ((b) - (a)) * (t))

INLINE void sample_linear(const uint8_t *centre, ptrdiff_t pitch, double dx, double dy,
                          uint8_t *out) {
    for (const uint8_t *p = centre; p < centre + 3; ++p) {
        const double upper = LINEAR(p[0], p[PIXEL], dx),
                     lower = LINEAR(p[pitch], p[pitch + PIXEL], dx);
        *out++ = (uint8_t)LINEAR(upper, lower, dy);
    }
}

INLINE void warp_with(Sampler *sampler, Warp w, const uint8_t *image, ptrdiff_t pitch,
                      uint8_t *out) {
    const double *m = w.matrix;
    for (int y = 0; y < w.height; ++y) {
        for (int x = 0; x < w.width; ++x, out += 3) {
            const double across = m[0] * (x + 0.5) + m[1] * (y + 0.5) + m[2];
            const double down = m[3] * (x + 0.5) + m[4] * (y + 0.5) + m[5];
            if (!(across >= 0 && across < w.width && down >= 0 && down < w.height)) {
                for (int c = 0; c < 3; ++c) out[c] = (uint8_t)w.fill[c];
                continue;
            }
            const double u = across - 0.5, v = down - 0.5;
            const int column = u < 0 ? -1 : (int)u, row = v < 0 ? -1 : (int)v;
            sampler(image + row * pitch + column * PIXEL, pitch, u - column, v - row, out);
        }
    }
}

static void warp(Warp w, const uint8_t *image, ptrdiff_t pitch, uint8_t *out) {
    w.cubic ? warp_with(sample, w, image, pitch, out)
            : warp_with(sample_linear, w, image, pitch, out);
}

#ifdef AVX2
// One pixel's channels in one vector.
AVX2 INLINE __m256d pixel_at(const uint8_t *p) {
    int32_t bytes;
    memcpy(&bytes, p, sizeof bytes);
    return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(bytes)));
}

AVX2 INLINE void store_pixel(__m256d value, uint8_t *out) {
    const __m128i words = _mm_packs_epi32(_mm256_cvttpd_epi32(value), _mm_setzero_si128());
    const int32_t bytes = _mm_cvtsi128_si32(_mm_packus_epi16(words, words));
    memcpy(out, &bytes, 3);
}

AVX2 INLINE __m256d along_row_avx2(const uint8_t *p, double dx) {
    if (dx == 0) return pixel_at(p);
    const __m256d values[4] = {pixel_at(p - PIXEL), pixel_at(p), pixel_at(p + PIXEL),
                               pixel_at(p + 2 * PIXEL)};
    return CUBIC(values, dx);
}

AVX2 INLINE void sample_avx2(const uint8_t *centre, ptrdiff_t pitch, double dx, double dy,
                             uint8_t *out) {
    __m256d value = along_row_avx2(centre, dx);
    if (dy != 0) {
        const __m256d rows[4] = {along_row_avx2(centre - pitch, dx), value,
                                 along_row_avx2(centre + pitch, dx),
                                 along_row_avx2(centre + 2 * pitch, dx)};
        value = CUBIC(rows, dy);
    }
    store_pixel(value, out);
}

AVX2 INLINE void sample_linear_avx2(const uint8_t *p, ptrdiff_t pitch, double dx, double dy,
                                    uint8_t *out) {
    const __m256d upper = LINEAR(pixel_at(p), pixel_at(p + PIXEL), dx);
    const __m256d lower = LINEAR(pixel_at(p + pitch), pixel_at(p + pitch + PIXEL), dx);
    store_pixel(LINEAR(upper, lower, dy), out);
}

AVX2 static void warp_avx2(Warp w, const uint8_t *image, ptrdiff_t pitch, uint8_t *out) {
    w.cubic ? warp_with(sample_avx2, w, image, pitch, out)
            : warp_with(sample_linear_avx2, w, image, pitch, out);
}
#endif

// Four bytes to a pixel, with the edges repeated so that no read needs a check.
static void copy_with_border(const Warp *w, const uint8_t *pixels, uint8_t *first,
                             ptrdiff_t pitch) {
    const int last = w->width - 1;
    for (int y = -BORDER; y < w->height + BORDER; ++y) {
        const uint8_t *in = pixels + clamp(y, 0, w->height - 1) * w->pitch;
        uint8_t *out = first + y * pitch;
        for (int x = -BORDER; x < 0; ++x) memcpy(out + x * PIXEL, in, 3);
        for (int x = 0; x < last; ++x) memcpy(out + x * PIXEL, in + 3 * x, PIXEL);
        for (int x = last; x <= last + BORDER; ++x) memcpy(out + x * PIXEL, in + 3 * last, 3);
    }
}

// `out` is packed, and of the same size. False if that is too large.
EXPORT bool ar_warp(const uint8_t *pixels, const void *job, uint8_t *out) {
    Warp w;
    memcpy(&w, job, sizeof w);
    if (smaller(w.height, w.width) < 1 || larger(w.height, w.width) > LONGEST_SIDE) return false;
    Call call = {0};
    const ptrdiff_t pitch = PIXEL * (w.width + 2 * BORDER);
    uint8_t *copy = allocate(&call, pitch * (w.height + 2 * BORDER));
    if (!copy) return false;
    uint8_t *first = copy + BORDER * (pitch + PIXEL);
    copy_with_border(&w, pixels, first, pitch);
    CHOOSE(w.avx2, warp)(w, first, pitch, out);
    release(&call);
    return true;
}
