// What every file of the library needs.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Marks a function that Python calls. All others are hidden.
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
