// Writes rows as a model's input: normalised or not, in planes or packed. The output has no slack.
#include <string.h>

#include "avx2.h"
#include "rows.h"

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

AVX2 INLINE void normalise(const uint8_t *in, float *out, __m256 scale, __m256 mean, __m256 std) {
    for (int i = 0; i < 32; i += 8) {
        const __m256 value =
            _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(in + i))));
        _mm256_storeu_ps(out + i,
                         _mm256_div_ps(_mm256_sub_ps(_mm256_mul_ps(value, scale), mean), std));
    }
}

AVX2 static void write_float_planes_avx2(const Row *row, int width, const Format *format,
                                         Output out) {
    const __m256 scale = _mm256_set1_ps(format->scale);
    const ptrdiff_t last = width - 32;
    for (int c = 0; c < 3; ++c) {
        const __m256 mean = _mm256_set1_ps(format->mean[c]), std = _mm256_set1_ps(format->std[c]);
        const uint8_t *in = row->channel[c];
        float *to = (float *)(out.start + c * out.channel_pitch);
        for (ptrdiff_t x = 0; x < last; x += 32) normalise(in + x, to + x, scale, mean, std);
        normalise(in + last, to + last, scale, mean, std);
    }
    write_zero_channel(width, format, out);
}
#endif

static Writer *writer_for(const Format *format, bool avx2) {
    if (format->item_size == 1)
        return format->planar ? write_byte_planes : CHOOSE(avx2, write_packed_bytes);
    if (format->item_size != 4 || !format->planar) return write_looked_up;
    return format->scale != 0 ? CHOOSE(avx2, write_float_planes) : write_looked_up_planes;
}

bool write_rows(Call *call, Rows *source, const Format *format, Output output) {
    const Row *row = source ? allocate_rows(call, 1, source->width) : NULL;
    if (!row) return false;
    Writer *write = writer_for(format, call->avx2 && source->width >= 32);
    for (int y = 0; y < source->height; ++y) {
        source->read(source, y, row);
        Output at = output;
        at.start += y * output.pitch;
        write(row, source->width, format, at);
    }
    return true;
}
