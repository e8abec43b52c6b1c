// Shorthands for the AVX2 and AVX-512 functions.
#pragma once

#include "base.h"

#ifdef AVX2
#include <immintrin.h>

#define LOAD(address) _mm256_loadu_si256((const void *)(address))
#define STORE(address, vector) _mm256_storeu_si256((void *)(address), vector)
#define LOAD_64(address) _mm512_loadu_si512((const void *)(address))
#define STORE_64(address, vector) _mm512_storeu_si512((void *)(address), vector)
// Two 16-bit factors for _mm256_madd_epi16, in every lane.
#define FACTORS(a, b) _mm256_set1_epi32((int)((uint32_t)(b) << 16 | (uint16_t)(a)))
// Sixteen bytes, in both halves.
#define BYTES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

// 16 bytes from each address.
AVX2 INLINE __m256i load_halves(const uint8_t *low, const uint8_t *high) {
    const __m256i first = _mm256_castsi128_si256(_mm_loadu_si128((const void *)low));
    return _mm256_inserti128_si256(first, _mm_loadu_si128((const void *)high), 1);
}

// Sixteen packed pixels take three times 16 bytes, and one channel never has the same place in
// two of them. So splitting and packing pixels are each one merge and one shuffle for a channel.

// Takes bytes `first`, `first` + 3, ... from `a`, the ones before those from `b`, and the ones
// after them from `c`.
AVX2 INLINE __m256i merge_thirds(__m256i a, __m256i b, __m256i c, int first) {
    const __m256i thirds[3] = {BYTES(-1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1),
                               BYTES(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0),
                               BYTES(0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0)};
    const __m256i two = _mm256_blendv_epi8(a, b, thirds[(first + 2) % 3]);
    return _mm256_blendv_epi8(two, c, thirds[(first + 1) % 3]);
}

// (`step` * i + `start`) % 16 for each byte i.
AVX2 INLINE __m256i progression(int step, int start) {
#define AT(i) ((step * (i) + start) & 15)
    return BYTES(AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7), AT(8), AT(9), AT(10),
                 AT(11), AT(12), AT(13), AT(14), AT(15));
#undef AT
}
#endif
