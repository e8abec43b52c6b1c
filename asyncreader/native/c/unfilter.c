// Undoes a PNG's filters, sixteen rows at once.
//
// A byte is predicted from the ones to its left, above it, and above and to its left. So a row is a
// chain, but a diagonal is not. Each row gets a lane of a vector, and runs one pixel behind the row
// above it: at its left edge it reads zeros, which stay zeros.
#include <string.h>

#include "raster.h"

enum { NONE, SUB, UP, AVERAGE, PAETH };
// The last lane is 15 pixels of up to 4 bytes behind. The first runs as far, and a vector, ahead.
enum { LANES = 16, MOST_STEP = 4, BEFORE = 64, AFTER = 80 };
_Static_assert(BEFORE >= (LANES - 1) * MOST_STEP && AFTER >= (LANES - 1) * MOST_STEP + LANES,
               "A lane leaves its row.");

// As a loop, which compilers know for one instruction.
INLINE Sixteen least(Sixteen a, Sixteen b) {
    Sixteen result;
    for (int i = 0; i < LANES; ++i) result[i] = a[i] < b[i] ? a[i] : b[i];
    return result;
}

INLINE Sixteen most(Sixteen a, Sixteen b) {
    Sixteen result;
    for (int i = 0; i < LANES; ++i) result[i] = a[i] > b[i] ? a[i] : b[i];
    return result;
}

// Of the three, the nearest to left + up - corner, without leaving 8 bits. If the corner lies
// between the others, it is taken unless it is at least twice as far from one as from the other,
// and then the far one is. Otherwise the far one is taken too.
INLINE Sixteen paeth(Sixteen left, Sixteen up, Sixteen corner) {
    const Sixteen low = least(left, up), high = most(left, up);
    const Sixteen middle = least(most(corner, low), high);
    const Sixteen below = middle - low, above = high - middle, near = least(below, above);
    const Sixteen takes_low = (Sixteen)(least(above, below - near) == above);
    const Sixteen takes_high = (Sixteen)(least(below, above - near) == below);
    return middle - (below & takes_low) + (above & takes_high);
}

// In place. `step` is the bytes of a pixel, and the row above `top` is done already.
INLINE void undo_with(uint8_t *top, ptrdiff_t pitch, int bytes, int step, const uint8_t *numbers) {
    Sixteen filters;
    memcpy(&filters, numbers, sizeof filters);
    // With zeros for what it does not use, Paeth's rule gives the simpler filters too.
    const Sixteen uses_corner = (Sixteen)(filters == PAETH);
    const Sixteen uses_left = uses_corner | (Sixteen)(filters == SUB);
    const Sixteen uses_up = uses_corner | (Sixteen)(filters == UP);
    const Sixteen averages = (Sixteen)(filters == AVERAGE), zero = {0};
    // Each begins with the end of the tile before.
    Sixteen done[MOST_STEP + LANES] = {0}, ups[MOST_STEP + LANES] = {0};
    for (int x = 0; x < bytes + (LANES - 1) * step; x += LANES) {
        Sixteen tile[LANES];
        for (int y = 0; y < LANES; ++y) memcpy(tile + y, top + y * (pitch - step) + x, LANES);
        transpose_bytes(tile);
        for (int i = 0; i < LANES; ++i) {
            const Sixteen left = done[MOST_STEP + i - step], corner = ups[MOST_STEP + i - step];
            const Sixteen up = ups[MOST_STEP + i] = SHUFFLE(zero, left, 15, 16, 17, 18, 19, 20, 21,
                                                            22, 23, 24, 25, 26, 27, 28, 29, 30) |
                                                    (Sixteen){top[x + i - pitch]};
            const Sixteen mean = (left & up) + ((left ^ up) >> 1);
            tile[i] +=
                (mean & averages) + paeth(left & uses_left, up & uses_up, corner & uses_corner);
            done[MOST_STEP + i] = tile[i];
        }
        memcpy(done, done + LANES, MOST_STEP * sizeof *done);
        memcpy(ups, ups + LANES, MOST_STEP * sizeof *ups);
        transpose_bytes(tile);
        for (int y = 0; y < LANES; ++y) memcpy(top + y * (pitch - step) + x, tile + y, LANES);
    }
}

static void undo(uint8_t *top, ptrdiff_t pitch, int bytes, int step, const uint8_t *filters) {
    undo_with(top, pitch, bytes, step, filters);
}

#ifdef AVX2
AVX2 static void undo_avx2(uint8_t *top, ptrdiff_t pitch, int bytes, int step,
                           const uint8_t *filters) {
    undo_with(top, pitch, bytes, step, filters);
}
#endif

Outcome unfilter(Call *call, const Raster *raster, const uint8_t *data, Box box, Plane *plane) {
    const ptrdiff_t in_pitch = 1 + row_bytes(raster, raster->width);
    int first = 0;  // The last row, down to the box, that needs none above it.
    for (int y = 0; y < raster->height; ++y) {
        if (data[y * in_pitch] > PAETH) return IRREGULAR_DATA;
        if (y <= box.top && data[y * in_pitch] <= SUB) first = y;
    }
    const int count = box.top + box.height - first, bytes = row_bytes(raster, box.left + box.width);
    const ptrdiff_t pitch = round_up(BEFORE + bytes + AFTER, 64);
    uint8_t *memory = allocate(call, pitch * (1 + round_up(count, LANES)));
    if (!memory) return NO_MEMORY;
    uint8_t *rows = (uint8_t *)memset(memory, 0, pitch) + pitch + BEFORE;
    for (int band = 0; band < count; band += LANES) {
        uint8_t filters[LANES] = {NONE}, any = NONE, *top = rows + band * pitch;
        for (int y = 0; y < smaller(LANES, count - band); ++y) {
            const uint8_t *in = data + (first + band + y) * in_pitch;
            any |= filters[y] = *in;
            memset(top + y * pitch - BEFORE, 0, BEFORE);
            memcpy(top + y * pitch, in + 1, bytes);
        }
        if (any) CHOOSE(call->avx2, undo)(top, pitch, bytes, raster->channels, filters);
    }
    *plane = (Plane){rows + (box.top - first) * pitch, pitch};
    return DONE;
}
