#include "cpu.h"

bool cpu_has_crc, cpu_has_vectors;

void cpu_select(bool portable) {
    cpu_has_crc = cpu_has_vectors = false;
    if (portable) return;
#if defined(__x86_64__)
    cpu_has_crc = __builtin_cpu_supports("sse4.2");
    cpu_has_vectors = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi");
#elif defined(__ARM_FEATURE_CRC32)
    cpu_has_crc = true;
#endif
}
