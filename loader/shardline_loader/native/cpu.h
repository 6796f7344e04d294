/* Which optional instructions the kernels may use, decided at run time. */
#pragma once
#include <stdbool.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Shardline needs a little-endian CPU"
#endif

/* A loop written once and compiled into both a portable and an accelerated function. */
#define KERNEL static inline __attribute__((always_inline))

#if defined(__x86_64__)
#define WITH_VECTORS __attribute__((target("avx2,bmi,bmi2,popcnt")))
#else
#define WITH_VECTORS
#endif

extern bool cpu_has_crc, cpu_has_vectors;

/* Detects the CPU's features, or turns them all off so that tests reach the portable code. */
void cpu_select(bool portable);
