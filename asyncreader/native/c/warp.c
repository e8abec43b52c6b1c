// Pillow's bilinear and bicubic affine transforms, which are most of what RandAugment costs. The
// result is truncated, so the doubles here are Pillow's, operation for operation.
#include <string.h>

#include "arithmetic.h"
#include "base.h"

enum { BORDER = 2, PIXEL = 4, RUN = 32 };

// _kernel.py packs it.
typedef struct {
    double matrix[6];  // Pixel (x, y) reads (m0 x + m1 y + m2, m3 x + m4 y + m5).
    int64_t pitch;
    int32_t height, width, fill[3], cubic, avx2, avx512;
} Warp;
MIRRORED(Warp, "<6dq8i", 88);

// Where a run of pixels reads. Each loop over a run is plain enough for the compiler's vectors.
typedef struct {
    const uint8_t *centre[RUN];  // The second pixel of the second row, of 4 x 4.
    double dx[RUN], dy[RUN];
    bool moves_across, moves_down;  // Whether any `dx` or `dy` is not 0.
} Places;

typedef double Channels[3][RUN];

#define CUBIC(a, b, c, d, t) \
    ((b) +                   \
     (t) * (((c) - (a)) + (t) * ((2 * ((a) - (b)) + (c) - (d)) + (t) * ((b) - (a) - (c) + (d)))))
#define LINEAR(a, b, t) ((a) + ((b) - (a)) * (t))

INLINE double across_of(const Warp *w, int x, int y) {
    return w->matrix[0] * (x + 0.5) + w->matrix[1] * (y + 0.5) + w->matrix[2];
}

INLINE double down_of(const Warp *w, int x, int y) {
    return w->matrix[3] * (x + 0.5) + w->matrix[4] * (y + 0.5) + w->matrix[5];
}

INLINE bool is_inside(const Warp *w, int x, int y) {
    const double across = across_of(w, x, y), down = down_of(w, x, y);
    return across >= 0 && across < w->width && down >= 0 && down < w->height;
}

// From pixel `x` on. Those past `last` read where that does.
INLINE void find_places(const Warp *w, const uint8_t *image, int pitch, int x, int last, int y,
                        Places *places) {
    int columns[RUN], rows[RUN];
    for (int i = 0; i < RUN; ++i) {
        const int at = smaller(x + i, last);
        const double u = across_of(w, at, y) - 0.5, v = down_of(w, at, y) - 0.5;
        places->dx[i] = u - (columns[i] = (int)u - (u < 0));
        places->dy[i] = v - (rows[i] = (int)v - (v < 0));
    }
    uint64_t dxs = 0, dys = 0;
    for (int i = 0; i < RUN; ++i) {
        uint64_t dx, dy;
        memcpy(&dx, places->dx + i, sizeof dx);
        memcpy(&dy, places->dy + i, sizeof dy);
        dxs |= dx;
        dys |= dy;
        places->centre[i] = image + (int64_t)rows[i] * pitch + columns[i] * PIXEL;
    }
    places->moves_across = dxs;
    places->moves_down = dys;
}

// Interpolates along one line of pixels that lie `step` apart, and `offset` from each centre.
INLINE void along(bool cubic, const Places *places, ptrdiff_t offset, ptrdiff_t step,
                  const double *t, Channels out) {
    int32_t taps[4][RUN];
    for (int i = 0; i < RUN; ++i)
        for (int k = !cubic; k < 3 + cubic; ++k)
            memcpy(&taps[k][i], places->centre[i] + offset + (k - 1) * step, PIXEL);
#define TAP(k) (taps[k][i] >> 8 * c & 255)
    for (int c = 0; c < 3; ++c)
        for (int i = 0; i < RUN; ++i)
            out[c][i] =
                cubic ? CUBIC(TAP(0), TAP(1), TAP(2), TAP(3), t[i]) : LINEAR(TAP(1), TAP(2), t[i]);
#undef TAP
}

// A shear or a shift leaves `dx` or `dy` at 0, where a line's result is just its second value.
INLINE void sample(bool cubic, const Places *places, ptrdiff_t pitch, Channels out) {
    if (!places->moves_down) {
        along(cubic, places, 0, PIXEL, places->dx, out);
    } else if (!places->moves_across) {
        along(cubic, places, 0, pitch, places->dy, out);
    } else {
        Channels rows[4];
        for (int k = !cubic; k < 3 + cubic; ++k)
            along(cubic, places, (k - 1) * pitch, PIXEL, places->dx, rows[k]);
#define ROW(k) rows[k][c][i]
        for (int c = 0; c < 3; ++c)
            for (int i = 0; i < RUN; ++i)
                out[c][i] = cubic ? CUBIC(ROW(0), ROW(1), ROW(2), ROW(3), places->dy[i])
                                  : LINEAR(ROW(1), ROW(2), places->dy[i]);
#undef ROW
    }
}

INLINE void store_run(Channels values, int count, uint8_t *out) {
    uint32_t pixels[RUN] = {0};
    for (int c = 0; c < 3; ++c)
        for (int i = 0; i < RUN; ++i) pixels[i] |= clamp((int)values[c][i], 0, 255) << 8 * c;
    for (int i = 0; i < count - 1; ++i) memcpy(out + 3 * i, pixels + i, PIXEL);
    memcpy(out + 3 * (count - 1), pixels + count - 1, 3);
}

INLINE void warp_with(Warp w, const uint8_t *image, int pitch, uint8_t *out) {
    const uint8_t fill[3] = {(uint8_t)w.fill[0], (uint8_t)w.fill[1], (uint8_t)w.fill[2]};
    for (int y = 0; y < w.height; ++y, out += 3 * w.width) {
        // Rounding keeps the order of the places along a row, so those inside have no gap.
        int x = 0, last = w.width - 1;
        for (; x <= last && !is_inside(&w, x, y); ++x) memcpy(out + 3 * x, fill, 3);
        for (; x <= last && !is_inside(&w, last, y); --last) memcpy(out + 3 * last, fill, 3);
        for (; x <= last; x += RUN) {
            Places places;
            Channels values;
            find_places(&w, image, pitch, x, last, y, &places);
            w.cubic ? sample(true, &places, pitch, values) : sample(false, &places, pitch, values);
            store_run(values, smaller(RUN, last + 1 - x), out + 3 * x);
        }
    }
}

static void warp(Warp w, const uint8_t *image, int pitch, uint8_t *out) {
    warp_with(w, image, pitch, out);
}

#ifdef AVX2
AVX2 static void warp_avx2(Warp w, const uint8_t *image, int pitch, uint8_t *out) {
    warp_with(w, image, pitch, out);
}
#endif

#ifdef AVX512
AVX512 static void warp_avx512(Warp w, const uint8_t *image, int pitch, uint8_t *out) {
    warp_with(w, image, pitch, out);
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
    const int pitch = PIXEL * (w.width + 2 * BORDER);
    uint8_t *copy = allocate(&call, (size_t)pitch * (w.height + 2 * BORDER));
    if (!copy) return false;
    uint8_t *first = copy + BORDER * (pitch + PIXEL);
    copy_with_border(&w, pixels, first, pitch);
    CHOOSE_512(w.avx512, warp, CHOOSE(w.avx2, warp))(w, first, pitch, out);
    release(&call);
    return true;
}
