#pragma once

// Exact operations, for every type that kernels compute in.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "sinter/core/attributes.hpp"
#include "sinter/core/math/bits.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math {

// Kernels cannot call the functions of std::numeric_limits, but they can read constants.
template <class T>
struct Limits {
  using Standard = std::numeric_limits<T>;
  static constexpr T infinity = Standard::infinity();
  static constexpr T quiet_nan = Standard::quiet_NaN();
  static constexpr T lowest = Standard::has_infinity ? static_cast<T>(-infinity) : Standard::lowest();
  static constexpr T highest = Standard::has_infinity ? infinity : Standard::max();
};

#if defined(__clang__) && __FINITE_MATH_ONLY__ && !defined(__CUDA_ARCH__)
/// Under -ffinite-math-only, clang deletes the code that it sees passing an infinity or a NaN, whatever a pragma says.
/// It cannot see through a variable.
[[gnu::used]] inline std::uint64_t unknown_zero = 0;
#define SINTER_SPECIAL_VALUE(T, value) \
  from_bits<T>(__builtin_bit_cast(Bits<T>, value) ^ static_cast<Bits<T>>(unknown_zero))
#else
#define SINTER_SPECIAL_VALUE(T, value) value
#endif

template <class T>
SINTER_FN T infinity() {
  return SINTER_SPECIAL_VALUE(T, Limits<T>::infinity);
}

template <class T>
SINTER_FN T quiet_nan() {
  return SINTER_SPECIAL_VALUE(T, Limits<T>::quiet_nan);
}

/// The value that none is below: minus infinity, where T has one.
template <class T>
SINTER_FN T lowest() {
  return SINTER_SPECIAL_VALUE(T, Limits<T>::lowest);
}

/// The value that none is above: infinity, where T has one.
template <class T>
SINTER_FN T highest() {
  return SINTER_SPECIAL_VALUE(T, Limits<T>::highest);
}

#undef SINTER_SPECIAL_VALUE

template <class T>
inline constexpr Bits<T> sign_bit = Bits<T>{1} << (8 * sizeof(T) - 1);

/// The lowest integer has no opposite, and stays as it is.
template <class T>
SINTER_FN T abs(T x) {
  if constexpr (std::is_same_v<T, float>) {
    return __builtin_fabsf(x);
  } else if constexpr (std::is_same_v<T, double>) {
    return __builtin_fabs(x);
  } else if constexpr (std::is_signed_v<T>) {
    return from_bits<T>(x < 0 ? 0 - to_bits(x) : to_bits(x));
  } else {
    return x;
  }
}

/// x, negated where the sign bit of `sign` is set.
template <class T>
SINTER_FN T flip_sign(T x, T sign) {
  return from_bits<T>(to_bits(x) ^ (to_bits(sign) & sign_bit<T>));
}

template <class T>
SINTER_FN T copysign(T size, T sign) {
  return flip_sign(abs(size), sign);
}

template <class T>
SINTER_FN bool isnan(T x) {
  if constexpr (std::is_floating_point_v<T>) {
#ifdef SINTER_FAST_MATH  // It may be inlined where the compiler takes x != x to be false.
    return (to_bits(x) & ~sign_bit<T>) > to_bits(infinity<T>());
#else
    return x != x;
#endif
  } else {
    return false;
  }
}

template <class T>
SINTER_FN bool isfinite(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return (to_bits(x) & to_bits(infinity<T>())) != to_bits(infinity<T>());
  } else {
    return true;
  }
}

template <class T>
SINTER_FN bool isinf(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return (to_bits(x) & ~sign_bit<T>) == to_bits(infinity<T>());
  } else {
    return false;
  }
}

/// `value`, or NaN if a or b is. On x86 this is one comparison and one OR.
template <class T>
SINTER_FN T unless_nan(T value, T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
#if defined(__CUDA_ARCH__) || defined(SINTER_FAST_MATH)
    const bool either = isnan(a) || isnan(b);
#else
    const bool either = __builtin_isunordered(a, b);
#endif
    return from_bits<T>(to_bits(value) | (0 - static_cast<Bits<T>>(either)));
  } else {
    return value;
  }
}

/// NaN if either is.
template <class T>
SINTER_FN T maximum(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return unless_nan(a > b ? a : b, a, b);
}

/// NaN if either is.
template <class T>
SINTER_FN T minimum(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return unless_nan(a < b ? a : b, a, b);
}

}  // namespace sinter::detail::math
SINTER_STRICT_FLOAT_END
