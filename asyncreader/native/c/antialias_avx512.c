// Pillow's passes with AVX-512, where one instruction sums four bytes by four signed bytes. So taps
// come in fours, and each weight is split into three digits of base 256, from -128 to 127.
#include "antialias.h"
#include "arithmetic.h"
#include "avx2.h"

#ifdef AVX512
enum { DIGITS = 3, OUTPUTS = 16 };

typedef struct {
    __m512i of_digit[DIGITS];
} DigitSums;

AVX512 INLINE DigitSums no_sums(void) {
    const __m512i zero = _mm512_setzero_si512();
    return (DigitSums){{_mm512_set1_epi32(1 << (FILTER_BITS - 1)), zero, zero}};
}

// The last four taps also carry each digit's sum into the next. Rounding down by stages gives what
// rounding down at once does, and 6 bits are then left to drop.
AVX512 INLINE void add_four(DigitSums *sums, __m512i inputs, const __m512i digits[DIGITS],
                            bool is_last) {
    __m512i *sum = sums->of_digit;
    for (int d = 0; d < DIGITS; ++d) {
        if (is_last && d) sum[d] = _mm512_add_epi32(sum[d], _mm512_srai_epi32(sum[d - 1], 8));
        sum[d] = _mm512_dpbusd_epi32(sum[d], inputs, digits[d]);
    }
}

// Each quarter has four bytes from each.
AVX512 INLINE __m512i to_bytes(DigitSums a, DigitSums b, DigitSums c, DigitSums d) {
    const __m512i first = _mm512_packs_epi32(a.of_digit[DIGITS - 1], b.of_digit[DIGITS - 1]);
    const __m512i second = _mm512_packs_epi32(c.of_digit[DIGITS - 1], d.of_digit[DIGITS - 1]);
    return _mm512_packus_epi16(_mm512_srai_epi16(first, FILTER_BITS - 16),
                               _mm512_srai_epi16(second, FILTER_BITS - 16));
}

INLINE int fours_of(const Taps *taps) { return (taps->each + 3) / 4; }

// For `together` outputs at a time: for each four taps and each digit, a word for each output.
// Adding 128 to the lower digits makes them plain bytes. A weight is less than 1.99 in size.
AVX512 INLINE bool split_digits(Call *call, Pass *self, int together) {
    const Taps *taps = self->taps;
    const int each = taps->each, fours = fours_of(taps), count = round_up(taps->outputs, together);
    if (!(self->digits = allocate(call, sizeof(uint32_t) * count * fours * DIGITS))) return false;
    const __m128i bias = _mm_set1_epi32(0x8080);
    const __m128i by_digit = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (int i = 0; i < count; ++i) {
        uint32_t *to = self->digits + (size_t)(i - i % together) * fours * DIGITS + i % together;
        for (int t = 0; t < each; t += 4, to += DIGITS * together) {
            const int *from = taps->weights + (size_t)i * each + t;
            const __m128i weights = _mm_maskz_loadu_epi32(t + 2 < each ? 15 : 3, from);
            const __m128i split = _mm_xor_si128(_mm_add_epi32(weights, bias), bias);
            uint32_t words[4];
            _mm_storeu_si128((void *)words, _mm_shuffle_epi8(split, by_digit));
            for (int d = 0; d < DIGITS; ++d) to[d * together] = words[d];
        }
    }
    return true;
}

// ---- Across: sixteen outputs at a time ----

AVX512 INLINE void sum_across(int fours, const Pass *self, const Row *out) {
    const Row in = *self->held, to = *out;
    const uint32_t *digits = self->digits, *places = self->places;
    const int *first = self->taps->first;
    const __m512i by_channel =
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 0, 0, 0, 0);
    for (int x = 0, width = self->rows.width; x < width; x += OUTPUTS) {
        DigitSums sums[3] = {no_sums(), no_sums(), no_sums()};
        for (int t = 0; t < fours; ++t, digits += DIGITS * OUTPUTS) {
            __m512i weights[DIGITS];
            for (int d = 0; d < DIGITS; ++d) weights[d] = LOAD_64(digits + d * OUTPUTS);
            for (int c = 0; c < 3; ++c) {
                const __m512i bytes = LOAD_64(in.channel[c] + first[x] + 4 * t);
                const __m512i inputs = _mm512_permutexvar_epi8(LOAD_64(places + x), bytes);
                add_four(sums + c, inputs, weights, t == fours - 1);
            }
        }
        const __m512i bytes =
            _mm512_permutexvar_epi32(by_channel, to_bytes(sums[0], sums[1], sums[2], sums[2]));
        _mm_storeu_si128((void *)(to.channel[0] + x), _mm512_castsi512_si128(bytes));
        _mm_storeu_si128((void *)(to.channel[1] + x), _mm512_extracti32x4_epi32(bytes, 1));
        _mm_storeu_si128((void *)(to.channel[2] + x), _mm512_extracti32x4_epi32(bytes, 2));
    }
}

AVX512 static void read_across(Rows *rows, int y, const Row *out) {
    const Pass *self = (Pass *)rows;
    self->source->read(self->source, y, self->held);
    const int fours = fours_of(self->taps);
    fours == 1   ? sum_across(1, self, out)
    : fours == 2 ? sum_across(2, self, out)
                 : sum_across(fours, self, out);
}

bool can_permute(const Taps *taps) {
    for (int i = 0; i < taps->outputs; i += OUTPUTS)
        if (taps->first[i + OUTPUTS - 1] + 4 - taps->first[i] > 64) return false;
    return true;
}

AVX512 bool use_avx512_across(Call *call, Pass *self) {
    const int count = round_up(self->taps->outputs, OUTPUTS), *first = self->taps->first;
    if (!(self->places = allocate(call, sizeof *self->places * count))) return false;
    for (int i = 0; i < count; ++i)
        self->places[i] = (first[i] - first[i - i % OUTPUTS]) * 0x01010101 + 0x03020100;
    self->rows.read = read_across;
    return split_digits(call, self, OUTPUTS);
}

// ---- Down: 64 columns at a time ----

AVX512 INLINE void sum_down(int fours, const Pass *self, int y, const Row *out) {
    const uint32_t *restrict digits = self->digits + (size_t)y * fours * DIGITS;
    const Row **restrict window = self->window;
    for (int c = 0, width = self->rows.width; c < 3; ++c) {
        uint8_t *restrict to = out->channel[c];
        for (ptrdiff_t x = 0; x < width; x += 64) {
            DigitSums sums[4] = {no_sums(), no_sums(), no_sums(), no_sums()};
            for (int t = 0; t < fours; ++t) {
                __m512i in[4], weights[DIGITS];
                for (int d = 0; d < DIGITS; ++d)
                    weights[d] = _mm512_set1_epi32((int)digits[DIGITS * t + d]);
                for (int i = 0; i < 4; ++i) in[i] = LOAD_64(window[4 * t + i]->channel[c] + x);
                const __m512i pairs[4] = {
                    _mm512_unpacklo_epi8(in[0], in[1]), _mm512_unpacklo_epi8(in[2], in[3]),
                    _mm512_unpackhi_epi8(in[0], in[1]), _mm512_unpackhi_epi8(in[2], in[3])};
                for (int i = 0; i < 4; ++i) {
                    const __m512i inputs = i % 2 ? _mm512_unpackhi_epi16(pairs[i - 1], pairs[i])
                                                 : _mm512_unpacklo_epi16(pairs[i], pairs[i + 1]);
                    add_four(sums + i, inputs, weights, t == fours - 1);
                }
            }
            STORE_64(to + x, to_bytes(sums[0], sums[1], sums[2], sums[3]));
        }
    }
}

AVX512 static void read_down(Rows *rows, int y, const Row *out) {
    Pass *self = (Pass *)rows;
    fill_window(self, y);
    const int fours = fours_of(self->taps);
    fours == 1   ? sum_down(1, self, y, out)
    : fours == 2 ? sum_down(2, self, y, out)
                 : sum_down(fours, self, y, out);
}

AVX512 bool use_avx512_down(Call *call, Pass *self) {
    // Taps that only fill a four up have no weight, so any row will do.
    for (int t = self->taps->each; t % 4; ++t) self->window[t] = self->held;
    self->rows.read = read_down;
    return split_digits(call, self, 1);
}
#endif
