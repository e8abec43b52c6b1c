// The weights of a resize. The floating-point steps are the libraries', one for one.
#include <math.h>
#include <string.h>

#include "arithmetic.h"
#include "resize.h"

// To nearest, ties to even, for values from 0 to 2^23.
INLINE int rounded(float value) { return (int)((float)(value + 0x1p23f) - 0x1p23f); }

// Past an edge, OpenCV gives the last column all the weight, but reads the last row twice, which
// rounds differently. So a vertical `first` may be -1.
static void linear_taps(Taps *taps, bool vertical, int old_size, int new_size, int start) {
    for (int i = 0; i < taps->outputs; ++i) {
        const float centre = linear_centre(start + i, old_size, new_size);
        const int first = (int)centre - (centre < 0);
        const bool pinned = !vertical && (first < 0 || first >= old_size - 1);
        const float fraction = pinned ? 0 : centre - (float)first;
        taps->first[i] = pinned ? clamp(first, 0, old_size - 1) : first;
        taps->weights[2 * i] = rounded((1 - fraction) * LINEAR_ONE);
        taps->weights[2 * i + 1] = rounded(fraction * LINEAR_ONE);
    }
}

#define PI 3.14159265358979323846

INLINE double triangle(double x) { return triangle_filter(fabs(x)); }
INLINE double cubic(double x) { return cubic_filter(fabs(x)); }
INLINE double box(double x) { return x > -0.5 && x <= 0.5; }
INLINE double sinc(double x) { return x == 0 ? 1 : sin(x * PI) / (x * PI); }
INLINE double lanczos(double x) { return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0; }

INLINE double hamming(double x) {
    x = fabs(x);
    return x == 0 ? 1 : x >= 1 ? 0 : sinc(x) * (0.54f + 0.46f * cos(x * PI));
}

// How far each of Pillow's filters reaches.
static const double SUPPORTS[] = {
    [TRIANGLE] = 1, [CUBIC] = 2,          [BOX] = 0.5,      [HAMMING] = 1,
    [LANCZOS] = 3,  [TORCH_TRIANGLE] = 1, [TORCH_CUBIC] = 2};

// Pillow stretches its filter by as much as the image shrinks.
typedef struct {
    double scale, stretch, reach;
    int old_size;
} Stretched;

INLINE int first_input(Stretched s, int output) {
    return larger(0, (int)((output + 0.5) * s.scale - s.reach + 0.5));
}

INLINE int input_count(Stretched s, int output) {
    const int end = smaller(s.old_size, (int)((output + 0.5) * s.scale + s.reach + 0.5));
    return end - first_input(s, output);
}

// Fills `shares` for an output's inputs, and returns their sum.
INLINE double weigh(double (*filter)(double), Stretched s, int output, double *shares) {
    const double centre = (output + 0.5) * s.scale, shrink = 1 / s.stretch;
    const int first = first_input(s, output), count = input_count(s, output);
    double total = 0;
    for (int t = 0; t < count; ++t)
        total += shares[t] = filter((t + first - centre + 0.5) * shrink);
    return total;
}

INLINE void filter_taps(Taps *taps, double (*filter)(double), Stretched s, int start,
                        double *shares) {
    for (int i = 0; i < taps->outputs; ++i) {
        taps->first[i] = first_input(s, start + i);
        const int count = input_count(s, start + i);
        const double total = weigh(filter, s, start + i, shares);
        int *weights = taps->weights + (size_t)i * taps->each;
        for (int t = 0; t < count; ++t) weights[t] = total ? filter_weight(shares[t] / total) : 0;
    }
}

// torch keeps as many bits as leave the largest weight of the whole axis within 16. Scaled up to
// Pillow's bits, such weights give torch's results.
INLINE void torch_taps(Taps *taps, double (*filter)(double), Stretched s, int new_size, int start,
                       double *shares) {
    double largest = 0;
    for (int i = 0; i < new_size; ++i) {
        const double total = weigh(filter, s, i, shares);
        double most = 0;
        for (int t = input_count(s, i); t--;) most = shares[t] > most ? shares[t] : most;
        if (most / total > largest) largest = most / total;
    }
    int bits = FILTER_BITS;
    while ((int)(largest * (1 << bits) + 0.5) >= 1 << 15) --bits;
    for (int i = 0; i < taps->outputs; ++i) {
        taps->first[i] = first_input(s, start + i);
        const double total = weigh(filter, s, start + i, shares);
        int *weights = taps->weights + (size_t)i * taps->each;
        for (int t = input_count(s, start + i); t--;) {
            const double share = shares[t] / total;
            const int weight = (int)(share * (1 << bits) + (share < 0 ? -0.5 : 0.5));
            weights[t] = weight * (1 << (FILTER_BITS - bits));
        }
    }
}

bool make_taps(Call *call, Taps *taps, Filter filter, bool vertical, int old_size, int new_size,
               int start, int count) {
    *taps = (Taps){.start = start, .inputs = count, .outputs = count, .each = 2};
    if (filter == NO_FILTER) return true;
    const double scale = (double)old_size / new_size, stretch = scale < 1 ? 1 : scale;
    const Stretched stretched = {scale, stretch, SUPPORTS[filter] * stretch, old_size};
    for (int i = 0; filter != LINEAR && i < count; ++i)
        taps->each = larger(taps->each, round_up(input_count(stretched, start + i), 2));

    const size_t filled = round_up(count, 16);
    // Room for any output's, also outside the stretch that is asked for.
    double *shares = allocate(call, sizeof *shares * ((size_t)(2 * stretched.reach) + 2));
    taps->first = allocate(call, sizeof(int) * filled * (1 + taps->each));
    if (!shares || !taps->first) return false;
    taps->weights = memset(taps->first + filled, 0, sizeof(int) * filled * taps->each);
    if (filter == LINEAR) linear_taps(taps, vertical, old_size, new_size, start);
    if (filter == TRIANGLE) filter_taps(taps, triangle, stretched, start, shares);
    if (filter == CUBIC) filter_taps(taps, cubic, stretched, start, shares);
    if (filter == BOX) filter_taps(taps, box, stretched, start, shares);
    if (filter == HAMMING) filter_taps(taps, hamming, stretched, start, shares);
    if (filter == LANCZOS) filter_taps(taps, lanczos, stretched, start, shares);
    if (filter == TORCH_TRIANGLE) torch_taps(taps, triangle, stretched, new_size, start, shares);
    if (filter == TORCH_CUBIC) torch_taps(taps, cubic, stretched, new_size, start, shares);

    taps->start = larger(0, taps->first[0]);
    taps->inputs = smaller(old_size, taps->first[count - 1] + taps->each) - taps->start;
    for (int i = 0; i < count; ++i) taps->first[i] -= taps->start;
    for (size_t i = count; i < filled; ++i) taps->first[i] = taps->first[count - 1];
    return true;
}

bool can_gather(const Taps *taps) {
    for (int i = 0; i < taps->outputs; i += 4)
        if (taps->first[i + 3] + 2 - taps->first[i] > 16) return false;
    return true;
}

Gather *make_gathers(Call *call, const Taps *taps) {
    const int filled = round_up(taps->outputs, 16);
    Gather *gathers = allocate(call, sizeof *gathers * filled / 8);
    for (int i = 0; gathers && i < filled; ++i) {
        Gather *gather = gathers + i / 8;
        const ptrdiff_t offset = gather->offsets[i / 4 % 2] = taps->first[i / 4 * 4];
        const uint8_t at = (uint8_t)(taps->first[i] - offset), zero = 0x80;
        memcpy(gather->shuffle + i % 8 * 4, (uint8_t[]){at, zero, at + 1, zero}, 4);
    }
    return gathers;
}
