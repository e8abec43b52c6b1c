// Runs the unchanged kernels on the CPU, one thread after another.
#include <math.h>
#include <stddef.h>

#define __global__
#define __device__
static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

#include "kernels.cu"

#define EXPORT(kernel, Job)                                                        \
    extern "C" size_t size_of_##kernel() { return sizeof(Job); }                   \
    extern "C" void run_##kernel(unsigned x, unsigned y, unsigned threads, Job *job) { \
        gridDim = {x, y}, blockDim = {threads, 1};                                 \
        for (blockIdx.y = 0; blockIdx.y < y; ++blockIdx.y)                         \
            for (blockIdx.x = 0; blockIdx.x < x; ++blockIdx.x)                     \
                for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel(*job); \
    }

EXPORT(finish, Finish)
EXPORT(resample, Resample)
