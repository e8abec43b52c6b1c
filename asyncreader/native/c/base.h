// What every file of the library needs.
#pragma once

#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || FLT_EVAL_METHOD != 0
#error "The kernel needs a little-endian processor that rounds each operation to its type."
#endif

// Marks a function that Python calls. All others are hidden.
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

// Picks elements of two of the compiler's portable vectors.
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

// A hot function `f` is portable C, and may have a twin `f_avx2` that gives the same result.
#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,bmi,bmi2,movbe")))
#define CHOOSE(avx2, f) ((avx2) ? f##_avx2 : f)
#else
#define CHOOSE(avx2, f) ((void)(avx2), f)
#endif

// The hottest functions have a third form, for the AVX-512 of Ice Lake, Zen 4 and later processors.
#if defined(AVX2) && (__GNUC__ >= 9 || __clang_major__ >= 9)
#define AVX512                                                                                  \
    __attribute__((                                                                             \
        target("avx2,bmi,bmi2,movbe,avx512f,avx512bw,avx512vl,avx512dq,avx512vbmi,avx512vbmi2," \
               "avx512vnni")))
#define CHOOSE_512(avx512, f, otherwise) ((avx512) ? f##_avx512 : (otherwise))
#else
#define CHOOSE_512(avx512, f, otherwise) ((void)(avx512), (otherwise))
#endif

// For a struct that Python packs. A test compares `format` with Python's, and `size` with both.
#define MIRRORED(type, format, size) \
    _Static_assert(sizeof(type) == size, #type " is not what Python packs as " format)

// _kernel.py words these, in this order.
typedef enum {
    DONE,
    OTHER_FORMAT,
    PROGRESSIVE,
    UNUSUAL_CODING,
    UNUSUAL_COLOURS,
    UNUSUAL_SUBSAMPLING,
    IRREGULAR_HEADER,
    IRREGULAR_DATA,
    ONLY_BACKGROUND,
    LIBRARY_IS_FASTER,
    TOO_LARGE,
    NO_MEMORY,
    INVALID_JOB,  // The caller's fault, not the file's. Python raises an error.
} Outcome;

// libjpeg's limit. It also keeps every offset within a row far from overflowing.
enum { LONGEST_SIDE = 65500 };

typedef struct {
    int32_t top, left, height, width;
} Box;

typedef struct {
    uint8_t *start;
    size_t size;
} Bytes;

// What one call works with. Nothing outlives it.
typedef struct {
    bool avx2, avx512;
    void **latest;  // Each allocation begins with the address of the one before it.
} Call;

// Uninitialised memory, aligned to 64 bytes, that lasts until `release`. NULL if there is none.
void *allocate(Call *call, size_t size);
void release(Call *call);

INLINE int smaller(int a, int b) { return a < b ? a : b; }
INLINE int larger(int a, int b) { return a > b ? a : b; }
INLINE int round_up(int value, int unit) { return (value + unit - 1) / unit * unit; }
