// The inverse DCT.
//
// A Block holds its rows in the order 0 4 2 6 1 3 5 7, interleaved in twos, and the columns in
// the same order. Each pair is then one multiply-add, with no shuffle before the first pass.
#include <string.h>

#include "arithmetic.h"
#include "avx2.h"
#include "jpeg.h"

const uint8_t BLOCK_ORDER[64] = {
    0,  8,  32, 16, 40, 4,  10, 36, 24, 33, 1,  41, 20, 42, 2,  12, 34, 26, 37, 9,  48, 17,
    56, 5,  43, 18, 44, 6,  14, 38, 28, 35, 11, 52, 25, 49, 57, 21, 58, 3,  45, 22, 46, 30,
    39, 13, 50, 27, 53, 59, 19, 60, 7,  47, 15, 54, 29, 51, 61, 23, 62, 31, 55, 63,
};

bool inverse_dct(Block *block, const Block *quantisation, uint8_t *out, ptrdiff_t pitch) {
    static const int place[8] = {0, 4, 2, 5, 1, 6, 3, 7};
    int x[8][8];
    for (int row = 0; row < 8; ++row) {
        for (int column = 0; column < 8; ++column) {
            const int i = place[row] / 2 * 16 + place[column] * 2 + place[row] % 2;
            x[row][column] = (int16_t)(block->at[i] * quantisation->at[i]);
        }
    }
    memset(block, 0, sizeof *block);
    int *all = (int *)x, sizes = 0;
    for (int column = 0; column < 8; ++column) inverse_dct_line(all + column, 8, COLUMN_SHIFT);
    for (int i = 0; i < 64; ++i) sizes |= all[i] < 0 ? -all[i] : all[i];
    if (sizes >= COLUMN_LIMIT) return false;
    for (int row = 0; row < 8; ++row) inverse_dct_line(x[row], 1, ROW_SHIFT);
    uint8_t samples[64];
    for (int i = 0; i < 64; ++i) samples[i] = (uint8_t)clamp(all[i] + 128, 0, 255);
    for (int row = 0; row < 8; ++row) memcpy(out + row * pitch, samples + 8 * row, 8);
    return true;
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

AVX2 bool inverse_dct_avx2(Block *block, const Block *quantisation, uint8_t *out, ptrdiff_t pitch) {
    __m256i pairs[4], lines[8], rows[4], sizes = _mm256_setzero_si256();
    for (int i = 0; i < 4; ++i) {
        pairs[i] = _mm256_mullo_epi16(LOAD(block->at + 16 * i), LOAD(quantisation->at + 16 * i));
        STORE(block->at + 16 * i, _mm256_setzero_si256());
    }
    transform_lines(pairs, lines, COLUMN_SHIFT, 0);
    for (int i = 0; i < 4; ++i) {
        rows[i] = _mm256_packs_epi32(lines[2 * i], lines[2 * i + 1]);
        sizes = _mm256_or_si256(sizes, _mm256_abs_epi16(rows[i]));
    }
    transpose_pairs(rows, pairs);
    transform_lines(pairs, lines, ROW_SHIFT, 128);
    store_columns(lines, out, pitch);
    return _mm256_testz_si256(sizes, _mm256_set1_epi16(-COLUMN_LIMIT));
}
#endif
