#pragma once

// Compilers fuse a multiplication with the addition that follows it, even across calls, and then a * a - a * a is not
// 0. These functions give a value that has been rounded by itself, whatever the compiler's flags.

#include <cstdint>
#include <type_traits>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/basic.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math {

#ifdef __CUDA_ARCH__

// ptxas fuses no instruction that names its rounding.

SINTER_FN float rounded(float x) {
  asm("add.rn.f32 %0, %0, 0f80000000;" : "+f"(x));
  return x;
}
SINTER_FN double rounded(double x) {
  asm("add.rn.f64 %0, %0, 0d8000000000000000;" : "+d"(x));
  return x;
}
SINTER_FN float product(float a, float b) { return __fmul_rn(a, b); }
SINTER_FN double product(double a, double b) { return __dmul_rn(a, b); }
SINTER_FN float quotient(float a, float b) { return __fdiv_rn(a, b); }
SINTER_FN double quotient(double a, double b) { return __ddiv_rn(a, b); }

/// For host loops, which nvcc parses on this side too.
template <class T>
T opaque_zero();

#else

/// Only the linker knows its address, which is not in the first page of memory.
inline constexpr char placed_by_linker = 0;

/// Adding -0 changes no number, but a compiler that cannot see its value must round there. An `asm` barrier would keep
/// the loop from being vectorised.
template <class T>
SINTER_FN T opaque_zero() {
  return from_bits<T>(sign_bit<T> | Bits<T>{reinterpret_cast<std::uintptr_t>(&placed_by_linker) < 256});
}

template <class T>
SINTER_FN T rounded(T x) {
  return x + opaque_zero<T>();
}

/// Where there is a multiply-add, this is still one instruction.
template <class T>
SINTER_FN T product(T a, T b) {
  return a * b + opaque_zero<T>();
}

template <class T>
SINTER_FN T quotient(T a, T b) {
  return a / b;
}

#endif

/// For a value that enters or leaves the user's functor. Clang compiles that with the user's flags, which may let it
/// move an addition of -0 elsewhere, but not an operation on bits.
template <class T>
SINTER_FN T sealed(T x) {
#if defined(__clang__) && !defined(__CUDA_ARCH__)
  if constexpr (std::is_floating_point_v<T>) return from_bits<T>(to_bits(x) ^ to_bits(opaque_zero<T>()) ^ sign_bit<T>);
#endif
  return x;
}

}  // namespace sinter::detail::math
SINTER_STRICT_FLOAT_END
