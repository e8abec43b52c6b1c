// The four steps of ColorJitter, with Pillow's pixels. Its results are truncated, so each float and
// double here is rounded where Pillow's is. The loops are written so that they vectorise.
#include "arithmetic.h"
#include "base.h"

// _kernel.py has the same order.
typedef enum { BRIGHTNESS, CONTRAST, SATURATION, HUE } Step;

enum { BLOCK = 256 };  // Pixels at a time.

INLINE int luma(const uint8_t *p) {
    return (p[0] * 19595 + p[1] * 38470 + p[2] * 7471 + 0x8000) >> 16;
}

INLINE uint8_t away_from(int grey, int value, float factor) {
    return (uint8_t)clamp((int)((float)grey + factor * (float)(value - grey)), 0, 255);
}

INLINE int mean_luma(const uint8_t *pixels, int64_t count) {
    int64_t sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += luma(pixels + 3 * i);
    return (int)((double)sum / (double)count + 0.5);
}

// `a` if `x` < `y`, or else `b`. From a comparison GCC makes branches, and then does not vectorise.
INLINE int if_less(int x, int y, int a, int b) { return b ^ ((a ^ b) & (x - y) >> 31); }

// Of 255 to the turn.
INLINE int hue_of(int r, int g, int b, int high, int spread) {
    const int start = if_less(r, high, if_less(g, high, 4, 2), 0);
    const int before = if_less(r, high, if_less(g, high, g, r), b);
    const int after = if_less(r, high, if_less(g, high, r, b), g);
    const float unit = (float)if_less(spread, 1, 1, spread);
    const float ahead = (float)(high - before) / unit, behind = (float)(high - after) / unit;
    const float sixths = (float)((double)start + ahead - behind);
    const double turns = sixths / 6.0 + 1.0;
    return (int)((float)(turns - (int)turns) * 255.0);
}

// Round the turn, a channel is high for two sixths, falls in one, is low for two, and rises.
INLINE int channel(int sixths, int high, int middle, int low) {
    const int at = if_less(sixths, 6, sixths, sixths - 6);
    return if_less(at, 2, high, if_less(at, 3, middle, if_less(at, 5, low, middle)));
}

INLINE void turn_hue(int *restrict r, int *restrict g, int *restrict b, int count, int shift) {
    for (int i = 0; i < count; ++i) {
        const int high = larger(r[i], larger(g[i], b[i]));
        const int spread = high - smaller(r[i], smaller(g[i], b[i]));
        const int hue = (hue_of(r[i], g[i], b[i], high, spread) + shift) & 255;
        const int saturation = (int)((float)spread / (float)if_less(high, 1, 1, high) * 255.0);

        // In odd sixths of the turn the middle channel falls, and in even ones it rises.
        const int sixth = hue * 6 / 255;
        const float along = (float)(hue * 6 - sixth * 255) / 255, share = (float)saturation / 255;
        const int falling = (int)(high * (1.0 - share * along) + 0.5);
        const int rising = (int)(high * (1.0 - share * (1.0 - along)) + 0.5);
        const int middle = if_less(0, sixth & 1, falling, rising);
        const int low = (high * (255 - saturation) + 127) / 255;
        r[i] = channel(sixth + 1, high, middle, low);
        g[i] = channel(sixth + 5, high, middle, low);
        b[i] = channel(sixth + 3, high, middle, low);
    }
}

INLINE void jitter_with(uint8_t *pixels, int64_t count, Step step, float amount) {
    if (step == HUE) {
        for (int64_t done = 0; done < count; done += BLOCK) {
            int planes[3][BLOCK];
            uint8_t *p = pixels + 3 * done;
            const int some = count - done < BLOCK ? (int)(count - done) : BLOCK;
            for (int i = 0; i < some; ++i)
                for (int c = 0; c < 3; ++c) planes[c][i] = p[3 * i + c];
            turn_hue(planes[0], planes[1], planes[2], some, (int)amount);
            for (int i = 0; i < some; ++i)
                for (int c = 0; c < 3; ++c) p[3 * i + c] = (uint8_t)planes[c][i];
        }
    } else if (step == SATURATION) {
        for (int64_t i = 0; i < count; ++i) {
            uint8_t *p = pixels + 3 * i;
            const int grey = luma(p);
            for (int c = 0; c < 3; ++c) p[c] = away_from(grey, p[c], amount);
        }
    } else {
        const int grey = step == CONTRAST ? mean_luma(pixels, count) : 0;
        for (int64_t i = 0; i < 3 * count; ++i) pixels[i] = away_from(grey, pixels[i], amount);
    }
}

static void jitter(uint8_t *pixels, int64_t count, Step step, float amount) {
    jitter_with(pixels, count, step, amount);
}

#ifdef AVX2
AVX2 static void jitter_avx2(uint8_t *pixels, int64_t count, Step step, float amount) {
    jitter_with(pixels, count, step, amount);
}
#endif

// Changes `count` packed pixels in place. `amount` is a factor, or a shift of the hue.
EXPORT void ar_jitter(uint8_t *pixels, int64_t count, int step, double amount, bool avx2) {
    // A larger factor changes no result, and could overflow an int.
    if (count > 0 && amount > -256)
        CHOOSE(avx2, jitter)(pixels, count, (Step)step, (float)(amount < 256 ? amount : 256));
}
