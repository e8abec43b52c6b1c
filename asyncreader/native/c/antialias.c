// The two passes of Pillow's resize. Either may come first.
//
// AVX2 multiplies 16-bit values, so there each weight is split into its high bits and its low
// ones, and the two sums are joined at the end.
#include <string.h>

#include "antialias.h"
#include "arithmetic.h"
#include "avx2.h"

enum { LOW_BITS = 11 };

// ---- Across ----

static void read_across(Rows *rows, int y, const Row *out) {
    const Pass *self = (Pass *)rows;
    self->source->read(self->source, y, self->held);
    const Row in = *self->held, to = *out;
    const int each = self->taps->each, *first = self->taps->first, *weights = self->taps->weights;
    for (int x = 0, width = rows->width; x < width; ++x, weights += each) {
        int sums[3] = {0};
        for (int t = 0; t < each; ++t)
            for (int c = 0; c < 3; ++c) sums[c] += in.channel[c][first[x] + t] * weights[t];
        for (int c = 0; c < 3; ++c) to.channel[c][x] = (uint8_t)filtered(sums[c]);
    }
}

#ifdef AVX2
// Calls `f` with the usual numbers of taps as constants, so that its loop over them is unrolled.
#define WITH_CONSTANT(each, f, ...)  \
    (each == 2   ? f(2, __VA_ARGS__) \
     : each == 4 ? f(4, __VA_ARGS__) \
     : each == 6 ? f(6, __VA_ARGS__) \
     : each == 8 ? f(8, __VA_ARGS__) \
                 : f(each, __VA_ARGS__))

typedef struct {
    __m256i high, low;
} Sum;

AVX2 INLINE Sum no_sum(void) {
    return (Sum){_mm256_setzero_si256(), _mm256_set1_epi32(1 << (FILTER_BITS - 1))};
}

AVX2 INLINE void add_products(Sum *sum, __m256i values, __m256i high, __m256i low) {
    sum->high = _mm256_add_epi32(sum->high, _mm256_madd_epi16(values, high));
    sum->low = _mm256_add_epi32(sum->low, _mm256_madd_epi16(values, low));
}

AVX2 INLINE __m256i joined(Sum sum) {
    return _mm256_add_epi32(_mm256_slli_epi32(sum.high, LOW_BITS), sum.low);
}

// Four vectors of sums as bytes. Each half has four from each.
AVX2 INLINE __m256i to_bytes(Sum a, Sum b, Sum c, Sum d) {
#define SCALED(sum) _mm256_srai_epi32(joined(sum), FILTER_BITS)
    return _mm256_packus_epi16(_mm256_packs_epi32(SCALED(a), SCALED(b)),
                               _mm256_packs_epi32(SCALED(c), SCALED(d)));
#undef SCALED
}

// Eight outputs and two taps at a time.
AVX2 INLINE void gather_across(int each, const Pass *self, const Row *out) {
    const Row in = *self->held, to = *out;
    const Gather *gather = self->gathers;
    const int16_t *high = self->high, *low = self->low;
    for (int x = 0, width = self->rows.width; x < width; x += 8, ++gather) {
        Sum sums[3] = {no_sum(), no_sum(), no_sum()};
        for (int t = 0; t < each; t += 2, high += 16, low += 16) {
            for (int c = 0; c < 3; ++c) {
                const uint8_t *p = in.channel[c] + t;
                const __m256i bytes = load_halves(p + gather->offsets[0], p + gather->offsets[1]);
                const __m256i pairs = _mm256_shuffle_epi8(bytes, LOAD(gather->shuffle));
                add_products(sums + c, pairs, LOAD(high), LOAD(low));
            }
        }
        const __m256i bytes =
            _mm256_permutevar8x32_epi32(to_bytes(sums[0], sums[1], sums[2], sums[2]),
                                        _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        const __m128i first_two = _mm256_castsi256_si128(bytes);
        _mm_storel_epi64((void *)(to.channel[0] + x), first_two);
        _mm_storeh_pi((void *)(to.channel[1] + x), _mm_castsi128_ps(first_two));
        _mm_storel_epi64((void *)(to.channel[2] + x), _mm256_extracti128_si256(bytes, 1));
    }
}

// One output and sixteen taps at a time, for an image that shrinks a lot.
AVX2 INLINE void sum_across(const Pass *self, const Row *out) {
    const Row in = *self->held, to = *out;
    const int16_t *high = self->high, *low = self->low;
    const int each = self->taps->each, *first = self->taps->first;
    for (int x = 0, width = self->rows.width; x < width; ++x) {
        Sum sums[3] = {0};
        for (int t = 0; t < each; t += 16, high += 16, low += 16) {
            for (int c = 0; c < 3; ++c) {
                const __m128i bytes = _mm_loadu_si128((void *)(in.channel[c] + first[x] + t));
                add_products(sums + c, _mm256_cvtepu8_epi16(bytes), LOAD(high), LOAD(low));
            }
        }
        const __m256i halves =
            _mm256_hadd_epi32(_mm256_hadd_epi32(joined(sums[0]), joined(sums[1])),
                              _mm256_hadd_epi32(joined(sums[2]), joined(sums[2])));
        int totals[4];
        _mm_storeu_si128((void *)totals, _mm_add_epi32(_mm256_castsi256_si128(halves),
                                                       _mm256_extracti128_si256(halves, 1)));
        for (int c = 0; c < 3; ++c) to.channel[c][x] = (uint8_t)filtered(totals[c]);
    }
}

AVX2 static void read_across_avx2(Rows *rows, int y, const Row *out) {
    const Pass *self = (Pass *)rows;
    self->source->read(self->source, y, self->held);
    const int each = self->taps->each;
    if (!self->gathers) {
        sum_across(self, out);
        return;
    }
    WITH_CONSTANT(each, gather_across, self, out);
}
#endif

// ---- Down ----

static void read_down(Rows *rows, int y, const Row *out) {
    Pass *self = (Pass *)rows;
    fill_window(self, y);
    const int each = self->taps->each, *weights = self->taps->weights + (size_t)y * each;
    for (int c = 0; c < 3; ++c) {
        for (int x = 0; x < rows->width; x += 32) {
            int sums[32] = {0};
            for (int t = 0; t < each; ++t)
                for (int i = 0; i < 32; ++i)
                    sums[i] += self->window[t]->channel[c][x + i] * weights[t];
            uint8_t *to = out->channel[c] + x;
            for (int i = 0; i < 32; ++i) to[i] = (uint8_t)filtered(sums[i]);
        }
    }
}

#ifdef AVX2
AVX2 INLINE __m256i broadcast_pair(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return _mm256_set1_epi32(pair);
}

AVX2 INLINE void sum_down(int each, const Pass *self, int y, const Row *out) {
    const int16_t *high = self->high + (size_t)y * each, *low = self->low + (size_t)y * each;
    const Row **window = self->window;
    const __m256i zero = _mm256_setzero_si256();
    for (int c = 0, width = self->rows.width; c < 3; ++c) {
        uint8_t *restrict to = out->channel[c];
        for (ptrdiff_t x = 0; x < width; x += 32) {
            Sum sums[4] = {no_sum(), no_sum(), no_sum(), no_sum()};
            for (int t = 0; t < each; t += 2) {
                const __m256i a = LOAD(window[t]->channel[c] + x),
                              b = LOAD(window[t + 1]->channel[c] + x);
                const __m256i pairs[2] = {_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)};
                const __m256i highs = broadcast_pair(high + t), lows = broadcast_pair(low + t);
                for (int i = 0; i < 2; ++i) {
                    add_products(sums + 2 * i, _mm256_unpacklo_epi8(pairs[i], zero), highs, lows);
                    add_products(sums + 2 * i + 1, _mm256_unpackhi_epi8(pairs[i], zero), highs,
                                 lows);
                }
            }
            STORE(to + x, to_bytes(sums[0], sums[1], sums[2], sums[3]));
        }
    }
}

AVX2 static void read_down_avx2(Rows *rows, int y, const Row *out) {
    Pass *self = (Pass *)rows;
    fill_window(self, y);
    const int each = self->taps->each;
    WITH_CONSTANT(each, sum_down, self, y, out);
}
#endif

// ---- Setting up ----

// Lays the weights out as AVX2 reads them: for `together` outputs, a pair of taps of each in turn.
// Each output's are filled up with zeros to `room`.
static bool split_weights(Call *call, Pass *self, int together, int room) {
    const Taps *taps = self->taps;
    const size_t count = (size_t)round_up(taps->outputs, together) * room;
    if (!(self->high = allocate(call, 2 * count * sizeof(int16_t)))) return false;
    int16_t *high = self->high, *low = self->low = high + count;
    for (int start = 0; start < taps->outputs; start += together) {
        for (int t = 0; t < room; t += 2) {
            for (int i = start; i < start + together; ++i) {
                for (int j = t; j < t + 2; ++j) {
                    const int weight =
                        t < taps->each ? taps->weights[(size_t)i * taps->each + j] : 0;
                    *high++ = (int16_t)(weight >> LOW_BITS);
                    *low++ = weight & ((1 << LOW_BITS) - 1);
                }
            }
        }
    }
    return true;
}

Rows *filtered_across(Call *call, Rows *source, const Taps *taps) {
    if (!source || !taps->weights) return source;
    Pass *self = allocate(call, sizeof *self);
    Row *held = allocate_rows(call, 1, source->width + taps->each);
    if (!self || !held) return NULL;
    const Rows rows = {CHOOSE(call->avx2, read_across), source->height, taps->outputs};
    *self = (Pass){.rows = rows, .source = source, .taps = taps, .held = held};
    if (!call->avx2) return &self->rows;
#ifdef AVX512
    if (call->avx512 && can_permute(taps))
        return use_avx512_across(call, self) ? &self->rows : NULL;
#endif
    if (!can_gather(taps))
        return split_weights(call, self, 1, round_up(taps->each, 16)) ? &self->rows : NULL;
    self->gathers = make_gathers(call, taps);
    return self->gathers && split_weights(call, self, 8, taps->each) ? &self->rows : NULL;
}

Rows *filtered_down(Call *call, Rows *source, const Taps *taps) {
    if (!source || !taps->weights) return source;
    Pass *self = allocate(call, sizeof *self);
    Row *held = allocate_rows(call, taps->each, source->width);
    const Row **window = allocate(call, sizeof *window * round_up(taps->each, 4));
    if (!self || !held || !window) return NULL;
    const Rows rows = {CHOOSE(call->avx2, read_down), taps->outputs, source->width};
    *self = (Pass){.rows = rows, .source = source, .taps = taps, .held = held, .window = window};
#ifdef AVX512
    if (call->avx512) return use_avx512_down(call, self) ? &self->rows : NULL;
#endif
    return !call->avx2 || split_weights(call, self, 1, taps->each) ? &self->rows : NULL;
}
