// From packed samples to rows of RGB: through a palette, and onto a background as Pillow pastes.
#include "raster.h"

#include <stdlib.h>
#include <string.h>

enum { FAINT = 8 };  // A difference of level that is hardly seen, as in codecs/image/depth.py.

typedef struct {
    Rows rows;
    const Raster *raster;
    Plane plane;
    int left;
    bool bgr;
    Rows *rgb;  // For three channels.
    uint8_t *alpha;
    uint8_t colours[3][256];  // The palette, on the background.
} Unpacked;

INLINE uint8_t laid_on(uint8_t background, uint8_t value, uint8_t alpha) {
    const uint16_t sum = (uint16_t)(background * (255 - alpha) + value * alpha + 128);
    return (uint8_t)((uint16_t)(sum + (sum >> 8)) >> 8);
}

INLINE void look_up(const Unpacked *self, const uint8_t *in, int depth, Row to) {
    for (int x = 0, bit = self->left * depth, width = self->rows.width; x < width;
         ++x, bit += depth) {
        const int index = in[bit >> 3] >> (8 - depth - (bit & 7)) & ((1 << depth) - 1);
        for (int c = 0; c < 3; ++c) to.channel[c][x] = self->colours[c][index];
    }
}

// Of two channels or four.
INLINE void split(const uint8_t *restrict in, int channels, int width, uint8_t *restrict r,
                  uint8_t *restrict g, uint8_t *restrict b, uint8_t *restrict alpha) {
    for (ptrdiff_t x = 0; x < width; ++x) {
        r[x] = in[channels * x];
        g[x] = in[channels * x + channels / 4];
        b[x] = in[channels * x + channels - 2];
        alpha[x] = in[channels * x + channels - 1];
    }
}

INLINE void blend(uint8_t *restrict values, const uint8_t *restrict alpha, int width,
                  uint8_t background) {
    FOR_VECTORS (x, width) values[x] = laid_on(background, values[x], alpha[x]);
}

INLINE void unpack(const Unpacked *self, int y, const Row *out) {
    const Raster *raster = self->raster;
    const int width = self->rows.width, channels = raster->channels;
    const uint8_t *in = self->plane.start + y * self->plane.pitch;
    uint8_t *r = out->channel[self->bgr ? 2 : 0], *b = out->channel[self->bgr ? 0 : 2];
    const Row to = {{r, out->channel[1], b}};
    if (channels == 3) {
        self->rgb->read(self->rgb, y, &to);
    } else if (raster->plain_grey) {
        for (int c = 0; c < 3; ++c) memcpy(to.channel[c], in + self->left, width);
    } else if (channels == 1) {
        raster->depth == 8 ? look_up(self, in, 8, to) : look_up(self, in, raster->depth, to);
    } else {
        in += self->left * channels;
        channels == 2 ? split(in, 2, width, r, to.channel[1], b, self->alpha)
                      : split(in, 4, width, r, to.channel[1], b, self->alpha);
        for (int c = 0; raster->blends && c < 3; ++c)
            blend(to.channel[c], self->alpha, width, (uint8_t)raster->background[c]);
    }
}

static void read_unpacked(Rows *rows, int y, const Row *out) { unpack((Unpacked *)rows, y, out); }

#ifdef AVX2
AVX2 static void read_unpacked_avx2(Rows *rows, int y, const Row *out) {
    unpack((Unpacked *)rows, y, out);
}
#endif

// Whether a picture's content vanishes on the background is for the libraries to say, from all of
// it.
static Outcome check_visible(Call *call, Rows *rows, const int32_t background[3]) {
    const Row *row = allocate_rows(call, 1, rows->width);
    if (!row) return NO_MEMORY;
    for (int i = 0; i < rows->height; ++i) {
        rows->read(rows, (i + rows->height / 2) % rows->height, row);
        for (int c = 0; c < 3; ++c)
            for (int x = 0; x < rows->width; ++x)
                if (abs(row->channel[c][x] - background[c]) > FAINT) return DONE;
    }
    return ONLY_BACKGROUND;
}

static bool fits(const Raster *raster, size_t size) {
    const int channels = raster->channels, depth = raster->depth;
    const bool is_index = channels == 1 && (depth == 1 || depth == 2 || depth == 4);
    if (channels < 1 || channels > 4 || (depth != 8 && !is_index)) return false;
    if (raster->plain_grey && (channels != 1 || depth != 8)) return false;
    return size == (size_t)raster->height * (!!raster->filtered + row_bytes(raster, raster->width));
}

Outcome raster_rows(Call *call, const Raster *raster, Bytes data, Box box, bool bgr, Rows **rows) {
    if (!fits(raster, data.size)) return INVALID_JOB;
    const ptrdiff_t pitch = row_bytes(raster, raster->width);
    Plane plane = {data.start + box.top * pitch, pitch};
    Outcome outcome = raster->filtered ? unfilter(call, raster, data.start, box, &plane) : DONE;
    if (outcome) return outcome;
    Unpacked *self = allocate(call, sizeof *self);
    uint8_t *alpha = allocate(call, box.width + SLACK);
    const Box columns = {0, box.left, box.height, box.width};
    Rows *rgb = raster->channels == 3 ? array_rows(call, plane.start, plane.pitch, columns) : NULL;
    if (!self || !alpha || (raster->channels == 3 && !rgb)) return NO_MEMORY;
    const Rows unpacked = {CHOOSE(call->avx2, read_unpacked), box.height, box.width};
    *self = (Unpacked){unpacked, raster, plane, box.left, false, rgb, alpha, {{0}}};
    for (int i = 0; raster->channels == 1 && i < 1 << raster->depth; ++i) {
        const uint8_t *entry = raster->palette[i], opacity = raster->blends ? entry[3] : 255;
        for (int c = 0; c < 3; ++c)
            self->colours[c][i] = laid_on((uint8_t)raster->background[c], entry[c], opacity);
    }
    *rows = &self->rows;
    if (raster->blends) outcome = check_visible(call, *rows, raster->background);
    self->bgr = bgr;
    return outcome;
}
