// The end of a chain. A thread makes one pixel: grid x covers an image, and grid y the batch.
//
// Here and in jpeg.cu, threads are independent and there is no inline PTX, so the tests can run the
// very same source on a CPU. _kernels.py mirrors the structs.
#include <stdint.h>

enum Type { UINT8, FLOAT32, FLOAT16, BFLOAT16 };

__device__ uint32_t bits_of(float value) {
    union {
        float value;
        uint32_t bits;
    } both;
    both.value = value;
    return both.bits;
}

// Both conversions round to the nearest value, and ties to the even one.
__device__ uint16_t to_float16(float value) {
    const uint32_t sign = bits_of(value) >> 16 & 0x8000, size = bits_of(value) & 0x7fffffff;
    if (size > 0x7f800000) return sign | 0x7e00;   // Not a number.
    if (size >= 0x477ff000) return sign | 0x7c00;  // From 65520 on it rounds to infinity.
    if (size < 0x38800000) return sign | (uint32_t)rintf(fabsf(value) * 16777216.0f);  // Subnormal.
    return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
}

__device__ uint16_t to_bfloat16(float value) {
    const uint32_t bits = bits_of(value);
    if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fc0;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

__device__ uint8_t to_uint8(float value) {
    return (uint8_t)rintf(fminf(fmaxf(value, 0.0f), 255.0f));
}

// The nearest value that `type` can hold.
__device__ float rounded(float value, int type) {
    if (type == UINT8) return to_uint8(value);
    if (type != FLOAT16) return value;
    const uint32_t half = to_float16(value), size = half & 0x7fff;
    union {
        uint32_t bits;
        float value;
    } both;
    both.bits = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
    const float magnitude = size < 0x400 ? size / 16777216.0f : both.value;
    return half >> 15 ? -magnitude : magnitude;
}

struct Finish {
    const void *pixels;  // (rows, height, width, channels)
    void *out;
    const float *stats;  // A mean and a deviation for each channel.
    const int *pairs;    // For each row of `out`: the row that it shows, and its partner.
    int pixel_type, value_type, out_type, planar;
    int rows, height, width, channels, out_channels;  // Added channels are zero.
    int box[6];  // The channels, rows and columns that are mixed, each as start and stop.
    float scale, divisor, own_weight, partner_weight;
};

// The steps and their order are those of Normalize, so float32 results have the same bits.
__device__ float normalised(const Finish &job, uint64_t pixel, int channel) {
    const uint64_t at = pixel * job.channels + channel;
    const float value = job.pixel_type == UINT8 ? (float)((const uint8_t *)job.pixels)[at]
                                                : ((const float *)job.pixels)[at];
    const float mean = job.stats[2 * channel], deviation = job.stats[2 * channel + 1];
    return rounded((value * job.scale / job.divisor - mean) / deviation, job.value_type);
}

// As Mixup rounds it: halves go through NumPy, and the others through OpenCV, which fuses a step.
__device__ float mixed(const Finish &job, float own, float partner) {
    if (job.own_weight == 0.0f) return partner;
    const float rest = partner * job.partner_weight;
    const bool fused = job.value_type != FLOAT16;
    return rounded(fused ? fmaf(own, job.own_weight, rest) : own * job.own_weight + rest,
                   job.value_type);
}

__device__ void store(const Finish &job, uint64_t at, float value) {
    if (job.out_type == FLOAT32)
        ((float *)job.out)[at] = value;
    else if (job.out_type == FLOAT16)
        ((uint16_t *)job.out)[at] = to_float16(value);
    else if (job.out_type == BFLOAT16)
        ((uint16_t *)job.out)[at] = to_bfloat16(value);
    else
        ((uint8_t *)job.out)[at] = to_uint8(value);
}

// Normalises, mixes, lays out and converts.
extern "C" __global__ void finish(const Finish job) {
    const uint64_t area = (uint64_t)job.height * job.width;
    const uint32_t pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= area) return;
    const int y = pixel / job.width, x = pixel % job.width;
    const bool boxed = job.box[2] <= y && y < job.box[3] && job.box[4] <= x && x < job.box[5];
    for (uint64_t row = blockIdx.y; row < (uint64_t)job.rows; row += gridDim.y) {
        const int own = job.pairs[2 * row], partner = job.pairs[2 * row + 1];
        for (int c = 0; c < job.out_channels; ++c) {
            float value = 0.0f;
            if (c < job.channels) {
                value = normalised(job, own * area + pixel, c);
                if (boxed && own != partner && job.box[0] <= c && c < job.box[1]) {
                    value = mixed(job, value, normalised(job, partner * area + pixel, c));
                }
            }
            store(job,
                  job.planar ? (row * job.out_channels + c) * area + pixel
                             : (row * area + pixel) * job.out_channels + c,
                  value);
        }
    }
}
