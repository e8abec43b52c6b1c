// OpenCV's bilinear resize. Only the rows that it uses are read, and each only once.
#include "arithmetic.h"
#include "avx2.h"
#include "resize.h"

typedef struct Linear Linear;
struct Linear {
    Rows rows;
    Rows *source;
    const Taps *down, *across;
    const Gather *gathers;
    int16_t *weights;  // Those of `across`.
    void (*resize_across)(const Linear *self, const Row *out);
    Row *input;
    Row *held;  // Two rows of 16-bit values, resized across: an even one and an odd one.
    int held_y[2];
};

static void resize_across(const Linear *self, const Row *out) {
    const int *first = self->across->first;
    const int16_t *weights = self->weights;
    const Row in = *self->input, to = *out;
    for (int x = 0, width = self->rows.width; x < width; ++x) {
        const int at = first[x], a = weights[2 * x], b = weights[2 * x + 1];
        for (int c = 0; c < 3; ++c) {
            const uint8_t *pair = in.channel[c] + at;
            ((int16_t *)to.channel[c])[x] = (int16_t)linear_across(pair[0], pair[1], a, b);
        }
    }
}

INLINE const Row *held_row(Linear *self, int wanted) {
    const int y = clamp(wanted, 0, self->source->height - 1);
    if (self->held_y[y & 1] != y) {
        self->held_y[y & 1] = y;
        self->source->read(self->source, y, self->input);
        self->resize_across(self, self->held + (y & 1));
    }
    return self->held + (y & 1);
}

static void read_linear(Rows *rows, int y, const Row *out) {
    Linear *self = (Linear *)rows;
    const Row *above = held_row(self, self->down->first[y]);
    const Row *below = held_row(self, self->down->first[y] + 1);
    const int16_t up = self->down->weights[2 * y], down = self->down->weights[2 * y + 1];
    for (int c = 0, width = rows->width; c < 3; ++c) {
        const int16_t *a = (int16_t *)above->channel[c], *b = (int16_t *)below->channel[c];
        uint8_t *restrict to = out->channel[c];
        FOR_VECTORS (x, width) to[x] = (uint8_t)linear_down(a[x], b[x], up, down);
    }
}

#ifdef AVX2
AVX2 INLINE __m256i eight_across(const uint8_t *in, const Gather *gather, __m256i weights) {
    const __m256i bytes = load_halves(in + gather->offsets[0], in + gather->offsets[1]);
    const __m256i pairs = _mm256_shuffle_epi8(bytes, LOAD(gather->shuffle));
    return _mm256_srai_epi32(_mm256_madd_epi16(pairs, weights), 4);
}

AVX2 static void resize_across_avx2(const Linear *self, const Row *out) {
    const Row in = *self->input, to = *out;
    const Gather *gather = self->gathers;
    const int16_t *weights = self->weights;
    for (int x = 0, width = self->rows.width; x < width; x += 16, gather += 2, weights += 32) {
        __m256i sums[3];
        for (int c = 0; c < 3; ++c)
            sums[c] =
                _mm256_packs_epi32(eight_across(in.channel[c], gather, LOAD(weights)),
                                   eight_across(in.channel[c], gather + 1, LOAD(weights + 16)));
        for (int c = 0; c < 3; ++c)
            STORE(to.channel[c] + 2 * x, _mm256_permute4x64_epi64(sums[c], 0xD8));
    }
}

AVX2 static void read_linear_avx2(Rows *rows, int y, const Row *out) {
    Linear *self = (Linear *)rows;
    const Row *above = held_row(self, self->down->first[y]);
    const Row *below = held_row(self, self->down->first[y] + 1);
    const __m256i up = _mm256_set1_epi16((short)self->down->weights[2 * y]);
    const __m256i down = _mm256_set1_epi16((short)self->down->weights[2 * y + 1]);
    const __m256i quarter = _mm256_set1_epi16(1 << 13);
    for (int c = 0, width = rows->width; c < 3; ++c) {
        const int16_t *a = (int16_t *)above->channel[c], *b = (int16_t *)below->channel[c];
        uint8_t *to = out->channel[c];
        for (int x = 0; x < width; x += 32) {
            __m256i halves[2];
            for (int i = 0; i < 2; ++i) {
                const __m256i sum =
                    _mm256_add_epi16(_mm256_mulhi_epi16(LOAD(a + x + 16 * i), up),
                                     _mm256_mulhi_epi16(LOAD(b + x + 16 * i), down));
                halves[i] = _mm256_mulhrs_epi16(sum, quarter);
            }
            STORE(to + x,
                  _mm256_permute4x64_epi64(_mm256_packus_epi16(halves[0], halves[1]), 0xD8));
        }
    }
}
#endif

Rows *linear_rows(Call *call, Rows *source, const Taps *down, const Taps *across) {
    Linear *self = source ? allocate(call, sizeof *self) : NULL;
    if (!self) return NULL;
    const int width = across->outputs, filled = round_up(width, 16);
    const bool gathers = call->avx2 && can_gather(across);
    *self = (Linear){
        .rows = {CHOOSE(call->avx2, read_linear), down->outputs, width},
        .source = source,
        .down = down,
        .across = across,
        .gathers = gathers ? make_gathers(call, across) : NULL,
        .weights = allocate(call, sizeof(int16_t) * 2 * filled),
        .resize_across = CHOOSE(gathers, resize_across),
        .input = allocate_rows(call, 1, source->width),
        .held = allocate_rows(call, 2, 2 * width),
        .held_y = {-1, -1},
    };
    if ((gathers && !self->gathers) || !self->weights || !self->input || !self->held) return NULL;
    for (int i = 0; i < 2 * filled; ++i) self->weights[i] = (int16_t)across->weights[i];
    return &self->rows;
}
