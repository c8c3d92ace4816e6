#pragma once

#include <cstdint>
#include <type_traits>

#include "sinter/core/attributes.hpp"

SINTER_STRICT_FLOAT_BEGIN
namespace sinter::detail::math {

/// The unsigned integer that is as wide as T.
template <class T>
using Bits =
    std::conditional_t<sizeof(T) == 8, std::uint64_t, std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint8_t>>;

template <class T>
SINTER_FN Bits<T> to_bits(T value) {
  return __builtin_bit_cast(Bits<T>, value);
}

template <class T>
SINTER_FN T from_bits(Bits<T> bits) {
  return __builtin_bit_cast(T, bits);
}

/// `condition ? a : b`, in a form that vectorises. Given the plain form, g++ moves arithmetic into the two branches,
/// and then dares not take it out again, since it might trap.
template <class T>
SINTER_FN T select(bool condition, T a, T b) {
#if defined(__CUDA_ARCH__) || defined(__clang__)
  return condition ? a : b;
#else
  if constexpr (std::is_same_v<T, bool>) {
    return (condition & a) | (!condition & b);
  } else {
    const auto mask = static_cast<Bits<T>>(-static_cast<Bits<T>>(condition));
    return from_bits<T>(static_cast<Bits<T>>((to_bits(a) & mask) | (to_bits(b) & ~mask)));
  }
#endif
}

}  // namespace sinter::detail::math
SINTER_STRICT_FLOAT_END
