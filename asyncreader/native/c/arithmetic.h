// The roundings that make our pixels the libraries' pixels, one value at a time.
// It includes nothing, so that a compiler for a device can take it too.
#pragma once

#ifndef ARITHMETIC
#define ARITHMETIC static inline __attribute__((always_inline))
#endif

ARITHMETIC int clamp(int value, int low, int high) {
    return value < low ? low : value > high ? high : value;
}

// ---- The inverse DCT, as libjpeg's accurate integer method rounds it ----

enum {
    // Columns are transformed first, and keep two extra bits.
    COLUMN_SHIFT = 11,
    ROW_SHIFT = 18,
    // At this size, a column's result may overflow libjpeg-turbo's 16-bit lanes. Only damage
    // gets that far.
    COLUMN_LIMIT = 1 << 14,
    // The cosines, in 13 bits. The method factorises them, so equal ones may differ by a unit.
    DCT_ONE = 8192,
    DCT_EVEN_A = 10703,
    DCT_EVEN_B = 4433,
    DCT_EVEN_C = -10704,
};

// The weights of inputs 1, 3, 5 and 7 in outputs 0 to 3.
#define DCT_ODD_0 11363, 9633, 6437, 2260
#define DCT_ODD_1 9633, -2259, -11362, -6436
#define DCT_ODD_2 6437, -11362, 2261, 9633
#define DCT_ODD_3 2260, -6436, 9633, -11363

// A block of coefficients holds its rows in this order, interleaved in twos, and its columns too.
#define BLOCK_ORDER 0, 4, 2, 6, 1, 3, 5, 7
// A coefficient's place in it, by how many come after it in zigzag order.
#define ZIGZAG_PLACES                                                                              \
    63, 55, 31, 62, 23, 61, 51, 29, 54, 15, 47, 7, 60, 19, 59, 53, 27, 50, 13, 39, 30, 46, 22, 45, \
        3, 58, 21, 57, 49, 25, 52, 11, 35, 28, 38, 14, 6, 44, 18, 43, 5, 56, 17, 48, 9, 37, 26,    \
        34, 12, 2, 42, 20, 41, 1, 33, 24, 36, 10, 4, 40, 16, 32, 8, 0

// An int, or a vector of them for several lines at once.
#ifndef DCT_VALUE
#define DCT_VALUE int
#endif

// Transforms eight 16-bit values in place. idct.c shows that no sum overflows.
ARITHMETIC void inverse_dct_line(DCT_VALUE x[8], int shift) {
    const int weights[4][4] = {{DCT_ODD_0}, {DCT_ODD_1}, {DCT_ODD_2}, {DCT_ODD_3}};
    const DCT_VALUE sum = (x[0] + x[4]) * DCT_ONE + (1 << (shift - 1));
    const DCT_VALUE gap = (x[0] - x[4]) * DCT_ONE + (1 << (shift - 1));
    const DCT_VALUE high = x[2] * DCT_EVEN_A + x[6] * DCT_EVEN_B;
    const DCT_VALUE low = x[2] * DCT_EVEN_B + x[6] * DCT_EVEN_C;
    const DCT_VALUE even[4] = {sum + high, gap + low, gap - low, sum - high};
    const DCT_VALUE a = x[1], b = x[3], c = x[5], d = x[7];
    for (int i = 0; i < 4; ++i) {
        const int *w = weights[i];
        const DCT_VALUE odd = a * w[0] + b * w[1] + c * w[2] + d * w[3];
        x[i] = (even[i] + odd) >> shift;
        x[7 - i] = (even[i] - odd) >> shift;
    }
}

// ---- Chroma at full size, as libjpeg's "fancy upsampling" ----

// Each new sample is 3/4 of the nearer old one and 1/4 of the next. The biases alternate, so that
// rounding favours neither side.
ARITHMETIC int blended(int near, int far) { return 3 * near + far; }

// The farther old sample for new sample `i`, of `count` old ones.
ARITHMETIC int far_sample(int i, int count) {
    return clamp((i >> 1) + (i & 1 ? 1 : -1), 0, count - 1);
}

// For a blend down alone, which is then divided by 4.
ARITHMETIC int bias_down(int y) { return 1 + (y & 1); }

// For a blend across of two blends down, divided by 16. With `v` of 1, a row is blended with
// itself.
ARITHMETIC int bias_across(int x, int v) { return x & 1 ? (v == 1 ? 8 : 7) : v == 1 ? 4 : 8; }

// ---- From YCbCr to RGB, as libjpeg. Chroma is centred on 0, and the factors have 15 bits ----

// The first two apply to twice the chroma, and round as libjpeg's 16-bit ones for every byte.
enum { RED_CR = 22971, BLUE_CB = 29033, GREEN_CB = 11277, GREEN_CR = 23401 };

ARITHMETIC int red(int y, int cr) { return clamp(y + ((2 * cr * RED_CR + 16384) >> 15), 0, 255); }

ARITHMETIC int green(int y, int cb, int cr) {
    return clamp(y + ((16384 - cb * GREEN_CB - cr * GREEN_CR) >> 15), 0, 255);
}

ARITHMETIC int blue(int y, int cb) { return clamp(y + ((2 * cb * BLUE_CB + 16384) >> 15), 0, 255); }

// ---- OpenCV's bilinear resize: across into 15 bits, then down ----

enum { LINEAR_ONE = 2048 };

// Where output pixel `i` lies among the inputs.
ARITHMETIC float linear_centre(int i, int inputs, int outputs) {
    return (float)((i + 0.5) * (1 / ((double)outputs / inputs)) - 0.5);
}

ARITHMETIC int linear_across(int a, int b, int weight_a, int weight_b) {
    return (a * weight_a + b * weight_b) >> 4;
}

ARITHMETIC int linear_down(int a, int b, int weight_a, int weight_b) {
    return ((a * weight_a >> 16) + (b * weight_b >> 16) + 2) >> 2;
}

// ---- Pillow's antialiased resize: each pass rounds to bytes ----

// A sum of bytes fits an int while its weights' sizes add up to less than 2.
enum { FILTER_BITS = 22 };

// Both filters take a distance that is not negative.
ARITHMETIC double triangle_filter(double x) { return x < 1 ? 1 - x : 0; }

ARITHMETIC double cubic_filter(double x) {
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

ARITHMETIC int filter_weight(double share) {
    return (int)(share * (1 << FILTER_BITS) + (share < 0 ? -0.5 : 0.5));
}

ARITHMETIC int filtered(int sum) {
    return clamp((sum + (1 << (FILTER_BITS - 1))) >> FILTER_BITS, 0, 255);
}
