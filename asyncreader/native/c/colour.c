// From decoded samples to rows of RGB: chroma is brought to full size as libjpeg's "fancy
// upsampling" does, and then converted.
#include <string.h>

#include "arithmetic.h"
#include "avx2.h"
#include "jpeg.h"

typedef struct {
    Rows rows;
    const Frame *frame;
    const Samples *samples;
    int top, left;  // Of the box, from the first sample.
    bool bgr;
    Row *work;  // Cb and Cr at full size, and 16-bit sums.
} Coloured;

INLINE void interpolate_down(const uint8_t *restrict near, const uint8_t *restrict far, int count,
                             int bias, uint8_t *restrict out) {
    FOR_VECTORS (i, count) out[i] = (blended(near[i], far[i]) + bias) >> 2;
}

INLINE void interpolate_both(const uint8_t *restrict near, const uint8_t *restrict far, int count,
                             uint16_t even_bias, uint16_t odd_bias, uint16_t *restrict sums,
                             uint16_t *restrict out) {
    FOR_VECTORS (i, count) sums[i] = blended(near[i], far[i]);
    sums[-1] = sums[0];
    sums[count] = sums[count - 1];
    FOR_VECTORS (i, count) {
        const uint16_t even = blended(sums[i], sums[i - 1]) + even_bias;
        const uint16_t odd = blended(sums[i], sums[i + 1]) + odd_bias;
        out[i] = (uint16_t)(even >> 4) | (uint16_t)((uint16_t)(odd >> 4) << 8);
    }
}

// Row `y` of component `c` at full size, from the first sample.
INLINE const uint8_t *chroma_row(const Coloured *self, int c, int y) {
    const Frame *frame = self->frame;
    const Samples *samples = self->samples;
    const int h = frame->h, v = frame->v, pitch = (int)samples->pitch[c], row = y >> (v - 1);
    const uint8_t *near = samples->plane[c] + (ptrdiff_t)row * pitch, *far = near;
    if (h == 1 && v == 1) return near;
    if (v == 2) {
        const int rows = (frame->height + 1) / 2 - 8 * samples->mcus.top;
        far += (far_sample(y, rows) - row) * pitch;
    }
    uint8_t *out = self->work->channel[c - 1];
    if (h == 1) {
        interpolate_down(near, far, pitch, bias_down(y), out);
    } else if (interpolates_chroma(frame)) {
        const int count = smaller(pitch, (frame->width + 1) / 2 - 8 * samples->mcus.left);
        uint16_t *sums = (uint16_t *)self->work->channel[2] + 16;
        interpolate_both(near, far, count, bias_across(0, v), bias_across(1, v), sums,
                         (uint16_t *)out);
    } else {
        for (int i = 0; i < pitch; ++i) memset(out + h * i, near[i], 4);
    }
    return out;
}

typedef void Convert(const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int width, uint8_t *r,
                     uint8_t *g, uint8_t *b);

INLINE void read_with(Convert *convert, const Coloured *self, int y, const Row *out) {
    const int row = self->top + y, left = self->left, width = self->rows.width;
    const uint8_t *luma = self->samples->plane[0] + row * self->samples->pitch[0] + left;
    if (self->frame->components == 1) {
        for (int c = 0; c < 3; ++c) memcpy(out->channel[c], luma, width);
        return;
    }
    convert(luma, chroma_row(self, 1, row) + left, chroma_row(self, 2, row) + left, width,
            out->channel[self->bgr ? 2 : 0], out->channel[1], out->channel[self->bgr ? 0 : 2]);
}

static void convert(const uint8_t *restrict y, const uint8_t *restrict cb,
                    const uint8_t *restrict cr, int width, uint8_t *restrict r, uint8_t *restrict g,
                    uint8_t *restrict b) {
    FOR_VECTORS (x, width) {
        r[x] = (uint8_t)red(y[x], cr[x] - 128);
        g[x] = (uint8_t)green(y[x], cb[x] - 128, cr[x] - 128);
        b[x] = (uint8_t)blue(y[x], cb[x] - 128);
    }
}

static void read_coloured(Rows *rows, int y, const Row *out) {
    read_with(convert, (Coloured *)rows, y, out);
}

#ifdef AVX2
// `pairs` are Cb and Cr as signed bytes.
AVX2 INLINE __m256i weighted(__m256i pairs, int cb, int cr) {
    return _mm256_maddubs_epi16(_mm256_set1_epi16((short)(cr << 8 | cb)), pairs);
}

// The factors are split into bytes, so that all stays within 16 bits.
AVX2 INLINE __m256i green_part(__m256i pairs) {
    const __m256i high = weighted(pairs, GREEN_CB >> 8, GREEN_CR >> 8);
    const __m256i low = weighted(pairs, GREEN_CB & 255, GREEN_CR & 255);
    const __m256i carry = _mm256_srai_epi16(_mm256_add_epi16(low, _mm256_set1_epi16(255)), 8);
    return _mm256_mulhrs_epi16(_mm256_add_epi16(high, carry), _mm256_set1_epi16(-256));
}

AVX2 INLINE void convert_avx2(const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int width,
                              uint8_t *r, uint8_t *g, uint8_t *b) {
    const __m256i centre = _mm256_set1_epi8(-128), zero = _mm256_setzero_si256();
    for (ptrdiff_t x = 0; x < width; x += 32) {
        const __m256i u = _mm256_xor_si256(LOAD(cb + x), centre),
                      v = _mm256_xor_si256(LOAD(cr + x), centre);
        const __m256i pairs[2] = {_mm256_unpacklo_epi8(u, v), _mm256_unpackhi_epi8(u, v)};
        const __m256i luma[2] = {_mm256_unpacklo_epi8(LOAD(y + x), zero),
                                 _mm256_unpackhi_epi8(LOAD(y + x), zero)};
        __m256i reds[2], greens[2], blues[2];
        for (int i = 0; i < 2; ++i) {
            reds[i] = _mm256_add_epi16(
                luma[i], _mm256_mulhrs_epi16(weighted(pairs[i], 0, 2), _mm256_set1_epi16(RED_CR)));
            greens[i] = _mm256_add_epi16(luma[i], green_part(pairs[i]));
            blues[i] = _mm256_add_epi16(
                luma[i], _mm256_mulhrs_epi16(weighted(pairs[i], 2, 0), _mm256_set1_epi16(BLUE_CB)));
        }
        STORE(r + x, _mm256_packus_epi16(reds[0], reds[1]));
        STORE(g + x, _mm256_packus_epi16(greens[0], greens[1]));
        STORE(b + x, _mm256_packus_epi16(blues[0], blues[1]));
    }
}

AVX2 static void read_coloured_avx2(Rows *rows, int y, const Row *out) {
    read_with(convert_avx2, (Coloured *)rows, y, out);
}
#endif

Rows *coloured_rows(Call *call, const Frame *frame, const Samples *samples, Box box, bool bgr) {
    Coloured *self = allocate(call, sizeof *self);
    Row *work = allocate_rows(call, 1, (int)samples->pitch[0] + 2 * SLACK);
    if (!self || !work) return NULL;
    const int top = box.top - 8 * frame->v * samples->mcus.top;
    const int left = box.left - 8 * frame->h * samples->mcus.left;
    const Rows rows = {CHOOSE(call->avx2, read_coloured), box.height, box.width};
    *self = (Coloured){rows, frame, samples, top, left, bgr, work};
    return &self->rows;
}
