/// How a thread rounds, and whether it flushes subnormal numbers to zero.
#pragma once

#include <cfenv>
#include <cstdint>

namespace rushlight {

/// Bits of the CPU's control register. Those that make exceptions trap are left out.
using FloatMode = uint64_t;

#if defined(__x86_64__)
inline FloatMode getFloatMode() {
  constexpr FloatMode flushToZero = 0x8000, rounding = 0x6000, denormalsAreZero = 0x40;
  return __builtin_ia32_stmxcsr() & (flushToZero | rounding | denormalsAreZero);
}

inline void setFloatMode(FloatMode mode) {
  constexpr FloatMode masksOfExceptions = 0x1f80;
  __builtin_ia32_ldmxcsr(mode | masksOfExceptions);
}
#elif defined(__aarch64__)
inline FloatMode getFloatMode() {
  constexpr FloatMode traps = 0x9f00;
  FloatMode control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control & ~traps;
}

inline void setFloatMode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
inline FloatMode getFloatMode() { return std::fegetround(); }
inline void setFloatMode(FloatMode mode) { std::fesetround(mode); }
#endif

/// Gives this thread IEEE 754's defaults for as long as it lives. It is for work whose results
/// outlast the mode that the caller happens to be in.
class DefaultFloatMode {
public:
  DefaultFloatMode() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved); }
  DefaultFloatMode(const DefaultFloatMode &) = delete;
  DefaultFloatMode &operator=(const DefaultFloatMode &) = delete;

private:
  std::fenv_t saved;
};

} // namespace rushlight
