/* Which build of the library this processor can run. */

#if defined(__x86_64__) && !defined(__CUDACC_RTC__)
#include <cpuid.h>

FUNCTION int has_all(u32 bits, u32 wanted) { return (bits & wanted) == wanted; }

/* The level as in -march=x86-64-v3. The system must also save the registers that the level needs. */
int x86_level(void) {
    u32 a, b, c, d, saved;
    __cpuid(1, a, b, c, d);
    if (!has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE)) return 1;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 1;
    if (!has_all(b, bit_AVX2 | bit_BMI | bit_BMI2) || !has_all(saved, 0x06)) return 1;
    u32 avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    return has_all(b, avx512) && has_all(saved, 0xE6) ? 4 : 3;
}
#endif
