// Asks the processor what it can do. Python asks once, and passes the answer with each call.
#include "base.h"

#ifdef __x86_64__
#include <cpuid.h>

EXPORT bool ar_has_avx2(void) {
    const unsigned basic = bit_OSXSAVE | bit_AVX | bit_MOVBE;
    const unsigned extended = bit_AVX2 | bit_BMI | bit_BMI2;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic) return false;
    // The system must save the wide registers too.
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & 6) != 6) return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & extended) == extended;
}
#else
EXPORT bool ar_has_avx2(void) { return false; }
#endif

#ifdef AVX512
EXPORT bool ar_has_avx512(void) {
    const unsigned basic = bit_AVX512F | bit_AVX512BW | bit_AVX512VL | bit_AVX512DQ;
    const unsigned newer = bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI;
    unsigned a, b, c, d;
    if (!ar_has_avx2()) return false;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & 0xE0) != 0xE0) return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & basic) == basic && (c & newer) == newer;
}
#else
EXPORT bool ar_has_avx512(void) { return false; }
#endif
