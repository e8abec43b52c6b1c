// The inverse DCT. arithmetic.h has the order of a Block, in which each pair of values is one
// multiply-add, with no shuffle before the first pass.
#include <string.h>

#include "avx2.h"
#include "jpeg.h"

typedef int32_t Four __attribute__((vector_size(16)));
typedef uint32_t FourWords __attribute__((vector_size(16)));
typedef uint16_t Eight __attribute__((vector_size(16)));

#define DCT_VALUE Four
#include "arithmetic.h"

// A line's inputs have 16 bits, and the weights of one output add up to at most 61,213 in size.
// With the bias that comes to 95 % of what an int holds, so there is no room for another bit.
#define SIZE(weight) ((weight) < 0 ? -(weight) : (weight))
#define SIZES(a, b, c, d) (SIZE(a) + SIZE(b) + SIZE(c) + SIZE(d))
#define FITS(...)                                                                       \
    (32768LL * (SIZES(DCT_ONE, DCT_ONE, DCT_EVEN_B, DCT_EVEN_C) + SIZES(__VA_ARGS__)) + \
         (129 << ROW_SHIFT) <=                                                          \
     INT32_MAX)
_Static_assert(FITS(DCT_ODD_0) && FITS(DCT_ODD_1) && FITS(DCT_ODD_2) && FITS(DCT_ODD_3),
               "The inverse DCT may overflow.");

const uint8_t PLACES[64] = {ZIGZAG_PLACES};

INLINE void transpose(const Four in[4], Four out[4]) {
    for (int i = 0; i < 2; ++i) {
        const Four a = i ? SHUFFLE(in[0], in[1], 2, 6, 3, 7) : SHUFFLE(in[0], in[1], 0, 4, 1, 5);
        const Four b = i ? SHUFFLE(in[2], in[3], 2, 6, 3, 7) : SHUFFLE(in[2], in[3], 0, 4, 1, 5);
        out[2 * i] = SHUFFLE(a, b, 0, 1, 4, 5);
        out[2 * i + 1] = SHUFFLE(a, b, 2, 3, 6, 7);
    }
}

INLINE FourWords to_samples(Four values) {
    values += 128;
    return (FourWords)(((values & (values > 0)) | (values > 255)) & 255);
}

// Four columns at a time, and then four rows.
INLINE bool transform(Block *block, const Block *quantisation, uint8_t *out, ptrdiff_t pitch) {
    static const int order[8] = {BLOCK_ORDER};
    Four rows[2][8], sizes = {0};
    for (int half = 0; half < 2; ++half) {
        Four columns[8];
        for (int pair = 0; pair < 4; ++pair) {
            Eight coefficients, factors;
            memcpy(&coefficients, block->at + 16 * pair + 8 * half, sizeof coefficients);
            memcpy(&factors, quantisation->at + 16 * pair + 8 * half, sizeof factors);
            const FourWords both = (FourWords)(coefficients * factors);
            columns[order[2 * pair]] = (Four)(both << 16) >> 16;
            columns[order[2 * pair + 1]] = (Four)both >> 16;
        }
        inverse_dct_line(columns, COLUMN_SHIFT);
        for (int i = 0; i < 8; ++i) sizes |= columns[i] + COLUMN_LIMIT;
        for (int lower = 0; lower < 2; ++lower) {
            Four turned[4];
            transpose(columns + 4 * lower, turned);
            for (int i = 0; i < 4; ++i) rows[lower][order[4 * half + i]] = turned[i];
        }
    }
    memset(block, 0, sizeof *block);
    if ((sizes[0] | sizes[1] | sizes[2] | sizes[3]) & -2 * COLUMN_LIMIT) return false;
    for (int lower = 0; lower < 2; ++lower) {
        inverse_dct_line(rows[lower], ROW_SHIFT);
        FourWords sides[2] = {{0}};
        for (int i = 0; i < 8; ++i) sides[i / 4] |= to_samples(rows[lower][i]) << i % 4 * 8;
        const FourWords packed[2] = {SHUFFLE(sides[0], sides[1], 0, 4, 1, 5),
                                     SHUFFLE(sides[0], sides[1], 2, 6, 3, 7)};
        for (int i = 0; i < 4; ++i, out += pitch) memcpy(out, (const uint8_t *)packed + 8 * i, 8);
    }
    return true;
}

bool inverse_dct(Block *block, int stride, int count, Target target) {
    bool sound = true;
    for (; count; --count, block += stride, target.out += target.step)
        sound &= transform(block, target.quantisation, target.out, target.pitch);
    return sound;
}

#ifdef AVX2
// `inverse_dct_line` on eight lines. `in` holds the pairs of inputs 0 and 4, 2 and 6, 1 and 3, and
// 5 and 7.
AVX2 INLINE void transform_lines(const __m256i in[4], __m256i out[8], int shift, int level) {
    const int weights[4][4] = {{DCT_ODD_0}, {DCT_ODD_1}, {DCT_ODD_2}, {DCT_ODD_3}};
    const __m256i bias = _mm256_set1_epi32((level << shift) + (1 << (shift - 1)));
    const __m256i sum = _mm256_add_epi32(_mm256_madd_epi16(in[0], FACTORS(DCT_ONE, DCT_ONE)), bias);
    const __m256i gap =
        _mm256_add_epi32(_mm256_madd_epi16(in[0], FACTORS(DCT_ONE, -DCT_ONE)), bias);
    const __m256i high = _mm256_madd_epi16(in[1], FACTORS(DCT_EVEN_A, DCT_EVEN_B));
    const __m256i low = _mm256_madd_epi16(in[1], FACTORS(DCT_EVEN_B, DCT_EVEN_C));
    const __m256i even[4] = {_mm256_add_epi32(sum, high), _mm256_add_epi32(gap, low),
                             _mm256_sub_epi32(gap, low), _mm256_sub_epi32(sum, high)};
    for (int i = 0; i < 4; ++i) {
        const int *w = weights[i];
        const __m256i odd = _mm256_add_epi32(_mm256_madd_epi16(in[2], FACTORS(w[0], w[1])),
                                             _mm256_madd_epi16(in[3], FACTORS(w[2], w[3])));
        out[i] = _mm256_srai_epi32(_mm256_add_epi32(even[i], odd), shift);
        out[7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even[i], odd), shift);
    }
}

// From two rows in each vector to one pair of columns in each.
AVX2 INLINE void transpose_pairs(const __m256i rows[4], __m256i pairs[4]) {
    __m256 first[2], second[2];
    for (int i = 0; i < 2; ++i) {
        const __m256 a = _mm256_castsi256_ps(rows[2 * i]), b = _mm256_castsi256_ps(rows[2 * i + 1]);
        first[i] = _mm256_shuffle_ps(a, b, 0x88);
        second[i] = _mm256_shuffle_ps(a, b, 0xDD);
    }
    pairs[0] = _mm256_castps_si256(_mm256_permute2f128_ps(first[0], first[1], 0x20));
    pairs[1] = _mm256_castps_si256(_mm256_permute2f128_ps(second[0], second[1], 0x20));
    pairs[2] = _mm256_castps_si256(_mm256_permute2f128_ps(first[0], first[1], 0x31));
    pairs[3] = _mm256_castps_si256(_mm256_permute2f128_ps(second[0], second[1], 0x31));
}

AVX2 INLINE void store_columns(const __m256i columns[8], uint8_t *out, ptrdiff_t pitch) {
    const __m256i by_rows = BYTES(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m256i halves[2];
    for (int i = 0; i < 2; ++i) {
        const __m256i *c = columns + 4 * i;
        const __m256i bytes =
            _mm256_packus_epi16(_mm256_packs_epi32(c[0], c[1]), _mm256_packs_epi32(c[2], c[3]));
        halves[i] = _mm256_shuffle_epi8(bytes, by_rows);
    }
    const __m256i a = _mm256_unpacklo_epi32(halves[0], halves[1]);
    const __m256i b = _mm256_unpackhi_epi32(halves[0], halves[1]);
    const __m128i rows[4] = {_mm256_castsi256_si128(a), _mm256_castsi256_si128(b),
                             _mm256_extracti128_si256(a, 1), _mm256_extracti128_si256(b, 1)};
    for (int i = 0; i < 4; ++i, out += 2 * pitch) {
        _mm_storel_epi64((void *)out, rows[i]);
        _mm_storeh_pi((void *)(out + pitch), _mm_castsi128_ps(rows[i]));
    }
}

AVX2 bool inverse_dct_avx2(Block *block, int stride, int count, Target target) {
    __m256i sizes = _mm256_setzero_si256();
    for (; count; --count, block += stride, target.out += target.step) {
        __m256i pairs[4], lines[8], rows[4];
        for (int i = 0; i < 4; ++i) {
            pairs[i] = _mm256_mullo_epi16(LOAD(block->at + 16 * i),
                                          LOAD(target.quantisation->at + 16 * i));
            STORE(block->at + 16 * i, _mm256_setzero_si256());
        }
        transform_lines(pairs, lines, COLUMN_SHIFT, 0);
        for (int i = 0; i < 4; ++i) {
            rows[i] = _mm256_packs_epi32(lines[2 * i], lines[2 * i + 1]);
            sizes =
                _mm256_or_si256(sizes, _mm256_add_epi16(rows[i], _mm256_set1_epi16(COLUMN_LIMIT)));
        }
        transpose_pairs(rows, pairs);
        transform_lines(pairs, lines, ROW_SHIFT, 128);
        store_columns(lines, target.out, target.pitch);
    }
    return _mm256_testz_si256(sizes, _mm256_set1_epi16(-2 * COLUMN_LIMIT));
}
#endif

#ifdef AVX512
// The same for two blocks at once, one in each half of a vector.
#define FACTORS_64(a, b) _mm512_broadcastd_epi32(_mm256_castsi256_si128(FACTORS(a, b)))

AVX512 INLINE void transform_lines_of_two(const __m512i in[4], __m512i out[8], int shift,
                                          int level) {
    const int weights[4][4] = {{DCT_ODD_0}, {DCT_ODD_1}, {DCT_ODD_2}, {DCT_ODD_3}};
    const __m512i bias = _mm512_set1_epi32((level << shift) + (1 << (shift - 1)));
    const __m512i sum = _mm512_dpwssd_epi32(bias, in[0], FACTORS_64(DCT_ONE, DCT_ONE));
    const __m512i gap = _mm512_dpwssd_epi32(bias, in[0], FACTORS_64(DCT_ONE, -DCT_ONE));
    const __m512i even[4] = {_mm512_dpwssd_epi32(sum, in[1], FACTORS_64(DCT_EVEN_A, DCT_EVEN_B)),
                             _mm512_dpwssd_epi32(gap, in[1], FACTORS_64(DCT_EVEN_B, DCT_EVEN_C)),
                             _mm512_dpwssd_epi32(gap, in[1], FACTORS_64(-DCT_EVEN_B, -DCT_EVEN_C)),
                             _mm512_dpwssd_epi32(sum, in[1], FACTORS_64(-DCT_EVEN_A, -DCT_EVEN_B))};
    for (int i = 0; i < 4; ++i) {
        const int *w = weights[i];
        const __m512i odd = _mm512_dpwssd_epi32(_mm512_madd_epi16(in[2], FACTORS_64(w[0], w[1])),
                                                in[3], FACTORS_64(w[2], w[3]));
        out[i] = _mm512_srai_epi32(_mm512_add_epi32(even[i], odd), shift);
        out[7 - i] = _mm512_srai_epi32(_mm512_sub_epi32(even[i], odd), shift);
    }
}

AVX512 INLINE void transpose_pairs_of_two(const __m512i rows[4], __m512i pairs[4]) {
    const __m512i left = _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13);
    const __m512i right = _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15);
    __m512i parts[2][2];
    for (int i = 0; i < 2; ++i) {
        const __m512 a = _mm512_castsi512_ps(rows[2 * i]), b = _mm512_castsi512_ps(rows[2 * i + 1]);
        parts[0][i] = _mm512_castps_si512(_mm512_shuffle_ps(a, b, 0x88));
        parts[1][i] = _mm512_castps_si512(_mm512_shuffle_ps(a, b, 0xDD));
    }
    for (int i = 0; i < 4; ++i)
        pairs[i] =
            _mm512_permutex2var_epi64(parts[i % 2][0], i < 2 ? left : right, parts[i % 2][1]);
}

AVX512 INLINE void store_columns_of_two(const __m512i columns[8], Target target) {
    const __m512i by_rows =
        _mm512_broadcast_i32x4(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    __m512i halves[2];
    for (int i = 0; i < 2; ++i) {
        const __m512i *c = columns + 4 * i;
        const __m512i bytes =
            _mm512_packus_epi16(_mm512_packs_epi32(c[0], c[1]), _mm512_packs_epi32(c[2], c[3]));
        halves[i] = _mm512_shuffle_epi8(bytes, by_rows);
    }
    // Four rows in each vector: eight samples of the first block, and then of the second.
    const __m512i upper =
        _mm512_setr_epi32(0, 16, 8, 24, 1, 17, 9, 25, 2, 18, 10, 26, 3, 19, 11, 27);
    for (int i = 0; i < 2; ++i) {
        const __m512i four = _mm512_permutex2var_epi32(
            halves[0], _mm512_add_epi32(upper, _mm512_set1_epi32(4 * i)), halves[1]);
        const __m128i rows[4] = {_mm512_castsi512_si128(four), _mm512_extracti32x4_epi32(four, 1),
                                 _mm512_extracti32x4_epi32(four, 2),
                                 _mm512_extracti32x4_epi32(four, 3)};
        for (int y = 0; y < 4; ++y, target.out += target.pitch) {
            _mm_storel_epi64((void *)target.out, rows[y]);
            _mm_storeh_pi((void *)(target.out + target.step), _mm_castsi128_ps(rows[y]));
        }
    }
}

AVX512 bool inverse_dct_avx512(Block *block, int stride, int count, Target target) {
    __m512i sizes = _mm512_setzero_si512();
    for (; count > 1; count -= 2, block += 2 * stride, target.out += 2 * target.step) {
        __m512i pairs[4], lines[8], rows[4];
        for (int i = 0; i < 4; ++i) {
            int16_t *a = block->at + 16 * i, *b = block[stride].at + 16 * i;
            const __m512i both = _mm512_inserti64x4(_mm512_castsi256_si512(LOAD(a)), LOAD(b), 1);
            pairs[i] = _mm512_mullo_epi16(
                both, _mm512_broadcast_i64x4(LOAD(target.quantisation->at + 16 * i)));
            STORE(a, _mm256_setzero_si256());
            STORE(b, _mm256_setzero_si256());
        }
        transform_lines_of_two(pairs, lines, COLUMN_SHIFT, 0);
        for (int i = 0; i < 4; ++i) {
            rows[i] = _mm512_packs_epi32(lines[2 * i], lines[2 * i + 1]);
            sizes =
                _mm512_or_si512(sizes, _mm512_add_epi16(rows[i], _mm512_set1_epi16(COLUMN_LIMIT)));
        }
        transpose_pairs_of_two(rows, pairs);
        transform_lines_of_two(pairs, lines, ROW_SHIFT, 128);
        store_columns_of_two(lines, target);
    }
    const bool sound = !_mm512_movepi16_mask(sizes);
    return (!count || inverse_dct_avx2(block, stride, 1, target)) && sound;
}
#endif
