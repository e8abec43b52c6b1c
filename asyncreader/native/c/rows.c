// The steps that only move pixels: out of an array, mirroring, transposing and padding.
#include "rows.h"

#include <string.h>

#include "avx2.h"

Row *allocate_rows(Call *call, int count, int width) {
    const size_t pitch = round_up(width, 64) + SLACK, index = round_up(count * sizeof(Row), 64);
    Row *rows = allocate(call, index + 3 * pitch * count);
    for (int i = 0; rows && i < 3 * count; ++i)
        rows[i / 3].channel[i % 3] = (uint8_t *)rows + index + i * pitch;
    return rows;
}

// ---- Out of an array, which has no slack ----

typedef struct {
    Rows rows;
    const uint8_t *start;
    ptrdiff_t pitch;
} ArrayRows;

static void read_array(Rows *rows, int y, const Row *out) {
    const ArrayRows *self = (ArrayRows *)rows;
    const uint8_t *restrict in = self->start + y * self->pitch;
    uint8_t *restrict a = out->channel[0], *restrict b = out->channel[1];
    uint8_t *restrict c = out->channel[2];
    for (int x = 0, width = rows->width; x < width; ++x) {
        a[x] = in[3 * x];
        b[x] = in[3 * x + 1];
        c[x] = in[3 * x + 2];
    }
}

#ifdef AVX2
AVX2 static void read_array_avx2(Rows *rows, int y, const Row *out) {
    const ArrayRows *self = (ArrayRows *)rows;
    const int width = rows->width;
    if (width < 32) {
        read_array(rows, y, out);
        return;
    }
    const uint8_t *in = self->start + y * self->pitch;
    const uint8_t *soon = self->start + smaller(y + 4, rows->height - 1) * self->pitch;
    const Row row = *out;
    for (int next = 0; next < width; next += 32) {
        const int x = smaller(next, width - 32);
        // Cached images come from main memory, and the processor does not foresee the next row.
        __builtin_prefetch(soon + 3 * x);
        __builtin_prefetch(soon + 3 * x + 64);
        const uint8_t *p = in + 3 * x;
        const __m256i parts[3] = {load_halves(p, p + 48), load_halves(p + 16, p + 64),
                                  load_halves(p + 32, p + 80)};
        for (int c = 0; c < 3; ++c) {
            const __m256i merged = merge_thirds(parts[0], parts[1], parts[2], c);
            STORE(row.channel[c] + x, _mm256_shuffle_epi8(merged, progression(3, c)));
        }
    }
}
#endif

Rows *array_rows(Call *call, const uint8_t *pixels, ptrdiff_t pitch, Box box) {
    ArrayRows *self = allocate(call, sizeof *self);
    if (!self) return NULL;
    const Rows rows = {CHOOSE(call->avx2, read_array), box.height, box.width};
    *self = (ArrayRows){rows, pixels + box.top * pitch + 3 * box.left, pitch};
    return &self->rows;
}

// ---- Turning ----

typedef struct {
    Rows rows;
    Rows *source;
    Row *held;
} Turned;

static Rows *turned(Call *call, Rows rows, Rows *source, Row *held) {
    Turned *self = allocate(call, sizeof *self);
    if (!self) return NULL;
    *self = (Turned){rows, source, held};
    return &self->rows;
}

// The held row starts a vector late, so that the last one can be read from before its start.
static void read_mirrored(Rows *rows, int y, const Row *out) {
    const Turned *self = (Turned *)rows;
    self->source->read(self->source, y, self->held);
    const Row in = *self->held, to = *out;
    for (int c = 0, width = rows->width; c < 3; ++c) {
        for (int x = 0; x < width; x += 8) {
            uint64_t eight;
            memcpy(&eight, in.channel[c] + width - 8 - x, 8);
            eight = __builtin_bswap64(eight);
            memcpy(to.channel[c] + x, &eight, 8);
        }
    }
}

#ifdef AVX2
AVX2 static void read_mirrored_avx2(Rows *rows, int y, const Row *out) {
    const Turned *self = (Turned *)rows;
    self->source->read(self->source, y, self->held);
    const __m256i backwards = progression(-1, 15);
    for (int c = 0, width = rows->width; c < 3; ++c) {
        const uint8_t *end = self->held->channel[c] + width;
        uint8_t *to = out->channel[c];
        for (int x = 0; x < width; x += 32) {
            const __m256i swapped = load_halves(end - x - 16, end - x - 32);
            STORE(to + x, _mm256_shuffle_epi8(swapped, backwards));
        }
    }
}
#endif

Rows *mirrored_rows(Call *call, Rows *source) {
    Row *held = source ? allocate_rows(call, 1, 32 + source->width) : NULL;
    if (!held) return NULL;
    for (int c = 0; c < 3; ++c) held->channel[c] += 32;
    const Rows rows = {CHOOSE(call->avx2, read_mirrored), source->height, source->width};
    return turned(call, rows, source, held);
}

static void read_upside_down(Rows *rows, int y, const Row *out) {
    Rows *source = ((Turned *)rows)->source;
    source->read(source, rows->height - 1 - y, out);
}

Rows *upside_down_rows(Call *call, Rows *source) {
    if (!source) return NULL;
    return turned(call, (Rows){read_upside_down, source->height, source->width}, source, NULL);
}

static void read_held(Rows *rows, int y, const Row *out) {
    const Row *held = ((Turned *)rows)->held + y;
    for (int c = 0; c < 3; ++c) memcpy(out->channel[c], held->channel[c], rows->width);
}

// Channel `c` of 16 rows from column `x` on, into 16 rows from column `y` on.
INLINE void transpose_tile(const Row *in, int x, const Row *out, int y, int c) {
    Sixteen tile[16];
    for (int i = 0; i < 16; ++i) memcpy(tile + i, in[i].channel[c] + x, 16);
    transpose_bytes(tile);
    for (int i = 0; i < 16; ++i) memcpy(out[i].channel[c] + y, tile + i, 16);
}

// Each of its rows needs all of the source's, so it does its work at once.
Rows *transposed_rows(Call *call, Rows *source) {
    if (!source) return NULL;
    enum { BAND = 64 };  // Rows that give a whole cache line of each new one.
    Row *band = allocate_rows(call, BAND, source->width);
    Row *held = allocate_rows(call, round_up(source->width, 16), source->height);
    if (!band || !held) return NULL;
    for (int top = 0; top < source->height; top += BAND) {
        const int count = smaller(BAND, source->height - top);
        for (int y = 0; y < count; ++y) source->read(source, top + y, band + y);
        for (int c = 0; c < 3; ++c)
            for (int x = 0; x < source->width; x += 16)
                for (int y = 0; y < count; y += 16)
                    transpose_tile(band + y, x, held + x, top + y, c);
    }
    return turned(call, (Rows){read_held, source->width, source->height}, source, held);
}

// ---- Padding ----

typedef struct {
    Rows rows;
    Rows *source;
    Box place;
    const int32_t *fill;
} Padded;

static void read_padded(Rows *rows, int y, const Row *out) {
    const Padded *self = (Padded *)rows;
    const Box place = self->place;
    int left = 0, right = 0;
    if (y >= place.top && y < place.top + place.height && place.width) {
        left = place.left;
        right = left + place.width;
        const Row inside = {
            {out->channel[0] + left, out->channel[1] + left, out->channel[2] + left}};
        self->source->read(self->source, y - place.top, &inside);
    }
    for (int c = 0; c < 3; ++c) {
        if (left) memset(out->channel[c], self->fill[c], left);
        if (right < rows->width)
            memset(out->channel[c] + right, self->fill[c], rows->width - right);
    }
}

Rows *padded_rows(Call *call, Rows *source, Box place, int height, int width,
                  const int32_t fill[3]) {
    Padded *self = source || !place.height || !place.width ? allocate(call, sizeof *self) : NULL;
    if (!self) return NULL;
    *self = (Padded){{read_padded, height, width}, source, place, fill};
    return &self->rows;
}
