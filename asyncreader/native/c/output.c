// Writes rows as a model's input: normalised or not, in planes or packed. The output has no slack.
#include <string.h>

#include "avx2.h"
#include "rows.h"

enum { LINE_FLOATS = 16 };  // In a cache line.

// A batch is not in the cache, and a store that waits for memory holds up all the steps' stores.
INLINE void fetch_ahead(const float *to, Output out) {
    __builtin_prefetch((const void *)((uintptr_t)to + 2 * out.pitch));
}

typedef void Writer(const Row *row, int width, const Format *format, Output out);

static void write_byte_planes(const Row *row, int width, const Format *format, Output out) {
    (void)format;
    for (int c = 0; c < 3; ++c) memcpy(out.start + c * out.channel_pitch, row->channel[c], width);
}

static void write_packed_bytes(const Row *row, int width, const Format *format, Output out) {
    (void)format;
    const uint8_t *a = row->channel[0], *b = row->channel[1], *c = row->channel[2];
    uint8_t *restrict to = out.start;
    for (int x = 0; x < width; ++x) {
        to[3 * x] = a[x];
        to[3 * x + 1] = b[x];
        to[3 * x + 2] = c[x];
    }
}

INLINE void write_zero_channel(int width, const Format *format, Output out) {
    if (format->channels == 4) memset(out.start + 3 * out.channel_pitch, 0, sizeof(float) * width);
}

static void write_float_planes(const Row *row, int width, const Format *format, Output out) {
    for (int c = 0; c < 3; ++c) {
        const float scale = format->scale, mean = format->mean[c], std = format->std[c];
        const uint8_t *in = row->channel[c];
        float *restrict to = (float *)(out.start + c * out.channel_pitch);
        for (int x = 0; x < width; ++x) to[x] = (in[x] * scale - mean) / std;
    }
    write_zero_channel(width, format, out);
}

static void write_looked_up_planes(const Row *row, int width, const Format *format, Output out) {
    for (int c = 0; c < 3; ++c) {
        const uint8_t *in = row->channel[c];
        const float *table = format->floats[c];
        float *restrict to = (float *)(out.start + c * out.channel_pitch);
#pragma GCC unroll 8
        for (int x = 0; x < width; ++x) memcpy(to + x, table + in[x], sizeof *to);
    }
    write_zero_channel(width, format, out);
}

// Any normalised format, through its table. The fourth channel's is all zeros.
static void write_looked_up(const Row *row, int width, const Format *format, Output out) {
    const ptrdiff_t step = format->planar ? 1 : format->channels;
    for (int c = 0; c < format->channels; ++c) {
        const uint8_t *in = row->channel[c % 3];
        void *to = out.start + c * out.channel_pitch;
        if (format->item_size == 2)
            for (int x = 0; x < width; ++x) ((uint16_t *)to)[x * step] = format->halves[c][in[x]];
        else
            for (int x = 0; x < width; ++x) ((float *)to)[x * step] = format->floats[c][in[x]];
    }
}

#ifdef AVX2
// These need a width of at least 32. Their last vector overlaps the one before it.

AVX2 static void write_packed_bytes_avx2(const Row *row, int width, const Format *format,
                                         Output out) {
    (void)format;
    const Row in = *row;
    for (int next = 0; next < width; next += 32) {
        const int x = smaller(next, width - 32);
        __m256i spread[3];  // Pixel i goes to byte (3 * i + c) % 16, and 3 * 11 % 16 is 1.
        for (int c = 0; c < 3; ++c)
            spread[c] = _mm256_shuffle_epi8(LOAD(in.channel[c] + x), progression(11, -11 * c));
        for (int part = 0; part < 3; ++part) {
            const __m256i bytes = merge_thirds(spread[0], spread[2], spread[1], (3 - part) % 3);
            uint8_t *to = out.start + 3 * x + 16 * part;
            _mm_storeu_si128((void *)to, _mm256_castsi256_si128(bytes));
            _mm_storeu_si128((void *)(to + 48), _mm256_extracti128_si256(bytes, 1));
        }
    }
}

AVX2 INLINE void store_line(float *to, const __m256 halves[2], Output out) {
    if (!out.streams) fetch_ahead(to, out);
    for (int i = 0; i < 2; ++i)
        out.streams ? _mm256_stream_ps(to + 8 * i, halves[i])
                    : _mm256_storeu_ps(to + 8 * i, halves[i]);
}

AVX2 static void write_float_planes_avx2(const Row *row, int width, const Format *format,
                                         Output out) {
    const __m256 scale = _mm256_set1_ps(format->scale);
    for (int c = 0; c < 3; ++c) {
        const __m256 mean = _mm256_set1_ps(format->mean[c]), std = _mm256_set1_ps(format->std[c]);
        const uint8_t *in = row->channel[c];
        float *to = (float *)(out.start + c * out.channel_pitch);
        for (int next = 0; next < width; next += LINE_FLOATS) {
            const int x = smaller(next, width - LINE_FLOATS);
            __m256 halves[2];
            for (int i = 0; i < 2; ++i) {
                const __m128i bytes = _mm_loadl_epi64((const void *)(in + x + 8 * i));
                const __m256 value = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes));
                halves[i] = _mm256_div_ps(_mm256_sub_ps(_mm256_mul_ps(value, scale), mean), std);
            }
            store_line(to + x, halves, out);
        }
    }
    write_zero_channel(width, format, out);
}

// Without gathers, which many processors do more slowly than this.
AVX2 static void write_looked_up_planes_avx2(const Row *row, int width, const Format *format,
                                             Output out) {
    for (int c = 0; c < 3; ++c) {
        const float *table = format->floats[c];
        float *to = (float *)(out.start + c * out.channel_pitch);
        for (int next = 0; next < width; next += LINE_FLOATS) {
            const int x = smaller(next, width - LINE_FLOATS);
            __m256 halves[2];
            for (int i = 0; i < 2; ++i) {
                const uint8_t *v = row->channel[c] + x + 8 * i;
                halves[i] = _mm256_setr_ps(table[v[0]], table[v[1]], table[v[2]], table[v[3]],
                                           table[v[4]], table[v[5]], table[v[6]], table[v[7]]);
            }
            store_line(to + x, halves, out);
        }
    }
    write_zero_channel(width, format, out);
}
#endif

#ifdef AVX512
// Byte `b` of the float for each of 64 values.
AVX512 INLINE __m512i look_up_byte(const uint8_t table[256], __m512i values, __mmask64 upper) {
    const __m512i low = _mm512_permutex2var_epi8(LOAD_64(table), values, LOAD_64(table + 64));
    const __m512i high =
        _mm512_permutex2var_epi8(LOAD_64(table + 128), values, LOAD_64(table + 192));
    return _mm512_mask_blend_epi8(upper, low, high);
}

// For a format after `split_table`, and a width of at least 64. It is faster than dividing.
AVX512 static void write_split_planes_avx512(const Row *row, int width, const Format *format,
                                             Output out) {
    // Unpacking works within quarters, so the values are first spread over those.
    const __m512i spread = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (int c = 0; c < 3; ++c) {
        const uint8_t *table = (const uint8_t *)format->floats[c];
        float *to = (float *)(out.start + c * out.channel_pitch);
        for (int x = 0; x < width; x += 64) {
            const __m512i values = _mm512_permutexvar_epi32(spread, LOAD_64(row->channel[c] + x));
            const __mmask64 upper = _mm512_movepi8_mask(values);
            __m512i bytes[4];
            for (int b = 0; b < 4; ++b) bytes[b] = look_up_byte(table + 256 * b, values, upper);
            const __m512i halves[4] = {
                _mm512_unpacklo_epi8(bytes[0], bytes[1]), _mm512_unpacklo_epi8(bytes[2], bytes[3]),
                _mm512_unpackhi_epi8(bytes[0], bytes[1]), _mm512_unpackhi_epi8(bytes[2], bytes[3])};
            const uint64_t wanted = _bzhi_u64(~0ull, smaller(64, width - x));
            for (int i = 0; i < 4 && x + LINE_FLOATS * i < width; ++i) {
                float *line = to + x + LINE_FLOATS * i;
                const __m512i floats = i % 2 ? _mm512_unpackhi_epi16(halves[i - 1], halves[i])
                                             : _mm512_unpacklo_epi16(halves[i], halves[i + 1]);
                if (out.streams) {
                    _mm512_stream_si512((void *)line, floats);
                } else {
                    fetch_ahead(line, out);
                    _mm512_mask_storeu_epi32(line, (__mmask16)(wanted >> LINE_FLOATS * i), floats);
                }
            }
        }
    }
    write_zero_channel(width, format, out);
}

// Makes each channel's table into four: one for each byte of its floats.
AVX512 static void split_table(Format *format) {
    for (int c = 0; c < 3; ++c) {
        uint8_t *bytes = (uint8_t *)format->floats[c];
        __m512i words[16];
        memcpy(words, bytes, sizeof words);
        for (int b = 0; b < 4; ++b)
            for (int i = 0; i < 16; ++i)
                _mm_storeu_si128((void *)(bytes + 256 * b + 16 * i),
                                 _mm512_cvtepi32_epi8(_mm512_srli_epi32(words[i], 8 * b)));
    }
}
#endif

// It may change the format to suit the writer.
static Writer *choose_writer(const Call *call, Format *format, int width) {
    const bool avx2 = call->avx2 && width >= 32;
    if (format->item_size == 1)
        return format->planar ? write_byte_planes : CHOOSE(avx2, write_packed_bytes);
    if (format->item_size != 4 || !format->planar) return write_looked_up;
#ifdef AVX512
    if (call->avx512 && width >= 64) {
        split_table(format);
        return write_split_planes_avx512;
    }
#endif
    return format->scale != 0 ? CHOOSE(avx2, write_float_planes)
                              : CHOOSE(avx2, write_looked_up_planes);
}

bool write_rows(Call *call, Rows *source, Format *format, Output output) {
    const Row *row = source ? allocate_rows(call, 1, source->width) : NULL;
    if (!row) return false;
    Writer *write = choose_writer(call, format, source->width);
    // Only whole cache lines can go past the caches.
    const uintptr_t offsets = (uintptr_t)output.start | output.pitch | output.channel_pitch;
    output.streams &= offsets % 64 == 0 && source->width % LINE_FLOATS == 0;
    for (int y = 0; y < source->height; ++y) {
        source->read(source, y, row);
        Output at = output;
        at.start += y * output.pitch;
        write(row, source->width, format, at);
    }
#ifdef AVX2
    if (output.streams) _mm_sfence();  // Or another process might be told of them too soon.
#endif
    return true;
}
