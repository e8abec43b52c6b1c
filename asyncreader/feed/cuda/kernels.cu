// NVRTC compiles this without headers. Threads are independent and there is no inline PTX, so
// the tests can run the very same source on a CPU. _kernels.py mirrors the structs.
//
// In both kernels a thread makes one pixel: grid x covers an image, and grid y the batch.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

enum Type { UINT8, FLOAT32, FLOAT16, BFLOAT16 };

__device__ u32 bits_of(float value) {
    union { float value; u32 bits; } both;
    both.value = value;
    return both.bits;
}

// Both conversions round to the nearest value, and ties to the even one.
__device__ u16 to_float16(float value) {
    const u32 sign = bits_of(value) >> 16 & 0x8000, size = bits_of(value) & 0x7fffffff;
    if (size > 0x7f800000) return sign | 0x7e00;   // Not a number.
    if (size >= 0x477ff000) return sign | 0x7c00;  // From 65520 on it rounds to infinity.
    if (size < 0x38800000) return sign | (u32)rintf(fabsf(value) * 16777216.0f);  // Subnormal.
    return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
}

__device__ u16 to_bfloat16(float value) {
    const u32 bits = bits_of(value);
    if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fc0;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

__device__ u8 to_uint8(float value) { return (u8)rintf(fminf(fmaxf(value, 0.0f), 255.0f)); }

struct Finish {
    const void *pixels;  // (rows, height, width, channels)
    void *out;
    const float *stats;  // A mean and a deviation for each channel.
    const int *pairs;    // For each row of `out`: the row that it shows, and its partner.
    int pixel_type, out_type, planar;
    int rows, height, width, channels, out_channels;  // Added channels are zero.
    int box[6];  // The channels, rows and columns that are mixed, each as start and stop.
    float scale, own_weight, partner_weight;
};

// The steps and their order are those of Normalize, so float32 results have the same bits.
__device__ float normalised(const Finish &job, u64 pixel, int channel) {
    const u64 at = pixel * job.channels + channel;
    const float value = job.pixel_type == UINT8 ? (float)((const u8 *)job.pixels)[at]
                                                : ((const float *)job.pixels)[at];
    return (value * job.scale - job.stats[2 * channel]) / job.stats[2 * channel + 1];
}

__device__ void store(const Finish &job, u64 at, float value) {
    if (job.out_type == FLOAT32) ((float *)job.out)[at] = value;
    else if (job.out_type == FLOAT16) ((u16 *)job.out)[at] = to_float16(value);
    else if (job.out_type == BFLOAT16) ((u16 *)job.out)[at] = to_bfloat16(value);
    else ((u8 *)job.out)[at] = to_uint8(value);
}

// Normalises, mixes, lays out and converts.
extern "C" __global__ void finish(const Finish job) {
    const u64 area = (u64)job.height * job.width;
    const u32 pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= area) return;
    const int y = pixel / job.width, x = pixel % job.width;
    const bool boxed = job.box[2] <= y && y < job.box[3] && job.box[4] <= x && x < job.box[5];
    for (u64 row = blockIdx.y; row < (u64)job.rows; row += gridDim.y) {
        const int own = job.pairs[2 * row], partner = job.pairs[2 * row + 1];
        for (int c = 0; c < job.out_channels; ++c) {
            float value = 0.0f;
            if (c < job.channels) {
                value = normalised(job, own * area + pixel, c);
                if (boxed && own != partner && job.box[0] <= c && c < job.box[1]) {
                    const float other = normalised(job, partner * area + pixel, c);
                    value = job.own_weight == 0.0f
                                ? other
                                : value * job.own_weight + other * job.partner_weight;
                }
            }
            store(job,
                  job.planar ? (row * job.out_channels + c) * area + pixel
                             : (row * area + pixel) * job.out_channels + c,
                  value);
        }
    }
}

// Output pixel i is centred on source pixel `first + i * step`, and made of those within `reach`
// of it, from `low` to `high` inclusive. Source pixels lie `stride` bytes apart.
struct Axis {
    float first, step, reach;
    int low, high, stride;
};

struct Source {
    const u8 *pixels;  // Three channels, side by side.
    Axis down, across;
    int reversed;  // Blue comes first in the output.
};

struct Resample {
    const Source *sources;
    u8 *out;  // (rows, height, width, 3)
    int rows, height, width;
};

struct Taps {
    int start, stop;
    float centre, slope;

    __device__ Taps(const Axis &axis, int index) {
        // Clamped, so that no rounding can lead outside the image or leave no weight.
        centre = fminf(fmaxf(axis.first + index * axis.step, axis.low - 0.5f), axis.high + 0.5f);
        start = (int)fmaxf(ceilf(centre - axis.reach), (float)axis.low);
        stop = (int)fminf(floorf(centre + axis.reach), (float)axis.high) + 1;
        slope = 1.0f / axis.reach;
    }

    __device__ float weight(int at) const { return fmaxf(1.0f - fabsf(at - centre) * slope, 0.0f); }
};

// Crops, turns, flips and resizes images of any sizes into one batch. The triangle filter is
// OpenCV's bilinear at a reach of 1, and Pillow's when the reach grows with the step.
extern "C" __global__ void resample(const Resample job) {
    const u64 area = (u64)job.height * job.width;
    const u32 pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= area) return;
    for (u64 row = blockIdx.y; row < (u64)job.rows; row += gridDim.y) {
        const Source source = job.sources[row];
        const Taps down(source.down, pixel / job.width), across(source.across, pixel % job.width);
        float total = 0.0f, red = 0.0f, green = 0.0f, blue = 0.0f;
        for (int y = down.start; y < down.stop; ++y) {
            for (int x = across.start; x < across.stop; ++x) {
                const u8 *rgb =
                    source.pixels + (u64)y * source.down.stride + (u64)x * source.across.stride;
                const float weight = down.weight(y) * across.weight(x);
                total += weight;
                red += weight * rgb[0];
                green += weight * rgb[1];
                blue += weight * rgb[2];
            }
        }
        u8 *out = job.out + (row * area + pixel) * 3;
        out[0] = to_uint8((source.reversed ? blue : red) / total);
        out[1] = to_uint8(green / total);
        out[2] = to_uint8((source.reversed ? red : blue) / total);
    }
}
