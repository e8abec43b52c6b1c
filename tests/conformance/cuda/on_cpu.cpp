// Runs the unchanged kernels on the CPU, one thread after another.
#include <math.h>
#include <stddef.h>

#define __global__
#define __device__
static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

#include "finish.cu"
#include "jpeg.cu"

#define SIZE(name, Type) extern "C" size_t size_of_##name() { return sizeof(Type); }
#define EXPORT(kernel, Job)                                                        \
    SIZE(kernel, Job)                                                              \
    extern "C" void run_##kernel(unsigned x, unsigned y, unsigned threads, Job *job) { \
        gridDim = {x, y}, blockDim = {threads, 1};                                 \
        for (blockIdx.y = 0; blockIdx.y < y; ++blockIdx.y)                         \
            for (blockIdx.x = 0; blockIdx.x < x; ++blockIdx.x)                     \
                for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel(*job); \
    }

EXPORT(finish, Finish)
EXPORT(decode, Images)
EXPORT(first_pass, Images)
EXPORT(last_pass, Images)
SIZE(Packed, Packed)
