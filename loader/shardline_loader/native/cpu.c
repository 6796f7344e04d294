#include "cpu.h"

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

bool cpu_has_crc, cpu_has_vectors;

void cpu_select(bool portable) {
    cpu_has_crc = cpu_has_vectors = false;
    if (portable) return;
#if defined(__x86_64__)
    cpu_has_crc = __builtin_cpu_supports("sse4.2");
    cpu_has_vectors = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
                      __builtin_cpu_supports("bmi2");
#elif defined(__aarch64__) && defined(__linux__)
    cpu_has_crc = getauxval(AT_HWCAP) & HWCAP_CRC32;
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)
    cpu_has_crc = true; /* As on macOS, where every Arm CPU has it. */
#endif
}
